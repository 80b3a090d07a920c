#include "tdeoutput/pg_tde/core/key_finder.hpp"

#include "support.hpp"

using namespace tde;
using namespace tde::pg_tde;
using namespace tde::test;

namespace {

constexpr std::uint32_t database = 16384;

// Each test key is sixteen copies of one byte, which names it.
struct Entry {
    FileNumber file;
    std::uint8_t key;
};

void put(Buffer& buffer, std::size_t offset, ConstBytes bytes)
{
    std::ranges::copy(bytes, &buffer[offset]);
}

Buffer wrapped(std::uint8_t key, const std::string& principal)
{
    Buffer block(16, key);
    store(block.data(), load<std::uint32_t>(block.data()) ^ database);
    AesBlocks(Buffer(16, principal[0])).apply(block);
    return block;
}

std::pair<Buffer, Buffer> key_files(const std::string& principal, const std::vector<Entry>& entries)
{
    Buffer map(560, 0);
    put(map, 0, hex("54444501"));
    store(&map[8], database);
    store(&map[16], 1);
    put(map, 300, bytes_of(principal));
    Buffer data = map;
    map.resize(560 + 12 * entries.size());
    data.resize(560 + 24 * entries.size());
    for (std::uint32_t i = 0; i < entries.size(); ++i) {
        if (entries[i].file != KeyEntry::freed)
            store(&map[560 + 12 * i], std::array<std::uint32_t, 3>{entries[i].file, 1, i});
        put(data, 560 + 24 * i, wrapped(entries[i].key, principal));
        store(&data[560 + 24 * i + 16], 1);
    }
    return {map, data};
}

struct Fixture {
    Fixture()
    {
        Buffer provider(1160);
        store(provider.data(), 1);
        put(provider, 132, bytes_of(R"({"path": ")" + folder / "ring" + "\"}"));
        store(&provider[1156], 1);
        folder.write("pg_tde_16384_keyring", provider);

        Buffer ring;
        for (const std::string name : {"alpha_1", "bravo_1"}) {
            Buffer record(292);
            put(record, 0, bytes_of(name));
            put(record, 256, Buffer(16, name[0]));
            store(&record[288], 16);
            ring.insert(ring.end(), record.begin(), record.end());
        }
        folder.write("ring", ring);
    }

    void write_files(const std::string& principal, const std::vector<Entry>& entries,
                     const std::string& suffix = "") const
    {
        const auto [map, data] = key_files(principal, entries);
        folder.write("pg_tde_16384_map" + suffix, map);
        folder.write("pg_tde_16384_dat" + suffix, data);
    }

    void log_key(Lsn lsn, Entry entry)
    {
        Buffer record(1120);
        store(&record[4], database);
        store(&record[8], entry.file);
        put(record, 276, bytes_of("alpha_1"));
        put(record, 536, wrapped(entry.key, "alpha_1"));
        store(&record[552], 1);
        finder.note_record(lsn, 0x00, record, 0);
    }

    void log_rotation(Lsn lsn, const std::vector<Entry>& entries)
    {
        const auto [map, data] = key_files("bravo_1", entries);
        Buffer record(24 + map.size() + data.size());
        store(record.data(), std::array<std::uint64_t, 3>{database, map.size(), data.size()});
        put(record, 24, map);
        put(record, 24 + map.size(), data);
        finder.note_record(lsn, 0x30, record, 0);
    }

    // The names of the candidates for a file that is no longer in use.
    Buffer find(FileNumber file, Lsn lsn)
    {
        finder.find_in_records(file, lsn);
        finder.read_files();
        Buffer names;
        for (KeyCandidate& candidate : finder.find_anywhere(file, lsn, FileUse::dropped).keys) {
            for (std::uint8_t name = 1; name < 10; ++name) {
                Buffer probe(16);
                candidate.cipher.apply_to_row({0, 1}, probe);
                Cipher(Buffer(16, name)).apply_to_row({0, 1}, probe);
                if (probe == Buffer(16))
                    names.push_back(name);
            }
        }
        return names;
    }

    std::optional<Cause> failure(FileNumber file, Lsn lsn)
    {
        return cause_of([&] { find(file, lsn); });
    }

    Folder folder;
    KeyFinder finder{folder.path(), database, [] { return ServiceAccess{}; }};
};

} // namespace

TEST_CASE_METHOD(Fixture, "entries that recovery repeated are one key")
{
    write_files("alpha_1", {{100, 1}, {200, 2}, {100, 1}});
    CHECK(find(100, 10) == Buffer{1});
    CHECK_FALSE(finder.find_cached(100, 10)->differs_by_row);
    CHECK(failure(300, 10) == Cause::key_missing);
}

