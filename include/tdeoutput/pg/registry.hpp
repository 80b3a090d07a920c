#pragma once

#include "tdeoutput/pg/server.hpp"

namespace tde::pg {

// A short list that is filled while the library is loaded. Adding an entry again does nothing,
// since a load that has failed may be tried again.
template <typename Entry>
class Registry {
public:
    void add(Entry entry)
    {
        if (std::ranges::count(entries(), entry) > 0)
            return;
        if (count_ == entries_.size())
            elog(ERROR, "a list of tdeoutput's parts is full");
        entries_[count_++] = entry;
    }

    [[nodiscard]] std::span<const Entry> entries() const noexcept
    {
        return {entries_.data(), count_};
    }

private:
    std::array<Entry, 16> entries_{};
    std::size_t count_ = 0;
};

} // namespace tde::pg
