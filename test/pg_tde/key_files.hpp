// The layouts of pg_tde's files and key records, and the changes that those records stand for.
#pragma once

#include "cipher.hpp"

namespace stand_in {

constexpr RmgrId resource_manager = 140;
constexpr uint32 tuple_level = 1;

enum class Record : uint8 {
    key_added = 0x00,
    principal_set = 0x10,
    extension_created = 0x20,
    rotation = 0x30,
    provider_added = 0x40,
    entry_freed = 0x50,
};

struct KeyName {
    uint32 version;
    std::array<char, 256> name;
    std::array<char, 260> versioned;
};

struct Principal {
    Oid database;
    uint32 junk;
    int32 provider;
    std::array<int64, 2> created;
    KeyName key;
};

struct Header {
    uint32 magic;
    Principal principal;
};

struct MapEntry {
    Oid file;
    uint32 kind;
    uint32 position;
};

struct DataEntry {
    Key wrapped;
    uint32 kind;
    uint32 padding;
};

struct Provider {
    int32 id;
    std::array<char, 128> name;
    std::array<char, 1024> options;
    uint32 type;
};

struct KeyAdded {
    Locator locator;
    uint32 padding;
    KeyName principal_name;
    DataEntry entry;
    uint64 junk;
    Principal principal;
};

// The new map file and the new data file follow.
struct Rotation {
    Oid database;
    int64 map_size;
    int64 data_size;
};

struct ProviderAdded {
    Oid database;
    int64 offset;
    Provider provider;
};

static_assert(sizeof(Header) == 560 && sizeof(MapEntry) == 12 && sizeof(DataEntry) == 24);
static_assert(sizeof(KeyAdded) == 1120 && sizeof(Rotation) == 24 && sizeof(ProviderAdded) == 1176);

// Padding and junk are filled with this, so that a reader that relies on them fails.
constexpr int junk_byte = 0xA5;

template <typename T>
T filled_with_junk()
{
    T value;
    std::memset(&value, junk_byte, sizeof value);
    return value;
}

template <typename T>
std::span<const char> bytes_of(const T& value)
{
    return {reinterpret_cast<const char*>(&value), sizeof value};
}

// The whole file, or nothing if it is absent.
std::span<char> read_file(const char* path);
void write_file(const char* path, std::size_t offset, std::span<const char> bytes);

// `suffix` is "map", "dat" or "keyring".
const char* key_file_path(Oid database, const char* suffix);

template <typename Entry>
std::span<Entry> entries_of(std::span<char> file, std::size_t header_size = sizeof(Header))
{
    const auto body = file.subspan(std::min(header_size, file.size()));
    return {reinterpret_cast<Entry*>(body.data()), body.size() / sizeof(Entry)};
}

// Guards the map and data files. Callers of the functions below hold it exclusively.
LWLock* key_file_lock();
void request_key_file_lock();

void free_map_entry(Oid database, Oid file);
void log_record(uint8 info, std::span<const char> payload);
void log_and_apply(Record kind, std::span<const char> payload);

void redo_record(XLogReaderState* record);

} // namespace stand_in