TEST_CASE_METHOD(Fixture, "an entry that TRUNCATE left stays a candidate when its number is reused")
{
    write_files("alpha_1", {{100, 1}, {100, 3}});
    finder.read_files();
    CHECK(find(100, 10) == Buffer{1, 3});
    log_key(20, {100, 3});
    CHECK(finder.find_in_records(100, 30)->keys.size() == 2);
    CHECK(finder.find_cached(100, 30)->differs_by_row);
}

TEST_CASE_METHOD(Fixture, "a reused file number has a key for each of its lives")
{
    write_files("alpha_1", {{KeyEntry::freed, 1}, {KeyEntry::freed, 2}, {100, 3}});
    log_key(20, {100, 2});
    log_key(40, {100, 3});
    CHECK(find(100, 10) == Buffer{1});
    CHECK(finder.find_cached(100, 30) == nullptr);
    CHECK(find(100, 30) == Buffer{2});
    CHECK(find(100, 50) == Buffer{3});
}

TEST_CASE_METHOD(Fixture, "a rotation ahead keeps a key that the files have lost")
{
    write_files("bravo_1", {{KeyEntry::freed, 1}, {KeyEntry::freed, 4}});
    log_rotation(20, {{100, 1}});
    CHECK(find(100, 10) == Buffer{1});
    // This one was dropped before the rotation, so the freed entries are other tables'.
    CHECK(failure(200, 10) == Cause::key_missing);
}

TEST_CASE_METHOD(Fixture, "freed entries are candidates unless something accounts for them")
{
    write_files("alpha_1", {{KeyEntry::freed, 1}, {KeyEntry::freed, 2}, {KeyEntry::freed, 3}});
    log_key(20, {300, 3});
    CHECK(find(100, 10) == Buffer{1, 2});
    finder.note_identified(100, load<WrappedKey>(wrapped(1, "alpha_1").data()));
    CHECK(find(200, 10) == Buffer{2});
    CHECK(cause_of([&] { finder.find_anywhere(400, 10, FileUse::in_use); }) == Cause::key_missing);
}

TEST_CASE_METHOD(Fixture, "the first state of the files outlives a drop and a rotation")
{
    write_files("alpha_1", {{100, 1}});
    finder.read_files();
    write_files("bravo_1", {});
    log_rotation(20, {});
    CHECK(find(100, 10) == Buffer{1});
}

TEST_CASE_METHOD(Fixture, "each step of a rotation is readable")
{
    namespace fs = std::filesystem;
    const std::string map = folder / "pg_tde_16384_map";
    const std::string data = folder / "pg_tde_16384_dat";
    const auto read = [&] { return KeyDirectory(folder.path(), database).read_keys(); };
    write_files("alpha_1", {{KeyEntry::freed, 2}, {100, 1}});
    write_files("bravo_1", {{100, 1}}, ".r");
    CHECK(read().principal.versioned_name == "alpha_1");

    const auto check_rotated = [&] {
        CHECK(copy_of(read().entries.at(0).wrapped) == wrapped(1, "bravo_1"));
    };
    fs::remove(map);
    check_rotated();
    fs::remove(data);
    check_rotated();
    fs::rename(map + ".r", map);
    check_rotated();
    fs::rename(data + ".r", data);
    check_rotated();
}

TEST_CASE_METHOD(Fixture, "key files that end early are reported as damaged")
{
    const auto [map, data] = key_files("alpha_1", {{200, 2}, {100, 1}});
    for (const bool cuts_map : {true, false}) {
        const Buffer& whole = cuts_map ? map : data;
        for (std::size_t size = 0; size < whole.size(); ++size) {
            write_files("alpha_1", {{200, 2}, {100, 1}});
            folder.write(cuts_map ? "pg_tde_16384_map" : "pg_tde_16384_dat",
                         ConstBytes(whole).first(size));
            REQUIRE(failure(100, 10) == Cause::source_damaged);
        }
    }
    write_files("alpha_1", {{200, 2}, {100, 1}});
    CHECK(find(100, 10) == Buffer{1});
}

TEST_CASE_METHOD(Fixture, "a principal key that cannot be had is the reason given")
{
    write_files("charlie_1", {{100, 1}});
    CHECK(failure(100, 10) == Cause::key_missing);
    folder.write("ring", Buffer(100));
    CHECK(failure(100, 10) == Cause::source_damaged);
    std::filesystem::remove(folder / "ring");
    CHECK(failure(100, 10) == Cause::source_unreadable);
}

TEST_CASE("records of other releases and other databases are ignored")
{
    Random random;
    for (int round = 0; round < 5000; ++round) {
        const std::size_t size = std::array<std::size_t, 7>{
            4, 12, 552, 1120, 1176, 1144, random.below(2000)}[random.below(7)];
        REQUIRE_FALSE(parse_wal_record(random.below(256), random.bytes(size), database));
    }
}
