// Keys that could not be had a moment ago. A slot that drops their rows must not search for the key
// again, or wait for a silent service, at each of them.
#pragma once

#include "tdeoutput/core/failure.hpp"

#include <chrono>
#include <unordered_map>

namespace tde {

class RecentFailures {
public:
    // True if that key has failed recently, with the reason in `failure`.
    bool recall(std::uint64_t key, Failure& failure) const noexcept
    {
        if (entries_.empty()) [[likely]]
            return false;
        const auto found = entries_.find(key);
        if (found == entries_.end() || Clock::now() >= found->second.expiry)
            return false;
        failure = found->second.failure;
        return true;
    }

    // Without memory for it, the key is only searched for again.
    void note(std::uint64_t key, const Failure& failure) noexcept
    {
        if (entries_.size() >= max_entries)
            clear();
        Failure ignored;
        attempt(ignored,
                [&] { entries_.insert_or_assign(key, Entry{Clock::now() + lifetime, failure}); });
    }

    void clear() noexcept { entries_.clear(); }

private:
    using Clock = std::chrono::steady_clock;
    static constexpr std::chrono::seconds lifetime{30};
    static constexpr std::size_t max_entries = 1024;

    struct Entry {
        Clock::time_point expiry;
        Failure failure;
    };

    std::unordered_map<std::uint64_t, Entry> entries_;
};

} // namespace tde
