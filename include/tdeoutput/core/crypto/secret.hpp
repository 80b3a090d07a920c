// Memory for keys: never copied implicitly, and wiped when it goes.
#pragma once

#include "tdeoutput/core/base/bytes.hpp"

#include <memory>

namespace tde {

void wipe(Bytes bytes) noexcept;
void fill_random(Bytes bytes);

// A buffer whose capacity is fixed at birth, so that no reallocation strands a copy.
class Secret {
public:
    explicit Secret(std::size_t size);
    explicit Secret(ConstBytes content);
    static Secret random(std::size_t size);

    Secret(Secret&&) noexcept = default;
    Secret& operator=(Secret&&) noexcept = default;
    Secret(const Secret&) = delete;
    Secret& operator=(const Secret&) = delete;
    ~Secret() = default;

    [[nodiscard]] Bytes bytes() noexcept { return {data_.get(), size_}; }
    [[nodiscard]] ConstBytes bytes() const noexcept { return {data_.get(), size_}; }
    void shrink_to(std::size_t size) noexcept { size_ = size; }
    bool operator==(const Secret& other) const noexcept;

private:
    struct Release {
        std::size_t capacity;
        void operator()(std::uint8_t* data) const noexcept;
    };
    std::unique_ptr<std::uint8_t, Release> data_;
    std::size_t size_;
};

} // namespace tde
