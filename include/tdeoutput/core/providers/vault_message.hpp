// The bodies of Vault's calls. Each parser throws the cause of a status that it does not expect.
// A reply's own words are never repeated, since they could hold anything.
#pragma once

#include "tdeoutput/core/base/failure.hpp"
#include "tdeoutput/core/crypto/secret.hpp"

#include <chrono>
#include <optional>

namespace tde::vault {

// Vault has answered, and the mount has no engine of the right kind.
class NoEngine : public Error {
public:
    explicit NoEngine(const std::string& detail) : Error(Cause::not_configured, detail) {}
};

// A rate limit, a standby that lags, or an election.
bool asks_for_patience(long status, ConstBytes body);

// KV version 2. A key is the base64 string "key" of its secret.

struct Version {
    enum class State : std::uint8_t { absent, live, deleted, destroyed };

    State state = State::absent;
    std::optional<Secret> key{}; // if it is live and has one
    std::uint64_t number = 0;
    std::uint64_t maker = 0;
    bool will_expire = false;
    bool is_unversioned = false; // the engine is KV version 1
};

Version parse_version(long status, ConstBytes body);
// Nothing if there is no such secret. Throws if it is something else, or could be undeleted.
std::optional<Secret> parse_read_reply(long status, ConstBytes body);

// Succeeds only if the secret never had a version.
Secret create_request(const Secret& key, std::uint64_t cluster);
// False if the secret exists.
bool parse_create_reply(long status, ConstBytes body);
void parse_destroy_reply(long status, ConstBytes body);
// False also if the token may not read the engine's configuration.
bool says_versions_expire(long status, ConstBytes body);

// Any engine.

struct Mount {
    enum class Engine : std::uint8_t { kv_1, kv_2, transit, other };

    Engine engine;
    std::string path; // without slashes at its ends
};

// Nothing if Vault does not tell.
std::optional<Mount> parse_mount_reply(long status, ConstBytes body);

// Transit.

Secret encrypt_request(const Secret& key);
std::string parse_encrypt_reply(long status, ConstBytes body);
Secret decrypt_request(std::string_view ciphertext);
Secret parse_decrypt_reply(long status, ConstBytes body);
// For the reply to decrypting what is no ciphertext. Throws unless it shows that the key exists.
void parse_probe_reply(long status, ConstBytes body);

// Tokens.

// The time that the token now has. Nothing if it is not of a kind that can be renewed.
std::optional<std::chrono::seconds> parse_renewal_reply(long status, ConstBytes body);
// The time that the token has left. Nothing if it never expires.
std::optional<std::chrono::seconds> parse_token_reply(long status, ConstBytes body);

} // namespace tde::vault
