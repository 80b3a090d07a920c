// Principal keys from key services, kept where all processes of the server see them. So a new
// connection costs no call, and an outage stops nothing that has had its key.
#pragma once

#include "tdeoutput/core/crypto/secret.hpp"
#include "tdeoutput/core/io/call_limits.hpp"

#include <array>
#include <atomic>
#include <optional>

namespace tde {

// Holds no pointers, and all zeros is its empty state. `source` says where a key came from.
class SharedKeys {
public:
    static constexpr std::size_t max_key_size = 32;

    std::optional<Secret> find(std::string_view source);
    void put(std::string_view source, const Secret& key); // pushes out the oldest if need be
    void forget(std::string_view source) noexcept;

private:
    using Digest = std::array<std::uint8_t, 32>;
    struct Entry {
        Digest source;
        std::array<std::uint8_t, max_key_size> key;
        std::uint8_t size; // 0 if the entry is free
    };

    template <typename Use>
    void with_entry(std::string_view source, const Use& use) noexcept;

    std::atomic_flag is_locked_;
    std::size_t next_;
    std::array<Entry, 256> entries_;
};

struct ServiceAccess {
    CallLimits limits;
    SharedKeys* shared; // null to always ask the service
};

} // namespace tde
