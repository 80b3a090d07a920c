#include "tdeoutput/sealed/sealing.hpp"

#include "tdeoutput/pg/memory.hpp"
#include "tdeoutput/pg/rows.hpp"

namespace tde::sealed {
namespace {

constexpr std::size_t envelope_offset = MAXALIGN(SizeofHeapTupleHeader);
constexpr std::size_t min_sealed_size = sealed_row_overhead + envelope_offset;
constexpr const char* not_an_envelope = "It does not have tde_heap's format.";

} // namespace

void seal(Relation table, KeyId key, ConstBytes context, ConstBytes plain, std::uint8_t* out)
{
    Failure failure;
    Gcm* cipher = keys::KeyCache::of_backend().find(key, failure);
    if (cipher == nullptr ||
        !attempt(failure, [&] { Envelope::seal(*cipher, key, context, plain, out); }))
        pg::raise(failure,
                  psprintf("could not encrypt a row of table \"%s\"", pg::qualified_name(table)));
}

bool open(keys::KeyCache& cache, ConstBytes context, ConstBytes sealed, std::uint8_t* out,
          Failure& failure)
{
    const std::optional<Envelope> envelope = Envelope::parse(sealed);
    if (!envelope) [[unlikely]]
        return failure.set(Cause::row_damaged, not_an_envelope);
    Gcm* cipher = cache.find(envelope->key_id(), failure);
    bool is_authentic = false;
    if (cipher == nullptr || !attempt(failure, [&] {
            is_authentic = envelope->open(*cipher, context, out);
        })) [[unlikely]]
        return false;
    return is_authentic || failure.set(Cause::row_damaged, "It fails authentication.");
}

Bytes envelope_of(HeapTuple stored)
{
    if (stored->t_len < min_sealed_size || HeapTupleHeaderGetNatts(stored->t_data) != 0)
        [[unlikely]]
        return {};
    return bytes_at(stored->t_data, stored->t_len).subspan(envelope_offset);
}

HeapTuple seal_row(Relation table, KeyId key, HeapTuple row)
{
    const std::size_t size = row->t_len + sealed_row_overhead;
    if (MAXALIGN(size) > MaxHeapTupleSize)
        ereport(
            ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
            errmsg("row is too big: size %zu, maximum size %zu", MAXALIGN(size), MaxHeapTupleSize),
            errdetail("Encryption accounts for %zu bytes of that.", sealed_row_overhead));
    HeapTuple sealed = pg::allocate_tuple(CurrentMemoryContext, size);
    const Bytes bytes = bytes_at(sealed->t_data, size);
    memset(bytes.data(), 0, envelope_offset);
    ItemPointerSetInvalid(&sealed->t_data->t_ctid);
    sealed->t_data->t_hoff = envelope_offset;
    seal(table, key, {}, pg::image_of(row), &bytes[envelope_offset]);
    return sealed;
}

HeapTuple open_row(keys::KeyCache& cache, HeapTuple stored, MemoryContext memory, Failure& failure)
{
    const ConstBytes envelope = envelope_of(stored);
    if (envelope.empty()) [[unlikely]] {
        failure.set(Cause::row_damaged, not_an_envelope);
        return nullptr;
    }
    HeapTuple row = pg::allocate_tuple(memory, stored->t_len - sealed_row_overhead);
    if (!open(cache, {}, envelope, pg::image_of(row).data(), failure)) [[unlikely]] {
        pfree(row);
        return nullptr;
    }
    copy_transaction_fields(*stored, *row);
    return row;
}

bool is_authentic(keys::KeyCache& cache, HeapTuple stored)
{
    Failure failure;
    const std::optional<Envelope> envelope = Envelope::parse(envelope_of(stored));
    Gcm* cipher = envelope ? cache.find(envelope->key_id(), failure) : nullptr;
    bool is_sound = false;
    return cipher != nullptr &&
           attempt(failure, [&] { is_sound = envelope->is_authentic(*cipher, {}); }) && is_sound;
}

void copy_transaction_fields(const HeapTupleData& from, HeapTupleData& to)
{
    to.t_self = from.t_self;
    to.t_tableOid = from.t_tableOid;
    HeapTupleHeaderData& header = *to.t_data;
    header.t_choice = from.t_data->t_choice;
    header.t_ctid = from.t_data->t_ctid;
    header.t_infomask =
        (header.t_infomask & ~HEAP_XACT_MASK) | (from.t_data->t_infomask & HEAP_XACT_MASK);
    header.t_infomask2 =
        (header.t_infomask2 & ~HEAP2_XACT_MASK) | (from.t_data->t_infomask2 & HEAP2_XACT_MASK);
}

} // namespace tde::sealed
