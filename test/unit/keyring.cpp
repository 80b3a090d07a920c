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

} // namespace

TEST_CASE("a keyring reads the same however an editor saved it")
{
    const std::string key = digits;
    const std::string keyring = GENERATE_COPY(
        key + " main key\n", key + " main key", key + " main key\r\n",
        "\xEF\xBB\xBF# note\r\n\r\n" + key + " main key\r\n", "  " + key + "\t main key  \n\n",
        key + " main key\n" + key + " main key\n",
        "000102030405060708090A0B0C0D0E0F101112131415161718191A1B1C1D1E1F main key\n");
    CHECK(copy_of(find(keyring).value().bytes()) == hex(key));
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
    const KeyProvider provider{ProviderType::file, path};
    CHECK(cause_of([&] { std::ignore = provider.fetch("a"); }) == Cause::source_unreadable);
    CHECK(provider.create_if_absent("a"));
    const Secret first = provider.fetch("a");
    CHECK_FALSE(provider.create_if_absent("a"));
    CHECK(provider.create_if_absent("# \"鍵\""));

    CHECK(provider.fetch("a") == first);
    CHECK_FALSE(provider.fetch("# \"鍵\"") == first);
    CHECK(cause_of([&] { std::ignore = provider.fetch("A"); }) == Cause::key_missing);
    CHECK(fs::status(path).permissions() == (fs::perms::owner_read | fs::perms::owner_write));
}

TEST_CASE("a name that could forge or hide a line is refused")
{
    const Folder folder;
    const std::string path = folder / "keyring";
    const std::string name =
        GENERATE(as<std::string>{}, "", " a", "a ", "a\nb", std::string(256, 'x'));
    CHECK(cause_of([&] {
              std::ignore = KeyProvider{ProviderType::file, path}.create_if_absent(name);
          }) == Cause::bad_name);
    CHECK_FALSE(fs::exists(path));
}

TEST_CASE("a key added through a link goes to the link's target, after a last line without an end")
{
    const Folder folder;
    folder.write("real", bytes_of(std::string(digits) + " old"));
    fs::create_symlink("real", folder / "link");
    const std::string link = folder / "link";
    const std::string real = folder / "real";
    CHECK(KeyProvider{ProviderType::file, link}.create_if_absent("new"));
    CHECK(fs::is_symlink(link));
    CHECK_FALSE(KeyProvider{ProviderType::file, real}.create_if_absent("new"));
    CHECK(copy_of(KeyProvider{ProviderType::file, real}.fetch("old").bytes()) == hex(digits));
}

TEST_CASE("concurrent writers lose no key")
{
    const Folder folder;
    const std::string path = folder / "keyring";
    const KeyProvider provider{ProviderType::file, path};
    std::atomic<int> created = 0;
    {
        std::array<std::jthread, 4> writers;
        for (std::jthread& writer : writers)
            writer = std::jthread([&] {
                for (int i = 0; i < 25; ++i)
                    created += provider.create_if_absent(std::to_string(i)) ? 1 : 0;
            });
    }
    CHECK(created == 25);
    for (int i = 0; i < 25; ++i)
        CHECK_NOTHROW(provider.fetch(std::to_string(i)));
}

TEST_CASE("a keyring that is damaged, too long or no file is left alone")
{
    const Folder folder;
    const std::string path = folder / "keyring";
    const auto create = [&] {
        std::ignore = KeyProvider{ProviderType::file, path}.create_if_absent("a");
    };
    folder.write("keyring", bytes_of("nonsense"));
    CHECK(cause_of(create) == Cause::source_damaged);
    CHECK(fs::file_size(path) == 8);
    fs::resize_file(path, std::uintmax_t{1} << 32);
    CHECK(cause_of(create) == Cause::source_damaged);
    fs::remove(path);
    fs::create_directory(path);
    CHECK(cause_of(create) == Cause::source_unreadable);
}
