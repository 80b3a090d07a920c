// What the targets' plain models read with. Unlike a parser, a model checks no length beforehand.
#pragma once

#include "target.hpp"

#include <optional>

namespace tde::fuzz {

struct Refused {};

inline void refuse_unless(bool holds)
{
    if (!holds)
        throw Refused();
}

// Nothing if the model refuses its input.
template <typename Model>
auto verdict_of(const Model& model) -> std::optional<decltype(model())>
{
    try {
        return model();
    } catch (const Refused&) {
        return std::nullopt;
    }
}

class Cursor {
public:
    explicit Cursor(ConstBytes bytes) : bytes_(bytes) {}

    [[nodiscard]] std::size_t left() const { return bytes_.size() - used_; }
    Buffer take(std::uint64_t size)
    {
        refuse_unless(size <= left());
        used_ += size;
        return copy_of(bytes_.subspan(used_ - size, size));
    }
    Buffer rest() { return take(left()); }
    std::uint64_t number(std::size_t size)
    {
        const Buffer bytes = take(size);
        std::uint64_t value = 0;
        for (std::size_t i = size; i > 0; --i)
            value = value * 256 + bytes[i - 1];
        return value;
    }
    void align(std::size_t alignment)
    {
        while (used_ % alignment != 0)
            take(1);
    }

private:
    ConstBytes bytes_;
    std::size_t used_ = 0;
};

} // namespace tde::fuzz
