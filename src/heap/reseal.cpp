#include "tdeoutput/heap/reseal.hpp"

#include "tdeoutput/heap/toast.hpp"
#include "tdeoutput/heap/unsealed_rows.hpp"
#include "tdeoutput/pg/errors.hpp"
#include "tdeoutput/pg/pages.hpp"

namespace tde::heap {
namespace {

// No key can be read while a page is locked, and keys may be forgotten between two pages.
void load_keys(Relation table, std::span<const keys::StoredKey> table_keys)
{
    keys::KeyCache& cache = keys::KeyCache::of_backend();
    Failure failure;
    std::uint64_t wipes = 0;
    do {
        wipes = cache.wipe_count();
        for (const keys::StoredKey& key : table_keys)
            if (cache.find(key.record.id(), failure) == nullptr)
                pg::raise(failure,
                          psprintf("could not re-key table \"%s\"", pg::qualified_name(table)));
    } while (wipes != cache.wipe_count());
}

} // namespace

Resealer::Resealer(Relation table, std::span<const keys::StoredKey> table_keys, KeyId new_key)
    : table_(table), table_keys_(table_keys), new_key_(new_key)
{
    load_keys(table, table_keys);
}

bool Resealer::reseal(Bytes envelope, ConstBytes context, bool& is_changed, Failure& failure) const
{
    const std::optional<Envelope> old = Envelope::parse(envelope);
    if (!old || std::ranges::none_of(table_keys_, [&](const keys::StoredKey& key) {
            return key.record.id() == old->key_id();
        }))
        return failure.set(Cause::row_damaged, "It is not sealed with a key of this table.");
    if (old->key_id() == new_key_)
        return true;
    std::array<std::uint8_t, BLCKSZ> plain;
    if (!sealed::open(keys::KeyCache::of_backend(), context, envelope, plain.data(), failure))
        return false;
    sealed::seal(table_, new_key_, context, ConstBytes(plain).first(old->plain_size()),
                 envelope.data());
    is_changed = true;
    return true;
}

// A damaged row stops the re-keying, so that the key of what may yet be repaired is kept. What a
// refused direct write left behind does not.
void Resealer::reseal_page(Relation relation, BlockNumber block,
                           BufferAccessStrategy strategy) const
{
    load_keys(table_, table_keys_);
    Failure failure;
    OffsetNumber failed_at = InvalidOffsetNumber;
    pg::edit_page(relation, block, strategy, [&](Buffer, Page page) {
        bool is_changed = false;
        pg::for_each_tuple(relation, block, page, [&](HeapTupleData& tuple) {
            if (failed_at != InvalidOffsetNumber)
                return;
            const SealedChunk chunk = is_toast(relation)
                                          ? chunk_in(relation, &tuple).value_or(SealedChunk{})
                                          : SealedChunk{};
            const bool is_done = is_toast(relation)
                                     ? reseal(chunk.envelope, chunk.context, is_changed, failure)
                                     : reseal(sealed::envelope_of(&tuple), {}, is_changed, failure);
            if (!is_done && !was_rolled_back(tuple))
                failed_at = ItemPointerGetOffsetNumber(&tuple.t_self);
        });
        return is_changed;
    });
    if (failed_at != InvalidOffsetNumber)
        pg::raise(failure, psprintf("could not re-key %s (%u,%u) of table \"%s\"",
                                    is_toast(relation) ? "TOAST chunk" : "row", block, failed_at,
                                    pg::qualified_name(table_)));
}

} // namespace tde::heap
