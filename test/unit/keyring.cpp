#include "tdeoutput/formats/keyring.hpp"

#include "support.hpp"
#include "tdeoutput/providers/key_provider.hpp"

#include <thread>

using namespace tde;
using namespace tde::test;
namespace fs = std::filesystem;

namespace {

constexpr const char* digits = "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f";

std::optional<Secret> find(const std::string& keyring, std::string_view name = "main key")
{
    return find_keyring_line(bytes_of(keyring), name);
}

constexpr ProviderType file = ProviderType::file;

KeyProviders file_provider(std::string_view path)
{
    return {path, {}, {}, {}};
}

} // namespace

TEST_CASE("a keyring reads the same however an editor saved it")
{
    const std::string key = digits;
    const std::string keyring = GENERATE_COPY(
        key + " main key\n", key + " main key", key + " main key\r\n",
        "\xEF\xBB\xBF# note\r\n\r\n" + key + " main key\r\n", "  " + key + "\t main key  \n\n",
        key + " main key\n" + key + " main key\n",
        "000102030405060708090A0B0C0D0E0F101112131415161718191A1B1C1D1E1F main key\n");
    CHECK(copy_of(required(find(keyring)).bytes()) == hex(key));
    CHECK_FALSE(find(keyring, "main"));
}

TEST_CASE("a line that is not understood is an error, not a missing key")
{
    const std::string key = digits;
    const std::string keyring =
        GENERATE_COPY(key.substr(1) + " main key\n", key + "\n", "g" + key.substr(1) + " other\n",
                      "# note\r" + key + " main key\r", std::string("\xFF\xFE#\0 \0", 6),
                      key + " main key\n1" + key.substr(1) + " main key\n");
    CHECK(cause_of([&] { find(keyring); }) == Cause::source_damaged);
}

TEST_CASE("the file provider makes a key once, privately")
{
    const Folder folder;
    const std::string path = folder / "key ring's";
    const KeyProviders provider = file_provider(path);
    CHECK(cause_of([&] { std::ignore = provider.fetch(file, "a"); }) == Cause::source_unreadable);
    CHECK(provider.create_if_absent(file, "a"));
    const Secret first = provider.fetch(file, "a");
    CHECK_FALSE(provider.create_if_absent(file, "a"));
    CHECK(provider.create_if_absent(file, "# \"鍵\""));

    CHECK(provider.fetch(file, "a") == first);
    CHECK_FALSE(provider.fetch(file, "# \"鍵\"") == first);
    CHECK(cause_of([&] { std::ignore = provider.fetch(file, "A"); }) == Cause::key_missing);
    CHECK(fs::status(path).permissions() == (fs::perms::owner_read | fs::perms::owner_write));
}

TEST_CASE("a name that could forge or hide a line is refused")
{
    const Folder folder;
    const std::string path = folder / "keyring";
    const std::string name =
        GENERATE(as<std::string>{}, "", " a", "a ", "a\nb", std::string(256, 'x'));
    CHECK(cause_of([&] { std::ignore = file_provider(path).create_if_absent(file, name); }) ==
          Cause::bad_name);
    CHECK_FALSE(fs::exists(path));
}

TEST_CASE("a key added through a link goes to the link's target, after a last line without an end")
{
    const Folder folder;
    folder.write("real", bytes_of(std::string(digits) + " old"));
    fs::create_symlink("real", folder / "link");
    const std::string link = folder / "link";
    const std::string real = folder / "real";
    CHECK(file_provider(link).create_if_absent(file, "new"));
    CHECK(fs::is_symlink(link));
    CHECK_FALSE(file_provider(real).create_if_absent(file, "new"));
    CHECK(copy_of(file_provider(real).fetch(file, "old").bytes()) == hex(digits));
}

TEST_CASE("concurrent writers lose no key")
{
    const Folder folder;
    const std::string path = folder / "keyring";
    const KeyProviders provider = file_provider(path);
    std::atomic<int> created = 0;
    {
        std::array<std::jthread, 4> writers;
        for (std::jthread& writer : writers)
            writer = std::jthread([&] {
                for (int i = 0; i < 25; ++i)
                    created += provider.create_if_absent(file, std::to_string(i)) ? 1 : 0;
            });
    }
    CHECK(created == 25);
    for (int i = 0; i < 25; ++i)
        CHECK_NOTHROW(provider.fetch(file, std::to_string(i)));
}

TEST_CASE("a keyring that is damaged, too long or no file is left alone")
{
    const Folder folder;
    const std::string path = folder / "keyring";
    const auto create = [&] { std::ignore = file_provider(path).create_if_absent(file, "a"); };
    folder.write("keyring", bytes_of("nonsense"));
    CHECK(cause_of(create) == Cause::source_damaged);
    CHECK(fs::file_size(path) == 8);
    fs::resize_file(path, std::uintmax_t{1} << 32);
    CHECK(cause_of(create) == Cause::source_damaged);
    fs::remove(path);
    fs::create_directory(path);
    CHECK(cause_of(create) == Cause::source_unreadable);
}
