// File providers, their keyrings, and the SQL functions that set and rotate principal keys.
#include "keys.hpp"

namespace stand_in {
namespace {

constexpr uint32 file_provider = 1;
constexpr const char* options_prefix = R"({"type" : "file", "path" : ")";

struct KeyringEntry {
    std::array<char, 256> versioned;
    Key key;
    AesBlock junk;
    uint32 length;
};
static_assert(sizeof(KeyringEntry) == 292);

template <std::size_t size>
void set_string(std::array<char, size>& field, const char* value)
{
    strlcpy(field.data(), value, size);
}

std::span<Provider> providers()
{
    return entries_of<Provider>(read_file(key_file_path(MyDatabaseId, "keyring")), 0);
}

int32 provider_named(const char* name)
{
    for (const Provider& provider : providers())
        if (strcmp(provider.name.data(), name) == 0)
            return provider.id;
    elog(ERROR, "key provider \"%s\" does not exist", name);
}

const char* keyring_path(const Principal& principal)
{
    const char* path = providers()[principal.provider - 1].options.data() + strlen(options_prefix);
    return pnstrdup(path, strcspn(path, "\""));
}

const Key* find_in_keyring(const Principal& principal)
{
    for (const auto& entry : entries_of<KeyringEntry>(read_file(keyring_path(principal)), 0))
        if (pg_strcasecmp(entry.versioned.data(), principal.key.versioned.data()) == 0)
            return &entry.key;
    return nullptr;
}

void set_version(Principal& principal, uint32 version)
{
    principal.key.version = version;
    set_string(principal.key.versioned, psprintf("%s_%u", principal.key.name.data(), version));
}

// Makes the first version of the principal's name that its keyring lacks.
void generate_principal_key(Principal& principal)
{
    set_version(principal, 1);
    while (find_in_keyring(principal) != nullptr)
        set_version(principal, principal.key.version + 1);

    auto entry = filled_with_junk<KeyringEntry>();
    set_string(entry.versioned, principal.key.versioned.data());
    entry.key = random_key();
    entry.length = sizeof entry.key;

    const char* path = keyring_path(principal);
    write_file(path, read_file(path).size(), bytes_of(entry));
}

void append(StringInfo buffer, std::span<const char> bytes)
{
    appendBinaryStringInfo(buffer, bytes.data(), static_cast<int>(bytes.size()));
}

// Wraps every listed key anew, and leaves out the freed ones.
void rotate_to(const Principal& principal)
{
    const Key old_key = principal_key(current_principal());
    const Key new_key = principal_key(principal);
    const auto old_map = read_file(key_file_path(MyDatabaseId, "map"));
    const auto old_data = entries_of<DataEntry>(read_file(key_file_path(MyDatabaseId, "dat")));
    Header header = entries_of<Header>(old_map, 0).front();
    header.principal = principal;

    StringInfo map = makeStringInfo();
    StringInfo data = makeStringInfo();
    append(map, bytes_of(header));
    append(data, bytes_of(header));
    uint32 position = 0;
    for (const MapEntry& entry : entries_of<MapEntry>(old_map)) {
        if (entry.kind != tuple_level)
            continue;
        DataEntry rewrapped = old_data[entry.position];
        rewrapped.wrapped = wrap_key(new_key, unwrap_key(old_key, rewrapped.wrapped));
        append(map, bytes_of(MapEntry{entry.file, entry.kind, position++}));
        append(data, bytes_of(rewrapped));
    }

    auto rotation = filled_with_junk<Rotation>();
    rotation.database = MyDatabaseId;
    rotation.map_size = map->len;
    rotation.data_size = data->len;
    StringInfo record = makeStringInfo();
    append(record, bytes_of(rotation));
    appendBinaryStringInfo(record, map->data, map->len);
    appendBinaryStringInfo(record, data->data, data->len);
    log_and_apply(Record::rotation, {record->data, static_cast<std::size_t>(record->len)});
}

const char* text_argument(FunctionCallInfo fcinfo, int position)
{
    return text_to_cstring(PG_GETARG_TEXT_PP(position));
}

// With an xid, the commit flushes the record.
void begin_key_change()
{
    GetCurrentTransactionId();
    LWLockAcquire(key_file_lock(), LW_EXCLUSIVE);
}

} // namespace

Principal current_principal()
{
    const auto headers = entries_of<Header>(read_file(key_file_path(MyDatabaseId, "map")), 0);
    if (headers.empty())
        elog(ERROR, "this database has no principal key");
    return headers.front().principal;
}

Key principal_key(const Principal& principal)
{
    const Key* key = find_in_keyring(principal);
    if (key == nullptr)
        elog(ERROR, "principal key \"%s\" is not in its keyring", principal.key.versioned.data());
    return *key;
}

extern "C" {

SQL_FUNCTION(pg_tde_extension_initialize);
Datum pg_tde_extension_initialize(FunctionCallInfo /*fcinfo*/)
{
    begin_key_change();
    log_and_apply(Record::extension_created, bytes_of(MyDatabaseId));
    LWLockRelease(key_file_lock());
    PG_RETURN_VOID();
}

SQL_FUNCTION(pg_tde_add_key_provider_file);
Datum pg_tde_add_key_provider_file(PG_FUNCTION_ARGS)
{
    auto added = filled_with_junk<ProviderAdded>();
    added.database = MyDatabaseId;
    added.provider.type = file_provider;
    set_string(added.provider.name, text_argument(fcinfo, 0));
    set_string(added.provider.options,
               psprintf("%s%s\"}", options_prefix, text_argument(fcinfo, 1)));

    begin_key_change();
    const auto existing = providers();
    added.offset = static_cast<int64>(existing.size_bytes());
    added.provider.id = static_cast<int32>(existing.size()) + 1;
    log_and_apply(Record::provider_added, bytes_of(added));
    LWLockRelease(key_file_lock());
    PG_RETURN_INT32(added.provider.id);
}

SQL_FUNCTION(pg_tde_set_principal_key);
Datum pg_tde_set_principal_key(PG_FUNCTION_ARGS)
{
    auto principal = filled_with_junk<Principal>();
    principal.database = MyDatabaseId;
    principal.created = {time(nullptr), 0};
    set_string(principal.key.name, text_argument(fcinfo, 0));
    principal.provider = provider_named(text_argument(fcinfo, 1));

    begin_key_change();
    generate_principal_key(principal);
    log_and_apply(Record::principal_set, bytes_of(principal));
    LWLockRelease(key_file_lock());
    PG_RETURN_BOOL(true);
}

SQL_FUNCTION(pg_tde_rotate_principal_key);
Datum pg_tde_rotate_principal_key(PG_FUNCTION_ARGS)
{
    begin_key_change();
    Principal principal = current_principal();
    if (!PG_ARGISNULL(0))
        set_string(principal.key.name, text_argument(fcinfo, 0));
    if (!PG_ARGISNULL(1))
        principal.provider = provider_named(text_argument(fcinfo, 1));
    generate_principal_key(principal);
    rotate_to(principal);
    LWLockRelease(key_file_lock());
    PG_RETURN_BOOL(true);
}
}

} // namespace stand_in
