// The KMIP 1.0 operations that we use, in TTLV encoding.
#pragma once

#include "tdeoutput/core/crypto/secret.hpp"

#include <string>
#include <vector>

namespace tde::kmip {

inline constexpr std::size_t header_size = 8;
inline constexpr std::uint32_t max_namesakes = 16; // in one reply to Locate

// As far as it matters for destroying a key. Servers may keep the attributes of a destroyed one.
enum class State : std::uint8_t { inactive, active, destroyed };

// The size of the whole reply that starts with `header`.
std::size_t reply_size(ConstBytes header);

Secret locate_request(std::string_view name);
Secret get_request(std::string_view identifier);
Secret register_request(std::string_view name, const Secret& key);
Secret state_request(std::string_view identifier);
Secret revoke_request(std::string_view identifier);
Secret destroy_request(std::string_view identifier);

// Each throws if the reply is malformed or reports a failure.
std::vector<std::string> parse_locate_reply(ConstBytes reply);
Secret parse_get_reply(ConstBytes reply);
State parse_state_reply(ConstBytes reply);
void parse_acknowledgement(ConstBytes reply); // of Register, Revoke or Destroy

} // namespace tde::kmip
