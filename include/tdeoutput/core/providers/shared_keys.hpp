// Principal keys from key services, kept where all processes of the server see them. So a new
// connection costs no call, and an outage stops nothing that has had its key.
#pragma once

#include "tdeoutput/core/crypto/secret.hpp"
#include "tdeoutput/core/io/call_limits.hpp"

#include <array>
#include <optional>
#include <vector>

namespace tde {

// Where a key is filed. Namesakes share a label, and never replace each other: the key that is
// pushed out might be the last copy of one that its service has lost.
struct KeyLabel {
    std::string source; // it may hold a token, so only its digest is kept
    std::uint64_t variant = 0;
};

// Whether new keys may be wrapped under a principal key, as its service said last.
struct Standing {
    bool is_withdrawn = false;
    Deadline::Clock::time_point good_until = Deadline::Clock::time_point::max();
};

struct SharedKey {
    Secret key;
    Standing standing;
};

// A view of shared memory, whose empty state is all zeros.
class SharedKeys {
    using Digest = std::array<std::uint8_t, 32>;
    struct Entry;
    struct Header;

public:
    static constexpr std::size_t max_key_size = 32;

    static std::size_t size_for(std::size_t keys) noexcept;
    explicit SharedKeys(Bytes memory) noexcept;

    std::vector<SharedKey> find(const KeyLabel& label);
    // Pushes out the oldest if no place is free.
    void put(const KeyLabel& label, const Secret& key, Standing standing = {});
    void update(const KeyLabel& label, const Secret& key, Standing standing); // if it is there
    void forget(std::string_view source) noexcept;                    // every variant and namesake
    void forget(std::string_view source, const Secret* key) noexcept; // null: only calls under way

    // The right to ask the service for a key, which one process has at a time.
    class Turn {
    public:
        Turn(SharedKeys& keys, const KeyLabel& label);
        Turn(const Turn&) = delete;
        Turn& operator=(const Turn&) = delete;
        Turn(Turn&&) = delete;
        Turn& operator=(Turn&&) = delete;
        ~Turn();

        // False while another process has it.
        bool try_take();
        // Unless the source was forgotten meanwhile: the answer may be older than a revocation.
        void put(const Secret& key, Standing standing);

    private:
        SharedKeys& keys_;
        Digest source_;
        std::uint64_t variant_;
        std::optional<std::size_t> call_;
    };

private:
    class Lock;
    static Digest digest_of(std::string_view source) noexcept;
    [[nodiscard]] std::span<Entry> used() const noexcept;
    void put_locked(const Digest& source, std::uint64_t variant, const Secret& key,
                    Standing standing) noexcept;
    template <typename Test>
    void forget_if(std::string_view source, const Test& is_doomed) noexcept;

    Header* header_;
    std::span<Entry> entries_;
};

struct ServiceAccess {
    CallLimits limits;
    SharedKeys* shared;        // null to always ask the service
    std::uint64_t cluster = 0; // the system identifier, with which we mark the keys that we make
};

} // namespace tde
