#include "tdeoutput/audit/toast_check.hpp"

#include "tdeoutput/audit/index_check.hpp"
#include "tdeoutput/sealed/sealing.hpp"

namespace tde::audit {
namespace {

// Any more are reported without their rows.
constexpr std::size_t max_held = 100000;

struct Chunk {
    Oid value;
    int32 number;
    ConstBytes envelope;
};

// The server's routines would trust the lengths.
std::optional<Chunk> parse_chunk(ConstBytes stored)
{
    constexpr std::size_t start = MAXALIGN(SizeofHeapTupleHeader);
    constexpr std::size_t content_start = start + sizeof(Oid) + sizeof(int32);
    constexpr int column_count = 3;
    if (stored.size() < content_start + VARHDRSZ)
        return std::nullopt;
    const auto* header = reinterpret_cast<const HeapTupleHeaderData*>(stored.data());
    const std::uint8_t* content = &stored[content_start];
    if (header->t_hoff != start || HeapTupleHeaderGetNatts(header) != column_count ||
        (header->t_infomask & HEAP_HASNULL) != 0 || !VARATT_IS_4B_U(content) ||
        content_start + VARSIZE(content) != stored.size())
        return std::nullopt;
    return Chunk{load<Oid>(&stored[start]), load<int32>(&stored[start + sizeof(Oid)]),
                 stored.subspan(content_start + VARHDRSZ)};
}

bool holds_chunk(Page page, OffsetNumber offset, Oid value, int32 number, std::size_t size)
{
    if (!has_sound_header(page, 0) || offset < FirstOffsetNumber ||
        offset > PageGetMaxOffsetNumber(page) || !ItemIdIsNormal(PageGetItemId(page, offset)))
        return false;
    const std::optional<Chunk> chunk = parse_chunk(item_at(page, offset, 0));
    return chunk && chunk->value == value && chunk->number == number &&
           chunk->envelope.size() == Envelope::overhead + size;
}

std::span<Damage> all_of(const StringInfoData& held)
{
    return {reinterpret_cast<Damage*>(held.data), held.len / sizeof(Damage)};
}

} // namespace

ToastCheck::ToastCheck(Relation toast, Report& report, Opener& opener)
    : toast_(toast), report_(&report), opener_(&opener), pages_(toast)
{
    initStringInfo(&held_);
}

void ToastCheck::check_chunks()
{
    const std::size_t before = report_->damage_count();
    walk_pages(toast_, *this);
    CheckedTable chunks{toast_, report_->damage_count() == before && held_.len == 0,
                        pages_.empty_blocks()};

    Relation index = index_open(toast_get_valid_index(RelationGetRelid(toast_), AccessShareLock),
                                AccessShareLock);
    if (check_index(index, chunks, *report_))
        index_ = index;
    else
        index_close(index, AccessShareLock);
}

void ToastCheck::examine(Page copy, PageFindings& findings)
{
    constexpr Damage::Kind kind = Damage::Kind::toast_chunk;
    pages_.for_each_row(copy, kind, findings, [&](const HeapTupleData& tuple) {
        const OffsetNumber item = ItemPointerGetOffsetNumber(&tuple.t_self);
        std::array<std::uint8_t, BLCKSZ> plain;
        if (const std::optional<Chunk> chunk = parse_chunk(bytes_at(tuple.t_data, tuple.t_len));
            !chunk)
            findings.add(kind, item, "It does not have the format of a chunk.");
        else if (opener_->open(Envelope::chunk_context(chunk->value, chunk->number),
                               chunk->envelope, plain.data()) == Opener::Outcome::damaged)
            findings.add(kind, item, opener_->detail());
    });
}

void ToastCheck::take(const Damage& damage)
{
    if (damage.kind == Damage::Kind::page || all_of(held_).size() == max_held) {
        report_->add(toast_, damage);
        return;
    }
    Damage kept = damage;
    kept.detail = MemoryContextStrdup(memory_, damage.detail);
    appendBinaryStringInfo(&held_, reinterpret_cast<const char*>(&kept), sizeof kept);
}

Damage* ToastCheck::damage_at(ItemPointerData position) const
{
    const auto found = std::ranges::equal_range(
        all_of(held_),
        std::pair(ItemPointerGetBlockNumberNoCheck(&position), OffsetNumber{position.ip_posid}), {},
        [](const Damage& damage) { return std::pair(damage.block, damage.item); });
    return found.empty() ? nullptr : &found.front();
}

// It takes only positions from the index, since heap would trust the pages that they lead to.
const char* ToastCheck::follow(const varatt_external& pointer, ItemPointerData row)
{
    ScanKeyData key;
    ScanKeyInit(&key, 1, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(pointer.va_valueid));
    SysScanDesc scan = systable_beginscan_ordered(toast_, index_, GetActiveSnapshot(), 1, &key);
    const char* fault = nullptr;
    std::size_t rest = VARATT_EXTERNAL_GET_EXTSIZE(pointer);
    for (int32 number = 0; rest > 0 && fault == nullptr; ++number) {
        CHECK_FOR_INTERRUPTS();
        const std::size_t size = std::min(rest, sealed::chunk_content_size);
        rest -= size;
        const ItemPointerData* position = index_getnext_tid(scan->iscan, ForwardScanDirection);
        if (Damage* damage = position != nullptr ? damage_at(*position) : nullptr) {
            damage->row = row;
            continue;
        }
        bool is_there = false;
        if (position != nullptr)
            read_page(toast_, ItemPointerGetBlockNumberNoCheck(position), nullptr,
                      [&](Buffer buffer) {
                          is_there = holds_chunk(BufferGetPage(buffer), position->ip_posid,
                                                 pointer.va_valueid, number, size);
                      });
        if (!is_there)
            fault = psprintf("Chunk %d of TOAST value %u is missing.", number, pointer.va_valueid);
    }
    systable_endscan_ordered(scan);
    return fault;
}

const char* ToastCheck::fault_of(const varatt_external& pointer, ItemPointerData row)
{
    if (index_ == nullptr)
        return nullptr;
    const char* fault = nullptr;
    const ErrorData* error = catch_damage([&] { fault = follow(pointer, row); });
    return error != nullptr ? describe(*error) : fault;
}

void ToastCheck::finish()
{
    for (const Damage& damage : all_of(held_))
        report_->add(toast_, damage);
    if (index_ != nullptr)
        index_close(index_, AccessShareLock);
}

} // namespace tde::audit
