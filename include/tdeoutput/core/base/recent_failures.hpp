// Keys that could not be had a moment ago. A slot that drops their rows must not search for the key
// again, or wait for a silent service, at each of them.
#pragma once

#include "tdeoutput/core/base/failure.hpp"

#include <chrono>
#include <unordered_map>

namespace tde {

class RecentFailures {
public:
    using Clock = std::chrono::steady_clock;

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

    // It holds for a second, and so long that searches take a small part of the time. Without
    // memory for it, the key is only searched for again.
    void note(std::uint64_t key, const Failure& failure, Clock::time_point search_start) noexcept
    {
        const Clock::time_point now = Clock::now();
        const Clock::time_point expiry = now + std::chrono::seconds(1) + 4 * (now - search_start);
        if (entries_.size() >= max_entries)
            clear();
        Failure ignored;
        attempt(ignored, [&] { entries_.insert_or_assign(key, Entry{expiry, failure}); });
    }

    void clear() noexcept { entries_.clear(); }

private:
    static constexpr std::size_t max_entries = 1024;

    struct Entry {
        Clock::time_point expiry;
        Failure failure;
    };

    std::unordered_map<std::uint64_t, Entry> entries_;
};

} // namespace tde
