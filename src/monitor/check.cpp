// Those findings of tdeoutput.check() that SQL cannot make.

#include "tdeoutput/core/io/files.hpp"
#include "tdeoutput/keys/key_store.hpp"
#include "tdeoutput/pg/access_methods.hpp"
#include "tdeoutput/pg/result_set.hpp"
#include "tdeoutput/pg/settings.hpp"
#include "tdeoutput/pg_tde/core/key_finder.hpp"
#include "tdeoutput/pg_tde/key_evidence.hpp"

extern "C" {
#include "commands/extension.h"
#include "utils/array.h"

TDE_SQL_FUNCTION(tdeoutput_check_library);
}

namespace {

using namespace tde;

// What the server remembers would hide a key that it cannot fetch after a restart.
ServiceAccess asking_afresh()
{
    return {settings::service_access().limits, nullptr};
}

class Checker {
public:
    explicit Checker(FunctionCallInfo call) : result_(call) {}

    void check_preload() const
    {
        if (!settings::is_preloaded)
            add("not_preloaded", "tdeoutput",
                "Only slots with plugin tdeoutput decrypt rows. A subscription or Debezium on a "
                "pg_tde table can crash the server, and tde_heap does not work.",
                "Add tdeoutput to shared_preload_libraries, and restart the server.");
    }

    void check_tde_heap()
    {
        if (!OidIsValid(keys::key_store_oid()))
            return;
        for (const char* path : {settings::keyring_file, settings::vault_token_file,
                                 *settings::kmip_key_file != '\0' ? settings::kmip_key_file
                                                                  : settings::kmip_cert_file})
            check_secret_file(path);

        // A rotation rewraps all keys in one transaction, so one record speaks for all.
        const std::span<keys::StoredKey> keys = keys::read_unerased_keys();
        if (keys.empty())
            add("no_principal_key", "tde_heap", "Encrypted tables cannot be created yet.",
                "Run SELECT tde_heap.set_principal_key('main').");
        else if (!attempt(failure_, [&] {
                     KeyProviders providers = settings::key_providers();
                     providers.access = asking_afresh();
                     std::ignore = providers.unwrap(keys.front().record);
                 }))
            add_failure("key_unavailable", "tde_heap");
    }

    // Its first copy filters rows with a scan that only heap allows, and overlooks the error.
    void check_pglogical(std::span<const Oid> pg_tde_tables) const
    {
        if (!OidIsValid(get_extension_oid("pglogical", true)))
            return;
        const Oid members =
            get_relname_relid("replication_set_table", get_namespace_oid("pglogical", true));
        const AttrNumber table_column = get_attnum(members, "set_reloid");
        const AttrNumber filter_column = get_attnum(members, "set_row_filter");
        if (table_column == InvalidAttrNumber || filter_column == InvalidAttrNumber)
            return;

        List* filtered = NIL;
        Relation catalog = table_open(members, AccessShareLock);
        SysScanDesc scan =
            systable_beginscan(catalog, InvalidOid, false, GetActiveSnapshot(), 0, nullptr);
        while (HeapTuple row = systable_getnext(scan)) {
            TupleDesc columns = RelationGetDescr(catalog);
            bool is_null = false;
            const Oid table = DatumGetObjectId(heap_getattr(row, table_column, columns, &is_null));
            if (!heap_attisnull(row, filter_column, columns))
                filtered = list_append_unique_oid(filtered, table);
        }
        systable_endscan(scan);
        table_close(catalog, AccessShareLock);

        const ListCell* cell = nullptr;
        foreach (cell, filtered)
            if (const Oid table = lfirst_oid(cell);
                pg::is_tde_heap_table(table) || std::ranges::count(pg_tde_tables, table) > 0)
                add("pglogical_row_filter",
                    DatumGetCString(DirectFunctionCall1(regclassout, ObjectIdGetDatum(table))),
                    "With a row filter, pglogical's first copy of an encrypted table copies "
                    "nothing, and reports success.",
                    "Add the table to its replication sets without a row filter, or use a "
                    "publication with WHERE. Then copy it again.");
    }

