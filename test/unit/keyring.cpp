#include "tdeoutput/core/providers/keyring_lines.hpp"

#include "providers.hpp"
#include "support.hpp"
#include "tdeoutput/core/io/files.hpp"

#include <thread>

using namespace tde;
using namespace tde::test;
namespace fs = std::filesystem;

namespace {

constexpr const char* digits = "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f";

std::vector<Secret> find(const std::string& keyring, std::string_view name = "main key")
{
    return find_keyring_lines(bytes_of(keyring), name);
}

std::string rest_of(std::istream& stream)
{
    return {std::istreambuf_iterator<char>(stream), {}};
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
    REQUIRE(find(keyring).size() == 1);
    CHECK(copy_of(find(keyring).front().bytes()) == hex(key));
    CHECK(find(keyring, "main").empty());
}

TEST_CASE("a line that is not understood is an error, not a missing key")
{
    const std::string key = digits;
    const std::string keyring =
        GENERATE_COPY(key.substr(1) + " main key\n", key + "\n", "g" + key.substr(1) + " other\n",
                      "# note\r" + key + " main key\r", std::string("\xFF\xFE#\0 \0", 6));
    CHECK(cause_of([&] { find(keyring); }) == Cause::source_damaged);
}

TEST_CASE("wherever a line is cut, the other keys can be read")
{
    const Folder folder;
    const std::string path = folder / "keyring";
    const std::string intact = std::string(digits) + " main\n";
    const std::string other = std::string(64, 'f') + " main 2";
    const Secret key(hex(digits));
    const KeyRecord record = KeyRecord::wrap(1, Secret(32), {}, file, "main", key);
    for (std::size_t size = 0; size <= other.size(); ++size) {
        const std::string cut = other.substr(0, size);
        for (const std::string& keyring :
             {std::string(intact).append(cut), std::string(cut).append("\n").append(intact),
              std::string(intact).append(cut).append(9, '\0')}) {
            folder.write("keyring", bytes_of(keyring));
            CHECK(file_provider(path)->unwrap(record) == Secret(32));
        }
    }
}

TEST_CASE("a new keyring is seen to land in a directory, however its path is spelled")
{
    const Folder folder;
    const std::string data = folder / "data";
    fs::create_directory(data);
    fs::create_directory_symlink(data, folder / "to data");
    fs::create_symlink("../outside", data + "/to outside");
    folder.write("data/empty", {});
    folder.write("data/in use", bytes_of(digits));
    for (const char* path : {"data/new", "data/empty", "to data/new", "data/../data/new"})
        CHECK(would_begin_within(folder / path, data));
    for (const char* path : {"data/in use", "data/../new", "data/to outside", "data 2"})
        CHECK_FALSE(would_begin_within(folder / path, data));
}

TEST_CASE("the file provider makes a key once, privately")
{
    const Folder folder;
    const std::string path = folder / "key ring's";
    const auto provider = file_provider(path);
    CHECK(cause_of([&] { std::ignore = wrap_under(provider, "a"); }) == Cause::source_unreadable);
    CHECK_FALSE(provider->has("a"));
    CHECK(provider->create("a"));
    CHECK(provider->has("a"));
    const KeyRecord first = wrap_under(provider, "a");
    CHECK_FALSE(provider->create("a"));
    CHECK(provider->create("# \"鍵\""));

    CHECK(file_provider(path)->unwrap(first) == Secret(32));
    const Secret keyring = read_file(path, 1000);
    const Secret other_key = std::move(find_keyring_lines(keyring.bytes(), "# \"鍵\"").at(0));
    CHECK(cause_of([&] { std::ignore = first.unwrap(other_key); }) == Cause::key_wrong);
    CHECK(cause_of([&] { std::ignore = wrap_under(provider, "A"); }) == Cause::key_missing);
    CHECK(fs::status(path).permissions() == (fs::perms::owner_read | fs::perms::owner_write));
}

TEST_CASE("a name that could forge or hide a line is refused")
{
    const Folder folder;
    const std::string path = folder / "keyring";
    const std::string name =
        GENERATE(as<std::string>{}, "", " a", "a ", "a\nb", std::string(256, 'x'));
    CHECK(cause_of([&] { std::ignore = file_provider(path)->create(name); }) == Cause::bad_name);
    CHECK_FALSE(fs::exists(path));
}

TEST_CASE("a key added through a link goes to the link's target, after a last line without an end")
{
    const Folder folder;
    folder.write("real", bytes_of(std::string(digits) + " old"));
    fs::create_symlink("real", folder / "link");
    const std::string link = folder / "link";
    const std::string real = folder / "real";
    CHECK(file_provider(link)->create("new"));
    CHECK(fs::is_symlink(link));
    CHECK_FALSE(file_provider(real)->create("new"));
    CHECK(wrap_under(file_provider(real), "old").unwrap(Secret(hex(digits))) == Secret(32));
}

TEST_CASE("concurrent writers lose no key")
{
    const Folder folder;
    const std::string path = folder / "keyring";
    const auto provider = file_provider(path);
    std::atomic<int> created = 0;
    {
        std::array<std::jthread, 4> writers;
        for (std::jthread& writer : writers)
            writer = std::jthread([&] {
                for (int i = 0; i < 25; ++i)
                    created += provider->create(std::to_string(i)) ? 1 : 0;
            });
    }
    CHECK(created == 25);
    for (int i = 0; i < 25; ++i)
        CHECK_NOTHROW(wrap_under(provider, std::to_string(i)));
}

TEST_CASE("a keyring that is damaged, too long or no file is left alone")
{
    const Folder folder;
    const std::string path = folder / "keyring";
    const auto create = [&] { std::ignore = file_provider(path)->create("a"); };
    folder.write("keyring", bytes_of("nonsense"));
    CHECK(cause_of(create) == Cause::source_damaged);
    CHECK(fs::file_size(path) == 8);
    fs::resize_file(path, std::uintmax_t{1} << 32);
    CHECK(cause_of(create) == Cause::source_damaged);
    fs::remove(path);
    fs::create_directory(path);
    CHECK(cause_of(create) == Cause::source_unreadable);
}

TEST_CASE("removing a key drops its lines, and keeps all else as it was typed")
{
    const std::string key = digits;
    const std::string kept = "# main key\r\n\r\n  " + key + "\tmain key 2 \r\n";
    const std::string keyring =
        GENERATE_COPY(kept + key + " main key", "\xEF\xBB\xBF" + key + " main key\r\n" + kept,
                      key + " main key\n" + kept + " 1" + key.substr(1) + "  main key \n");
    CHECK(text_of(required(remove_keyring_lines(bytes_of(keyring), "main key")).bytes()) == kept);
    CHECK_FALSE(remove_keyring_lines(bytes_of(keyring), "main"));
    CHECK(cause_of([&] { remove_keyring_lines(bytes_of(keyring + "\nnonsense"), "main key"); }) ==
          Cause::source_damaged);
}

TEST_CASE("the file provider destroys a key once, and no other")
{
    const Folder folder;
    const std::string path = folder / "keyring";
    const auto provider = file_provider(path);
    CHECK(cause_of([&] { std::ignore = provider->destroy("a"); }) == Cause::source_unreadable);
    folder.write("keyring", bytes_of(std::string(digits) + " a\n" + digits + " b\n"));
    CHECK(provider->destroy("a"));
    CHECK_FALSE(provider->destroy("a"));
    CHECK(cause_of([&] { std::ignore = wrap_under(provider, "a"); }) == Cause::key_missing);
    CHECK(wrap_under(provider, "b").unwrap(Secret(hex(digits))) == Secret(32));
    CHECK(provider->destroy("b"));
    CHECK(provider->create("b"));
}

TEST_CASE("every replaced keyring is overwritten, unless it has another name")
{
    const Folder folder;
    const std::string path = folder / "keyring";
    const std::string content = std::string(digits) + " a\n";
    const std::string zeros(content.size(), '\0');
    folder.write("keyring", bytes_of(content));
    folder.write("keyring.new", bytes_of(content));
    fs::permissions(path, fs::perms::owner_read);
    const bool has_backup = GENERATE(false, true);
    if (has_backup)
        fs::create_hard_link(path, folder / "backup");
    std::ifstream replaced(path);
    std::ifstream draft(path + ".new");

    const bool is_destroying = GENERATE(false, true);
    CHECK((is_destroying ? file_provider(path)->destroy("a") : file_provider(path)->create("b")));
    CHECK(rest_of(replaced) == (has_backup ? content : zeros));
    CHECK(rest_of(draft) == zeros);
}

TEST_CASE("a reader never sees a keyring that is being overwritten")
{
    const Folder folder;
    const std::string path = folder / "keyring";
    const Buffer content(std::size_t{1} << 20, 'k'); // so that a read often spans a replacement
    folder.write("keyring", content);
    std::atomic<int> damaged = 0;
    {
        std::array<std::jthread, 8> readers;
        for (std::jthread& reader : readers)
            reader = std::jthread([&](const std::stop_token& stop) {
                while (!stop.stop_requested())
                    if (text_of(read_file(path, content.size()).bytes()) != text_of(content))
                        ++damaged;
            });
        for (int i = 0; i < 20; ++i)
            FileReplacement(path, patient).replace_with(content);
    }
    CHECK(damaged == 0);
}

TEST_CASE("the wait for another writer of the keyring can be cancelled, and has a limit")
{
    const Folder folder;
    const std::string path = folder / "keyring";
    const FileReplacement other_writer(path, patient);
    const auto cancelled = file_provider(path, {patient.timeout, [] { return true; }});
    CHECK(cause_of([&] { std::ignore = cancelled->destroy("a"); }) == Cause::cancelled);
    const auto hasty = file_provider(path, {std::chrono::milliseconds(20), patient.is_cancelled});
    CHECK_THROWS_WITH(hasty->create("a"), Catch::EndsWith("keyring.lock\" within 20 ms."));
}
