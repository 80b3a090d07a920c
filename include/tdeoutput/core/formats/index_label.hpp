// What a sealed index's file says about itself. See docs/formats.md.
#pragma once

#include "tdeoutput/core/formats/envelope.hpp"

#include <algorithm>

namespace tde {

// How far a re-keying has come in an index.
struct ResealingProgress {
    // A page that is done, like all to its left. It is still that page if it has that high key.
    struct Landmark {
        std::uint64_t high_key_hash;
        std::uint32_t block; // 0 if there is none
        std::uint32_t unused;
    };

    static constexpr std::uint32_t past_root = UINT32_MAX;

    KeyId key;
    std::uint32_t level;
    std::uint32_t next_block;          // past the root, the file is searched for deleted pages
    std::array<Landmark, 8> landmarks; // the latest first
};

class IndexLabel {
public:
    static constexpr std::string_view magic = "tde_heap index\n";
    static constexpr std::size_t max_keys = 400;

    // With a new salt and no key.
    static IndexLabel make();

    // Nothing if it is damaged or of a later format.
    static std::optional<IndexLabel> parse(ConstBytes bytes) noexcept;

    [[nodiscard]] ConstBytes bytes() const noexcept;
    [[nodiscard]] ConstBytes salt() const noexcept { return salt_; }

    // Every key of the table that the index may hold a value under.
    [[nodiscard]] std::span<const KeyId> keys() const noexcept
    {
        return {keys_.data(), key_count_};
    }
    [[nodiscard]] bool has(KeyId key) const noexcept { return std::ranges::count(keys(), key) > 0; }

    // False if there is no room.
    [[nodiscard]] bool add(KeyId key) noexcept;
    void keep_only(KeyId key) noexcept;

    [[nodiscard]] ResealingProgress& progress() noexcept { return progress_; }

private:
    static constexpr std::uint8_t current_format = 1;

    std::array<char, magic.size()> magic_;
    std::uint8_t format_;
    std::array<std::uint8_t, 16> salt_;
    ResealingProgress progress_;
    std::uint64_t key_count_;
    std::array<KeyId, max_keys> keys_;
};

} // namespace tde
