// The bodies of Vault's KV version 2 calls. A key is the base64 string "key" of its secret.
#pragma once

#include "tdeoutput/core/crypto/secret.hpp"

#include <optional>

namespace tde::vault {

// Nothing if there is no such secret. Throws the cause of any other status. A reply's own words
// are never repeated, since they could hold anything.
std::optional<Secret> parse_read_reply(long status, ConstBytes body);

// Succeeds only if the secret never had a version.
Secret create_request(const Secret& key);

// False if the secret exists.
bool parse_create_reply(long status, ConstBytes body);

// For the reply to a read: true also if the key was deleted in a way that Vault can undo. Throws if
// the secret is something other than a key.
bool shows_any_version(long status, ConstBytes body);

void parse_destroy_reply(long status, ConstBytes body);

} // namespace tde::vault
