// Opens the rows and TOAST values of tde_heap tables.

#include "tdeoutput/decode/capture/queue.hpp"
#include "tdeoutput/decode/replay/row_change.hpp"
#include "tdeoutput/decode/send/batching.hpp"
#include "tdeoutput/keys/encrypted_tables.hpp"
#include "tdeoutput/sealed/sealing.hpp"

namespace tde::decode {
namespace {

// tde_heap logs the whole old row where heap logs only its identity.
HeapTuple identity_of(HeapTuple row, Relation relation, const sealed::KeyColumns& key)
{
    if (key.count == 0)
        return row;
    TupleDesc descriptor = RelationGetDescr(relation);
    const pg::RowValues values = pg::split_row(row, descriptor);
    for (int i = 0; i < descriptor->natts; ++i)
        values.nulls[i] |= !key.contains(i + 1);
    return heap_form_tuple(descriptor, values.values, values.nulls);
}

class TdeHeapFormat final : public RowFormat {
public:
    bool open_rows(RowChange& change) override
    {
        HeapTuple sealed_old_row = change.old_row;
        if (!replace_with_plain(change, change.old_row) ||
            !replace_with_plain(change, change.new_row))
            return false;
        if (sealed_old_row != nullptr)
            change.old_row = identity_of(
                change.old_row, change.relation,
                change.stream.old_keys.columns_of(key_columns_of(sealed_old_row), change.relation));
        return true;
    }

    bool open_value(RowChange& change, int /*column*/, const varatt_external& pointer,
                    ToastValue& value) override
    {
        const std::optional<std::size_t> size =
            open_chunks(value.stored(), TOAST_MAX_CHUNK_SIZE, pointer.va_valueid,
                        [&](ConstBytes context, ConstBytes sealed, std::uint8_t* out) {
                            return sealed::open(keys_, context, sealed, out, change.stream.failure);
                        });
        value.size = size.value_or(0);
        return size.has_value();
    }

    void wipe_keys() noexcept override { keys_.wipe(); }

private:
    bool replace_with_plain(RowChange& change, HeapTuple& row)
    {
        if (row == nullptr)
            return true;
        row = sealed::open_row(keys_, row, CurrentMemoryContext, change.stream.failure);
        return row != nullptr && check_fit(change, row);
    }

    keys::KeyCache keys_{send_batch};
};

} // namespace

constexpr FormatKind tde_heap_format{.name = "tde_heap",
                                     .recognizes = keys::is_tde_heap_table,
                                     .create = [](Stream&) -> std::unique_ptr<RowFormat> {
                                         return std::make_unique<TdeHeapFormat>();
                                     },
                                     .resource_manager = std::nullopt};

} // namespace tde::decode
