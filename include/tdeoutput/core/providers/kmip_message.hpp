// The KMIP 1.0 operations that we use, in TTLV encoding.
#pragma once

#include "tdeoutput/core/base/failure.hpp"
#include "tdeoutput/core/crypto/secret.hpp"

#include <string>
#include <vector>

namespace tde::kmip {

inline constexpr std::size_t header_size = 8;

// Servers may keep the attributes of a destroyed key.
enum class State : std::uint8_t { pre_active, active, deactivated, compromised, destroyed };

struct Attributes {
    State state;
    std::uint64_t maker = 0; // the cluster whose mark is among its object groups
};

// Those result reasons that we tell apart. A server may send any other number.
enum class Reason : std::uint32_t { // NOLINT(performance-enum-size)
    item_not_found = 1,
    not_authenticated = 3,
    invalid_field = 7,
    feature_not_supported = 8,
    permission_denied = 12,
    not_a_plain_key = 0x80000000, // ours, for an object that Get returns in another form
};

// A whole reply that says no.
class Refusal : public Error {
public:
    Refusal(Reason reason, const std::string& detail);
    [[nodiscard]] Reason reason() const noexcept { return reason_; }

private:
    Reason reason_;
};

// The size of the whole reply that starts with `header`.
std::size_t reply_size(ConstBytes header);

Secret locate_request(std::string_view name);
Secret get_request(std::string_view identifier);
Secret register_request(std::string_view name, const Secret& key, std::string_view object_group);
Secret attributes_request(std::string_view identifier);
Secret activate_request(std::string_view identifier);
Secret revoke_request(std::string_view identifier);
Secret destroy_request(std::string_view identifier);

// Each throws if the reply is malformed or reports a failure.
std::vector<std::string> parse_locate_reply(ConstBytes reply);
Secret parse_get_reply(ConstBytes reply);
Attributes parse_attributes_reply(ConstBytes reply);
// Of Register, Activate, Revoke or Destroy. Returns the identifier.
std::string parse_acknowledgement(ConstBytes reply);

} // namespace tde::kmip
