// The limits for files that docs/key-providers.md states. Those for replies need a server.

#include "providers.hpp"
#include "support.hpp"
#include "tdeoutput/pg_tde/core/directory.hpp"
#include "tdeoutput/pg_tde/core/provider.hpp"

using namespace tde;
using namespace tde::test;

namespace {

constexpr std::uintmax_t megabyte = 1 << 20;

// A terabyte could not be read, so that refusal shows that no reading was tried.
template <typename Read>
void check_limit(const Folder& folder, const std::string& name, std::uintmax_t limit,
                 const Read& read)
{
    folder.write(name, {});
    for (const std::uintmax_t size : {limit + 1, megabyte * megabyte}) {
        std::filesystem::resize_file(folder / name, size);
        CHECK_THROWS_WITH(
            read(), Catch::StartsWith(in_quotes(folder / name) + " has " + std::to_string(size) +
                                      " bytes, and the limit is " + std::to_string(limit) + "."));
    }
    folder.write(name, {});
}

} // namespace

TEST_CASE("a keyring or token file over its limit is refused unread")
{
    const Folder folder;
    const std::string path = folder / "file";
    configure("tde_heap.vault_url", "https://127.0.0.1");
    configure("tde_heap.vault_token_file", path.c_str());
    check_limit(folder, "file", 16 * megabyte,
                [&] { return wrap_under(file_provider(path), "a"); });
    check_limit(folder, "file", 64 << 10,
                [&] { return wrap_under(open_provider(vault, {}), "a"); });
    configure("tde_heap.vault_token_file", "");
}

TEST_CASE("a keyring at its limit is read, and takes no more keys until one is destroyed")
{
    const Folder folder;
    const std::string path = folder / "keyring";
    const auto provider = file_provider(path);
    const std::string last_line = "\n" + std::string(64, '7') + " a\n";
    folder.write("keyring",
                 bytes_of(std::string(16 * megabyte - last_line.size(), '#') + last_line));
    CHECK_THROWS_WITH(provider->create("b"), Catch::EndsWith("is full."));
    CHECK(provider->destroy("a"));
    CHECK(provider->create("b"));
}

TEST_CASE("a file of pg_tde over its limit is refused unread")
{
    const Folder folder;
    const pg_tde::KeyDirectory directory(folder.path(), 5);
    check_limit(folder, "pg_tde_5_map", 256 * megabyte, [&] { return directory.read_keys(); });
    check_limit(folder, "pg_tde_5_dat", 256 * megabyte, [&] { return directory.read_keys(); });
    check_limit(folder, "pg_tde_5_keyring", 16 * megabyte,
                [&] { return directory.read_providers(); });

    const auto fetch_with_path = [](const std::string& option) {
        pg_tde::PrincipalKeys(5, [] {
            return ServiceAccess{};
        }).get({1, pg_tde::Provider::file, "ring", R"({"path": )" + option + "}"}, "main_1");
    };
    const std::string path = in_quotes(folder / "file");
    check_limit(folder, "file", 64 * megabyte, [&] { fetch_with_path(path); });
    check_limit(folder, "file", megabyte,
                [&] { fetch_with_path(R"({"type": "file", "path": )" + path + "}"); });
}
