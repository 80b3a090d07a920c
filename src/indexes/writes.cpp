#include "tdeoutput/indexes/writes.hpp"

#include "tdeoutput/indexes/label.hpp"
#include "tdeoutput/keys/relation_keys.hpp"

namespace tde::indexes {
namespace {

// nbtree has described the sealed values. It holds no lock or pin by then, so the catalogs are safe
// to read.
void throw_again_with_real_values(const Insertion& insertion, MemoryContext memory)
{
    if (geterrcode() != ERRCODE_UNIQUE_VIOLATION)
        PG_RE_THROW();
    MemoryContextSwitchTo(memory);
    ErrorData* error = CopyErrorData();
    if (error->detail == nullptr || error->constraint_name == nullptr ||
        strcmp(error->constraint_name, RelationGetRelationName(insertion.index)) != 0)
        PG_RE_THROW();
    FlushErrorState();
    const char* key =
        BuildIndexValueDescription(insertion.index, insertion.values, insertion.nulls);
    error->detail =
        key != nullptr ? psprintf(dgettext(error->domain, "Key %s already exists."), key) : nullptr;
    ReThrowError(error);
}

// nbtree takes the label for pages that await reuse, and would come back for them in each vacuum.
void discount_label(IndexBulkDeleteResult& counts)
{
    counts.pages_deleted -= std::min(label_block_count, counts.pages_deleted - counts.pages_free);
}

} // namespace

bool insert_sealed(SealedIndex& sealed, const Insertion& insertion, IndexUniqueCheck check,
                   bool is_unchanged)
{
    sealed.keys().prepare_to_write(keys::current_key(insertion.table));
    IndexTuple entry =
        sealed.seal_entry(insertion.values, insertion.nulls, insertion.position, insertion.table);
    MemoryContext memory = CurrentMemoryContext;
    volatile bool is_unique = false;
    PG_TRY();
    {
        is_unique = _bt_doinsert(sealed.shadow(), entry, check, is_unchanged, insertion.table);
    }
    PG_CATCH();
    {
        throw_again_with_real_values(insertion, memory);
    }
    PG_END_TRY();
    pfree(entry);
    return is_unique;
}

// To delete a page, nbtree searches for it.
IndexBulkDeleteResult* delete_sealed(SealedIndex& sealed, IndexVacuumInfo info,
                                     IndexBulkDeleteResult* counts, IndexBulkDeleteCallback is_dead,
                                     void* state)
{
    sealed.keys().load();
    info.index = sealed.shadow();
    counts = btbulkdelete(&info, counts, is_dead, state);
    discount_label(*counts);
    return counts;
}

IndexBulkDeleteResult* clean_up_sealed(SealedIndex& sealed, IndexVacuumInfo info,
                                       IndexBulkDeleteResult* counts)
{
    sealed.keys().load();
    info.index = sealed.shadow();
    const bool has_counted = counts != nullptr;
    counts = btvacuumcleanup(&info, counts);
    if (!has_counted && counts != nullptr) {
        discount_label(*counts);
        _bt_set_cleanup_info(info.index, counts->pages_deleted - counts->pages_free);
    }
    return counts;
}

} // namespace tde::indexes
