#include <sys/stat.h>
#include <unistd.h>

#include "key_files.hpp"

namespace stand_in {
namespace {

constexpr const char* lock_tranche = "pg_tde_tranche";
constexpr uint32 file_magic = 0x01454454;

template <typename T>
T read_as(std::span<const char> payload)
{
    if (payload.size() < sizeof(T))
        elog(ERROR, "a key record is too short");
    T value;
    std::memcpy(&value, payload.data(), sizeof value);
    return value;
}

void remove_key_files(Oid database)
{
    unlink(key_file_path(database, "map"));
    unlink(key_file_path(database, "dat"));
}

void add_key(const KeyAdded& added)
{
    const char* map = key_file_path(added.locator.*database_of, "map");
    const std::size_t position = entries_of<MapEntry>(read_file(map)).size();
    const MapEntry entry{added.locator.*file_number, tuple_level, static_cast<uint32>(position)};

    write_file(map, sizeof(Header) + position * sizeof entry, bytes_of(entry));
    write_file(key_file_path(added.locator.*database_of, "dat"),
               sizeof(Header) + position * sizeof added.entry, bytes_of(added.entry));
}

void start_key_files(const Principal& principal)
{
    auto header = filled_with_junk<Header>();
    header.magic = file_magic;
    header.principal = principal;

    remove_key_files(principal.database);
    for (const char* suffix : {"map", "dat"})
        write_file(key_file_path(principal.database, suffix), 0, bytes_of(header));
}

// In pg_tde's order, so that a reader without the lock meets the same gaps.
void replace_key_files(std::span<const char> payload)
{
    const auto rotation = read_as<Rotation>(payload);
    const auto files = payload.subspan(sizeof rotation);

    write_file(key_file_path(rotation.database, "map.r"), 0, files.first(rotation.map_size));
    write_file(key_file_path(rotation.database, "dat.r"), 0, files.subspan(rotation.map_size));
    remove_key_files(rotation.database);
    for (const char* suffix : {"map", "dat"}) {
        const char* path = key_file_path(rotation.database, suffix);
        durable_rename(psprintf("%s.r", path), path, ERROR);
    }
}

void apply(Record kind, std::span<const char> payload)
{
    MakePGDirectory("pg_tde");
    switch (kind) {
    case Record::key_added:
        add_key(read_as<KeyAdded>(payload));
        break;
    case Record::principal_set:
        start_key_files(read_as<Principal>(payload));
        break;
    case Record::extension_created:
        remove_key_files(read_as<Oid>(payload));
        unlink(key_file_path(read_as<Oid>(payload), "keyring"));
        break;
    case Record::rotation:
        replace_key_files(payload);
        break;
    case Record::provider_added: {
        const auto added = read_as<ProviderAdded>(payload);
        write_file(key_file_path(added.database, "keyring"), added.offset,
                   bytes_of(added.provider));
        break;
    }
    case Record::entry_freed: {
        const auto locator = read_as<Locator>(payload);
        free_map_entry(locator.*database_of, locator.*file_number);
        break;
    }
    }
}

} // namespace

std::span<char> read_file(const char* path)
{
    struct stat status{};
    if (stat(path, &status) != 0)
        return {};

    const std::span bytes(static_cast<char*>(palloc(status.st_size)), status.st_size);
    const int file = OpenTransientFile(path, O_RDONLY);
    if (file < 0 || read(file, bytes.data(), bytes.size()) != status.st_size)
        elog(ERROR, "could not read \"%s\": %m", path);
    CloseTransientFile(file);
    return bytes;
}

void write_file(const char* path, std::size_t offset, std::span<const char> bytes)
{
    const int file = OpenTransientFile(path, O_WRONLY | O_CREAT);
    if (file < 0 ||
        pwrite(file, bytes.data(), bytes.size(), static_cast<off_t>(offset)) != std::ssize(bytes))
        elog(ERROR, "could not write \"%s\": %m", path);
    CloseTransientFile(file);
}

const char* key_file_path(Oid database, const char* suffix)
{
    return psprintf("pg_tde/pg_tde_%d_%s", static_cast<int>(database), suffix);
}

LWLock* key_file_lock()
{
    return &GetNamedLWLockTranche(lock_tranche)->lock;
}

void request_key_file_lock()
{
    RequestNamedLWLockTranche(lock_tranche, 2);
}

void free_map_entry(Oid database, Oid file)
{
    const char* path = key_file_path(database, "map");
    const auto map = entries_of<MapEntry>(read_file(path));
    const auto found = std::ranges::find(map, file, &MapEntry::file);
    if (found != map.end())
        write_file(path, sizeof(Header) + found->position * sizeof(MapEntry), bytes_of(MapEntry{}));
}

void log_record(uint8 info, std::span<const char> payload)
{
    XLogBeginInsert();
    XLogRegisterData(const_cast<char*>(payload.data()), static_cast<int>(payload.size()));
    XLogInsert(resource_manager, info);
}

void log_and_apply(Record kind, std::span<const char> payload)
{
    log_record(static_cast<uint8>(kind), payload);
    apply(kind, payload);
}

void redo_record(XLogReaderState* record)
{
    LWLockAcquire(key_file_lock(), LW_EXCLUSIVE);
    apply(static_cast<Record>(XLogRecGetInfo(record) & XLR_RMGR_INFO_MASK),
          {XLogRecGetData(record), XLogRecGetDataLen(record)});
    LWLockRelease(key_file_lock());
}

} // namespace stand_in
