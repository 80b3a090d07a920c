// Which values of a row are compressed or moved out, and which are deleted with it.

#include "tdeoutput/heap/toast.hpp"
#include "tdeoutput/pg/memory.hpp"

extern "C" {
#include "access/toast_helper.h"
#include "access/toast_internals.h"
}

namespace tde::heap {
namespace {

class Toaster {
public:
    Toaster(Relation table, HeapTuple row, HeapTuple old_row, int options)
        : table_(table), descriptor_(RelationGetDescr(table)), options_(options),
          row_(pg::split_row(row, descriptor_)),
          old_row_(old_row != nullptr ? pg::split_row(old_row, descriptor_) : pg::RowValues{})
    {
        context_.ttc_rel = table;
        context_.ttc_values = row_.values;
        context_.ttc_isnull = row_.nulls;
        context_.ttc_oldvalues = old_row_.values;
        context_.ttc_oldisnull = old_row_.nulls;
        context_.ttc_attr = pg::allocate<ToastAttrInfo>(descriptor_->natts);
        toast_tuple_init(&context_);
        const bool has_nulls = (context_.ttc_flags & TOAST_HAS_NULLS) != 0;
        header_size_ =
            MAXALIGN(SizeofHeapTupleHeader + (has_nulls ? BITMAPLEN(descriptor_->natts) : 0));
    }

    // Null if the row stays as it is.
    HeapTuple shrink()
    {
        // What fits on a page is the one target that the envelope counts for.
        constexpr Size page_target = TOAST_TUPLE_TARGET_MAIN - sealed::sealed_row_overhead;
        const Size target =
            std::min<Size>(page_target, RelationGetToastTupleTarget(table_, TOAST_TUPLE_TARGET));
        const bool can_move_out = OidIsValid(table_->rd_rel->reltoastrelid);

        for (int i = 0; (i = next_victim(target, to_compress, not_main)) >= 0;) {
            if (TupleDescAttr(descriptor_, i)->attstorage == TYPSTORAGE_EXTENDED)
                toast_tuple_try_compression(&context_, i);
            else
                context_.ttc_attr[i].tai_colflags |= TOASTCOL_INCOMPRESSIBLE;
            if (can_move_out && static_cast<Size>(context_.ttc_attr[i].tai_size) > room(target))
                move_out(i);
        }
        for (int i = 0; can_move_out && (i = next_victim(target, to_move, not_main)) >= 0;)
            move_out(i);
        for (int i = 0; (i = next_victim(target, to_compress, only_main)) >= 0;)
            toast_tuple_try_compression(&context_, i);
        for (int i = 0; can_move_out && (i = next_victim(page_target, to_move, only_main)) >= 0;)
            move_out(i);

        if ((context_.ttc_flags & TOAST_NEEDS_CHANGE) == 0)
            return nullptr;
        return heap_form_tuple(descriptor_, row_.values, row_.nulls);
    }

private:
    static constexpr bool to_compress = true;
    static constexpr bool to_move = false;
    static constexpr bool only_main = true;
    static constexpr bool not_main = false;

    [[nodiscard]] Size room(Size target) const { return target - header_size_; }

    // The column to shrink next, or -1 if the row fits or none is left.
    int next_victim(Size target, bool for_compression, bool among_main)
    {
        if (heap_compute_data_size(descriptor_, row_.values, row_.nulls) <= room(target))
            return -1;
        return toast_tuple_find_biggest_attribute(&context_, for_compression, among_main);
    }

    void move_out(int column)
    {
        ToastAttrInfo& state = context_.ttc_attr[column];
        varlena* value = pg::as_varlena(row_.values[column]);
        row_.values[column] = store_value(table_, value, state.tai_oldexternal, options_);
        if ((state.tai_colflags & TOASTCOL_NEEDS_FREE) != 0)
            pfree(value); // it may be huge, and the next one too
        state.tai_colflags |= TOASTCOL_IGNORE;
        context_.ttc_flags |= TOAST_NEEDS_CHANGE;
    }

    Relation table_;
    TupleDesc descriptor_;
    int options_;
    pg::RowValues row_;
    pg::RowValues old_row_;
    ToastTupleContext context_{};
    Size header_size_;
};

} // namespace

HeapTuple toast_row(Relation table, HeapTuple row, HeapTuple old_row, int options)
{
    if (!HeapTupleHasExternal(row) && row->t_len <= TOAST_TUPLE_THRESHOLD &&
        (old_row == nullptr || !HeapTupleHasExternal(old_row)))
        return row;
    HeapTuple toasted = Toaster(table, row, old_row, options).shrink();
    return toasted != nullptr ? toasted : row;
}

void delete_values(Relation table, HeapTuple row, HeapTuple kept, RowFate fate)
{
    if (!HeapTupleHasExternal(row))
        return;
    TupleDesc descriptor = RelationGetDescr(table);
    const pg::RowValues values = pg::split_row(row, descriptor);
    const pg::RowValues others =
        kept != nullptr ? pg::split_row(kept, descriptor) : pg::RowValues{};
    for (int i = 0; i < descriptor->natts; ++i) {
        const std::optional<varatt_external> pointer = pg::pointer_in(values, descriptor, i);
        const std::optional<varatt_external> other =
            kept != nullptr ? pg::pointer_in(others, descriptor, i) : std::nullopt;
        if (pointer && !(other && other->va_valueid == pointer->va_valueid))
            toast_delete_datum(table, values.values[i], fate == RowFate::never_stored);
    }
}

} // namespace tde::heap
