#include "tdeoutput/heap/shadow.hpp"

namespace tde::heap {
namespace {

// heap counts column 0, the whole row, as changed without reading any data.
Bitmapset* whole_row()
{
    static Bitmapset* columns = nullptr;
    if (columns == nullptr) {
        MemoryContext previous = MemoryContextSwitchTo(TopMemoryContext);
        columns = bms_make_singleton(0 - FirstLowInvalidHeapAttributeNumber);
        MemoryContextSwitchTo(previous);
    }
    return columns;
}

} // namespace

Shadow& Shadow::for_write()
{
    static Shadow shadow{};
    return shadow;
}

TupleDesc Shadow::no_columns()
{
    static TupleDesc descriptor = nullptr;
    if (descriptor == nullptr) {
        MemoryContext previous = MemoryContextSwitchTo(TopMemoryContext);
        descriptor = CreateTemplateTupleDesc(0);
        MemoryContextSwitchTo(previous);
    }
    return descriptor;
}

// A lock wait can rebuild the table's cache entry, so nothing that heap reads may point into it.
Relation Shadow::cast(Relation table, bool logs_old_row, pg::ChangedColumns changed)
{
    Assert(table != &relation_);
    writes_.begin(table);
    table_ = table;
    pg::copy_relation(relation_, table);

    memcpy(&form_, table->rd_rel, CLASS_TUPLE_SIZE);
    form_.relnatts = 0;
    form_.relhasindex = false;
    form_.relreplident = logs_old_row ? REPLICA_IDENTITY_FULL : REPLICA_IDENTITY_NOTHING;
    relation_.rd_rel = &form_;
    relation_.rd_att = no_columns();
    pg::set_changed_columns(relation_, changed, whole_row());
    if (const auto* options = reinterpret_cast<const StdRdOptions*>(table->rd_options)) {
        options_.fillfactor = options->fillfactor;
        options_.toast_tuple_target = options->toast_tuple_target;
        options_.user_catalog_table = options->user_catalog_table;
        relation_.rd_options = reinterpret_cast<bytea*>(&options_);
    }
    return &relation_;
}

void Shadow::dismiss()
{
    pg::return_storage(relation_, table_);
    writes_.end();
}

} // namespace tde::heap
