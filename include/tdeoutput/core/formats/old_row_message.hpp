// The logical messages that complete tde_heap's old rows. See docs/formats.md.
#pragma once

#include "tdeoutput/core/base/flaw.hpp"

#include <optional>

namespace tde {

struct OldChunk {
    static constexpr std::string_view prefix = "tde_heap.1";

    struct Header {
        std::uint32_t database;
        std::uint32_t value_id; // 0: no row will use the chunks so far
        std::int32_t number;
    };

    Header header;
    ConstBytes sealed;
};

struct OldKeyColumns {
    static constexpr std::string_view prefix = "tde_heap.k";
    using Number = std::int16_t;

    [[nodiscard]] std::size_t count() const noexcept { return numbers.size() / sizeof(Number); }
    [[nodiscard]] Number operator[](std::size_t index) const noexcept
    {
        return load<Number>(&numbers[index * sizeof(Number)]);
    }

    std::uint32_t database;
    ConstBytes numbers; // ascending, from 1
};

// Any other logical message has neither part.
struct OldRowMessage {
    [[nodiscard]] Flaw read(ConstBytes record, std::size_t max_key_columns) noexcept;

    std::optional<OldChunk> chunk;
    std::optional<OldKeyColumns> key_columns;
};

} // namespace tde
