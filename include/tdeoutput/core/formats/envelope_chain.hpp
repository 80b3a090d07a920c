// A message of any length, as envelopes that follow one another. Each authenticates the message's
// label and size and the tag before it, so none can be left out or taken from another message.
#pragma once

#include "tdeoutput/core/formats/envelope.hpp"

namespace tde::envelope_chain {

inline constexpr std::size_t piece_size = 16384;

// Authenticated but not stored.
using Label = std::array<std::uint8_t, 5>;

constexpr std::size_t sealed_size(std::size_t plain) noexcept
{
    return plain + (plain + piece_size - 1) / piece_size * Envelope::overhead;
}

// Nothing if no chain has that size. A message is never empty.
std::optional<std::size_t> plain_size(std::size_t sealed) noexcept;

// `out` has room for sealed_size() bytes.
void seal(Gcm& cipher, KeyId key, const Label& label, ConstBytes plain, std::uint8_t* out);

// `out` has room for plain_size() bytes.
[[nodiscard]] bool open(Gcm& cipher, const Label& label, ConstBytes sealed, std::uint8_t* out);

} // namespace tde::envelope_chain
