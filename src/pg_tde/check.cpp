#include "tdeoutput/pg_tde/check.hpp"

#include "tdeoutput/keys/providers.hpp"
#include "tdeoutput/pg/compat.hpp"
#include "tdeoutput/pg_tde/core/key_finder.hpp"
#include "tdeoutput/pg_tde/key_evidence.hpp"

namespace tde::pg_tde {
namespace {

using monitor::Findings;

void check_key(const Findings& findings, KeyFinder& finder, Relation table, Columns columns)
{
    const Oid file = pg::file_of(table).number;
    KeyCandidates* found = nullptr;
    Failure failure;
    if (attempt(failure,
                [&] { found = &finder.find_anywhere(file, PG_UINT64_MAX, FileUse::in_use); })) {
        if (best_verdict_of_index(table, columns, *found) != Verdict::wrong)
            return;
        failure.set(Cause::key_wrong, "Rows decrypted with its key disagree with its index.");
    }
    findings.add("key_unavailable", pg::qualified_name(table), failure);
}

void check_identity(const Findings& findings, Relation table, Columns columns)
{
    constexpr const char* finding = "identity_not_decodable";
    if (table->rd_rel->relreplident == REPLICA_IDENTITY_FULL) {
        if (OidIsValid(table->rd_rel->reltoastrelid))
            findings.add(
                finding, pg::qualified_name(table),
                "With REPLICA IDENTITY FULL, pg_tde crashes on or garbles an UPDATE of a row "
                "that has a TOAST value.",
                "Use a key of fixed-length leading columns, or move the table to tde_heap.");
        return;
    }
    const Bitmapset* identity = RelationGetIndexAttrBitmap(table, INDEX_ATTR_BITMAP_IDENTITY_KEY);
    auto* is_key = pg::allocate<bool>(columns.size());
    for (std::size_t i = 0; i < columns.size(); ++i)
        is_key[i] = pg::has_column(identity, static_cast<int>(i));
    if (Failure failure;
        !attempt(failure, [&] { check_old_keys(columns, {is_key, columns.size()}); }))
        findings.add(finding, pg::qualified_name(table), failure);
}

} // namespace

void check_tables(const Findings& findings, std::span<const Oid> tables)
{
    if (tables.empty())
        return;
    MemoryContext secrets =
        AllocSetContextCreate(CurrentMemoryContext, "tdeoutput check", ALLOCSET_SMALL_SIZES);
    auto& finder = *pg::make_owned<KeyFinder>(secrets, key_directory, MyDatabaseId,
                                              keys::fresh_service_access);
    auto& keyrings = *pg::make_owned<std::vector<std::string>>(secrets);
    pg::run_core("could not read pg_tde's key files", [&] {
        finder.read_files();
        keyrings = finder.keyring_paths();
    });
    for (const std::string& path : keyrings)
        findings.check_secret_file(path.c_str());

    for (const Oid oid : tables) {
        CHECK_FOR_INTERRUPTS();
        if (Relation table = try_table_open(oid, AccessShareLock)) {
            const Columns columns = pg::describe_columns(RelationGetDescr(table));
            check_key(findings, finder, table, columns);
            check_identity(findings, table, columns);
            table_close(table, AccessShareLock);
        }
    }
    MemoryContextDelete(secrets);
}

} // namespace tde::pg_tde
