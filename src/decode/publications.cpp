#include "tdeoutput/decode/publications.hpp"

extern "C" {
#include "catalog/partition.h"
#include "catalog/pg_publication_rel.h"
}

namespace tde::decode {
namespace {

// The publications that name the table, one of its ancestors, or the schema of either.
List* naming_publications(Relation relation)
{
    List* tables = list_make1_oid(RelationGetRelid(relation));
    if (relation->rd_rel->relispartition)
        tables = list_concat(tables, get_partition_ancestors(RelationGetRelid(relation)));
    List* publications = NIL;
    for (int i = 0; i < list_length(tables); ++i) {
        const Oid table = list_nth_oid(tables, i);
        publications = list_concat(publications, GetRelationPublications(table));
        publications = list_concat(publications, GetSchemaPublications(get_rel_namespace(table)));
    }
    return publications;
}

bool has_filter_or_column_list(Oid table, Oid publication)
{
    HeapTuple tuple =
        SearchSysCache2(PUBLICATIONRELMAP, ObjectIdGetDatum(table), ObjectIdGetDatum(publication));
    if (tuple == nullptr)
        return false;
    const bool has_either = !heap_attisnull(tuple, Anum_pg_publication_rel_prqual, nullptr) ||
                            !heap_attisnull(tuple, Anum_pg_publication_rel_prattrs, nullptr);
    ReleaseSysCache(tuple);
    return has_either;
}

bool has_generated_column(TupleDesc descriptor)
{
    for (int i = 0; i < descriptor->natts; ++i)
        if (TupleDescAttr(descriptor, i)->attgenerated != '\0')
            return true;
    return false;
}

} // namespace

const PGOutputData* pgoutput_options(const LogicalDecodingContext* context)
{
    const std::string_view plugin = NameStr(context->slot->data.plugin);
    if (plugin != "pgoutput" && plugin != "tdeoutput")
        return nullptr;
    return static_cast<const PGOutputData*>(context->output_plugin_private);
}

Publishing find_publishing(const LogicalDecodingContext* context, Relation relation)
{
    const PGOutputData* options = pgoutput_options(context);
    if (options == nullptr)
        return {{true, true, true, true}, false};
    if (!is_publishable_relation(relation))
        return {};

    PublicationActions actions{};
    bool is_verbatim = !has_generated_column(RelationGetDescr(relation));

    const List* naming = naming_publications(relation);
    for (int i = 0; i < list_length(options->publication_names); ++i) {
        const auto* name = static_cast<const char*>(list_nth(options->publication_names, i));
        // pgoutput complains about a missing publication itself.
        const Publication* publication = GetPublicationByName(name, true);
        if (publication == nullptr ||
            !(publication->alltables || list_member_oid(naming, publication->oid)))
            continue;
        actions.pubinsert |= publication->pubactions.pubinsert;
        actions.pubupdate |= publication->pubactions.pubupdate;
        actions.pubdelete |= publication->pubactions.pubdelete;
        is_verbatim &= !(publication->pubviaroot && relation->rd_rel->relispartition) &&
                       !has_filter_or_column_list(RelationGetRelid(relation), publication->oid);
    }
    return {actions, is_verbatim};
}

} // namespace tde::decode
