// The rows in a pack (decode/capture/row_packs.hpp), which may come back from a spill file. The
// server gives those no checksum.
#pragma once

#include "tdeoutput/core/base/flaw.hpp"
#include "tdeoutput/core/formats/row.hpp"

#include <array>

namespace tde {

// Its old and its new tuple follow it, each one aligned.
struct PackedRow {
    static constexpr std::size_t alignment = 8;
    static constexpr std::size_t min_tuple_size = RowImage::omitted_size + RowImage::fixed_size;

    enum Action : std::uint8_t { insert, update, deletion };
    using File = std::array<std::uint32_t, 3>;

    // From the start of this header.
    static constexpr std::size_t old_tuple_at() noexcept { return sizeof(PackedRow); }
    [[nodiscard]] std::size_t new_tuple_at() const noexcept
    {
        return old_tuple_at() + align_up(old_size, alignment);
    }
    [[nodiscard]] std::size_t size() const noexcept
    {
        return new_tuple_at() + align_up(new_size, alignment);
    }

    // Reads the first row of `rest`.
    [[nodiscard]] Flaw read(ConstBytes rest) noexcept
    {
        if (rest.size() < sizeof *this) [[unlikely]]
            return "It ends within the header of a row.";
        *this = load<PackedRow>(rest.data());
        if (size() > rest.size()) [[unlikely]]
            return "It ends within a row.";
        return has_proper_tuples() ? nullptr : "A row's tuples do not fit its kind of change.";
    }

    std::uint64_t lsn;
    File file;
    std::uint32_t xid;
    std::uint16_t old_size; // 0 if there is no such tuple
    std::uint16_t new_size;
    std::uint16_t origin;
    Action action;
    std::uint8_t ends_batch;

private:
    [[nodiscard]] bool has_proper_tuples() const noexcept
    {
        if (action == insert)
            return old_size == 0 && new_size >= min_tuple_size;
        if (action == update)
            return (old_size == 0 || old_size >= min_tuple_size) && new_size >= min_tuple_size;
        return action == deletion && old_size >= min_tuple_size && new_size == 0;
    }
};

static_assert(sizeof(PackedRow) % PackedRow::alignment == 0);
static_assert(std::has_unique_object_representations_v<PackedRow>,
              "no stray padding may reach a spill file");

} // namespace tde
