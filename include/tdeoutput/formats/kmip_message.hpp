// The three KMIP 1.0 operations that we use, in TTLV encoding.
#pragma once

#include "tdeoutput/crypto/secret.hpp"

#include <string>
#include <vector>

namespace tde::kmip {

inline constexpr std::size_t header_size = 8;

// The size of the whole reply that starts with `header`.
std::size_t reply_size(ConstBytes header);

Secret locate_request(std::string_view name);
Secret get_request(std::string_view identifier);
Secret register_request(std::string_view name, const Secret& key);

// Each throws if the reply is malformed or reports a failure.
std::vector<std::string> parse_locate_reply(ConstBytes reply);
Secret parse_get_reply(ConstBytes reply);
void parse_register_reply(ConstBytes reply);

} // namespace tde::kmip
