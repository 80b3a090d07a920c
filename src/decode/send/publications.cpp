#include "tdeoutput/decode/send/publications.hpp"

#include "tdeoutput/pg/errors.hpp"
#include "tdeoutput/pg/no_wait_scan.hpp"

extern "C" {
#include "catalog/pg_publication_rel.h"
}

namespace tde::decode {
namespace {

constexpr const char* what = "could not note a publication";

bool has_name(const List* names, const char* name)
{
    for (int i = 0; i < list_length(names); ++i)
        if (strncmp(static_cast<const char*>(list_nth(names, i)), name, NAMEDATALEN - 1) == 0)
            return true;
    return false;
}

} // namespace

void load_server_pgoutput(OutputPluginCallbacks* callbacks)
{
    std::array<char, MAXPGPATH> path;
    join_path_components(path.data(), pkglib_path, "pgoutput");
    const auto initialize = reinterpret_cast<LogicalOutputPluginInit>(reinterpret_cast<void*>(
        load_external_function(path.data(), "_PG_output_plugin_init", true, nullptr)));
    initialize(callbacks);
}

const PGOutputData* server_pgoutput_options(const LogicalDecodingContext* context)
{
    const std::string_view plugin = NameStr(context->slot->data.plugin);
    if (plugin != "pgoutput" && plugin != "tdeoutput")
        return nullptr;
    OutputPluginCallbacks stock{};
    load_server_pgoutput(&stock);
    return memcmp(&stock, &context->callbacks, sizeof stock) == 0
               ? static_cast<const PGOutputData*>(context->output_plugin_private)
               : nullptr;
}

// By scans, because what we put into the catalog caches would change what pgoutput finds there.
void SeenFilters::read_publications(const PGOutputData& options)
{
    pg::any_row_without_waiting<FormData_pg_publication>(
        PublicationRelationId, InvalidOid, nullptr, {}, [&](const FormData_pg_publication& row) {
            if (has_name(options.publication_names, NameStr(row.pubname)))
                pg::run_core(what, [&] {
                    PublicationActions& actions = publications_[row.oid];
                    actions.pubinsert |= row.pubinsert;
                    actions.pubupdate |= row.pubupdate;
                    actions.pubdelete |= row.pubdelete;
                });
            return false;
        });
}

std::optional<PublicationActions> SeenFilters::look(const PGOutputData& options, Relation table,
                                                    uint64 catalog_version)
{
    if (publications_version_ != catalog_version) {
        read_publications(options);
        publications_version_ = catalog_version;
    }

    const Oid oid = RelationGetRelid(table);
    const auto note_filter = [&](HeapTuple tuple, SysScanDesc) {
        const auto* row = reinterpret_cast<Form_pg_publication_rel>(GETSTRUCT(tuple));
        if (!heap_attisnull(tuple, Anum_pg_publication_rel_prqual, nullptr))
            pg::run_core(what, [&] { filters_.emplace(row->prrelid, row->prpubid); });
        return false;
    };
    const List* family = pg::table_and_ancestors(table);
    for (int i = 0; i < list_length(family); ++i) {
        const Oid member = list_nth_oid(family, i);
        pg::any_tuple_without_waiting(PublicationRelRelationId, PublicationRelPrrelidPrpubidIndexId,
                                      nullptr, {{Anum_pg_publication_rel_prrelid, member}},
                                      note_filter);
        for (const auto& [publication, actions] : publications_)
            if (filters_.contains({member, publication}))
                pg::run_core(what, [&, id = publication] { filters_.emplace(oid, id); });
    }

    bool is_filtered = false;
    PublicationActions all{};
    for (const auto& [publication, actions] : publications_) {
        is_filtered |= filters_.contains({oid, publication});
        all.pubinsert |= actions.pubinsert;
        all.pubupdate |= actions.pubupdate;
        all.pubdelete |= actions.pubdelete;
    }
    return is_filtered ? std::optional(all) : std::nullopt;
}

void CachedMemberships::note_new_table()
{
    constexpr int max_count = 32;
    if (++count_ < max_count)
        return;
    const ReorderBufferTXN* oldest = ReorderBufferGetOldestTXN(context_->reorder);
    if (oldest == nullptr || oldest->first_lsn < changed_at_)
        return;
    // Whatever the hash, all lists go. No callback runs, so pgoutput keeps what it has decided.
    SysCacheInvalidate(PUBLICATIONRELMAP, 0);
    count_ = 0;
}

} // namespace tde::decode