    void check_pg_tde(std::span<const Oid> oids)
    {
        if (oids.empty())
            return;
        MemoryContext secrets =
            AllocSetContextCreate(CurrentMemoryContext, "tdeoutput check", ALLOCSET_SMALL_SIZES);
        auto& finder = *pg::make_owned<pg_tde::KeyFinder>(secrets, pg_tde::key_directory,
                                                          MyDatabaseId, asking_afresh);
        auto& keyrings = *pg::make_owned<std::vector<std::string>>(secrets);
        pg::run_core("could not read pg_tde's key files", [&] {
            finder.read_files();
            keyrings = finder.keyring_paths();
        });
        for (const std::string& path : keyrings)
            check_secret_file(path.c_str());

        for (const Oid oid : oids) {
            CHECK_FOR_INTERRUPTS();
            if (Relation table = try_table_open(oid, AccessShareLock)) {
                const Columns columns = pg::describe_columns(RelationGetDescr(table));
                check_key(finder, table, columns);
                check_identity(table, columns);
                table_close(table, AccessShareLock);
            }
        }
        MemoryContextDelete(secrets);
    }

private:
    void add(const char* finding, const char* object, const char* detail, const char* remedy) const
    {
        result_.add({CStringGetTextDatum(finding), CStringGetTextDatum(object),
                     CStringGetTextDatum(detail), CStringGetTextDatum(remedy)});
    }

    void add_failure(const char* finding, const char* object) const
    {
        CHECK_FOR_INTERRUPTS(); // the failure may be a cancelled call
        add(finding, object, failure_.detail.data(), pg::usual_remedy(failure_.cause));
    }

    void check_secret_file(const char* path) const
    {
        Exposure exposure{};
        const char* name = pg::printable_path(path);
        pg::run_core("could not examine a file", [&] { exposure = exposure_of(path, DataDir); });
        if (exposure.is_within_directory)
            add("keyring_in_data_directory", name,
                "Every base backup, and whoever takes the disk, has the keys with the data.",
                "Move the file to another volume. Give tde_heap its new path; for pg_tde, which "
                "cannot change a path, leave a symbolic link in its place.");
        if (exposure.is_open_to_others)
            add("keyring_open_to_others", name, "Users other than its owner have access to it.",
                "Run chmod 600 on the file, and rotate the principal key.");
    }

    void check_key(pg_tde::KeyFinder& finder, Relation table, Columns columns)
    {
        const Oid file = pg::file_of(table).number;
        pg_tde::KeyCandidates* found = nullptr;
        if (attempt(failure_, [&] { found = &finder.find_anywhere(file, PG_UINT64_MAX, true); })) {
            if (pg_tde::best_verdict_of_index(table, columns, *found) != pg_tde::Verdict::wrong)
                return;
            failure_.set(Cause::key_wrong, "Rows decrypted with its key disagree with its index.");
        }
        add_failure("key_unavailable", pg::qualified_name(table));
    }

    void check_identity(Relation table, Columns columns)
    {
        constexpr const char* finding = "identity_not_decodable";
        if (table->rd_rel->relreplident == REPLICA_IDENTITY_FULL) {
            if (OidIsValid(table->rd_rel->reltoastrelid))
                add(finding, pg::qualified_name(table),
                    "With REPLICA IDENTITY FULL, pg_tde crashes on or garbles an UPDATE of a row "
                    "that has a TOAST value.",
                    "Use a key of fixed-length leading columns, or move the table to tde_heap.");
            return;
        }
        const Bitmapset* identity =
            RelationGetIndexAttrBitmap(table, INDEX_ATTR_BITMAP_IDENTITY_KEY);
        auto* is_key = pg::allocate<bool>(columns.size());
        for (std::size_t i = 0; i < columns.size(); ++i)
            is_key[i] = pg::has_column(identity, static_cast<int>(i));
        if (!attempt(failure_, [&] { pg_tde::check_old_keys(columns, {is_key, columns.size()}); }))
            add_failure(finding, pg::qualified_name(table));
    }

    pg::ResultSet result_;
    Failure failure_{};
};

} // namespace

Datum tdeoutput_check_library(PG_FUNCTION_ARGS)
{
    Checker checker(fcinfo);
    ArrayType* pg_tde_tables = PG_GETARG_ARRAYTYPE_P(0);
    if (array_contains_nulls(pg_tde_tables))
        ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED), errmsg("a table cannot be null"));
    checker.check_preload();
    checker.check_tde_heap();
    const std::span oids(reinterpret_cast<const Oid*>(ARR_DATA_PTR(pg_tde_tables)),
                         ArrayGetNItems(ARR_NDIM(pg_tde_tables), ARR_DIMS(pg_tde_tables)));
    checker.check_pg_tde(oids);
    checker.check_pglogical(oids);
    PG_RETURN_VOID();
}
