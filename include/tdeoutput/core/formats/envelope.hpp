// tde_heap's unit of ciphertext, for rows, TOAST chunks and keys alike. See docs/formats.md.
#pragma once

#include "tdeoutput/core/crypto/gcm.hpp"

#include <optional>

namespace tde {

using KeyId = std::uint64_t;

// Format byte, key id, nonce, ciphertext, tag.
class Envelope {
public:
    static constexpr std::uint8_t format = 0xE1;
    static constexpr std::size_t header_size = 1 + sizeof(KeyId) + sizeof(Gcm::Nonce);
    static constexpr std::size_t overhead = header_size + Gcm::tag_size;

    // Authenticated but not stored. A row has none, so no chunk can pass for a row.
    using ChunkContext = std::array<std::uint8_t, 8>;
    static ChunkContext chunk_context(std::uint32_t value_id, std::uint32_t number) noexcept
    {
        ChunkContext context;
        store(context.data(), value_id);
        store(&context[sizeof value_id], number);
        return context;
    }

    static std::optional<Envelope> parse(ConstBytes bytes) noexcept
    {
        if (bytes.size() < overhead || bytes[0] != format)
            return std::nullopt;
        return Envelope(bytes);
    }

    // `out` has room for the plaintext and the overhead.
    static void seal(Gcm& cipher, KeyId key_id, ConstBytes context, ConstBytes plain,
                     std::uint8_t* out);

    [[nodiscard]] KeyId key_id() const noexcept { return load<KeyId>(&bytes_[1]); }
    [[nodiscard]] std::size_t plain_size() const noexcept { return bytes_.size() - overhead; }

    [[nodiscard]] bool open(Gcm& cipher, ConstBytes context, std::uint8_t* out) const
    {
        return cipher.open(load<Gcm::Nonce>(&bytes_[1 + sizeof(KeyId)]), context,
                           bytes_.subspan(header_size), out);
    }

    [[nodiscard]] bool is_authentic(Gcm& cipher, ConstBytes context) const
    {
        return cipher.authenticate(load<Gcm::Nonce>(&bytes_[1 + sizeof(KeyId)]), context,
                                   bytes_.subspan(header_size));
    }

private:
    explicit Envelope(ConstBytes bytes) noexcept : bytes_(bytes) {}

    ConstBytes bytes_;
};

} // namespace tde
