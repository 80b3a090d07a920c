// Where a key lies in Vault, and how to get there. Key records note it, so that databases can move
// to another mount or server one at a time.
#pragma once

#include "tdeoutput/core/io/network.hpp"
#include "tdeoutput/core/providers/key_provider.hpp"

namespace tde::vault {

// Shared by the providers "vault" and "transit".
extern const std::array<TextSetting*, 7> settings;
const char* token_path() noexcept;
const char* private_key_path() noexcept;
bool has_url_and_token() noexcept;

struct Place {
    // As the settings have it now.
    static Place configured();

    // Without a user and password, which no record and no comparison may have.
    [[nodiscard]] std::string public_url() const;
    // Read for each call, so that an agent may replace it. Empty if there is no token file.
    [[nodiscard]] Secret read_token() const;

    std::string url;   // ends with /v1
    std::string mount; // without slashes at its ends
    std::string name_space;
    std::string token_file;
    TlsFiles tls;
};

struct Locator {
    // Nothing if the text is none, as in records of release 1.0.
    static std::optional<Locator> parse(std::string_view text);
    [[nodiscard]] std::string text() const;

    Place place;
    std::string token_digest;
    std::string ciphertext; // of Transit
};

// Enough to tell whether a file still has the same token.
std::string digest_of_token(const Secret& token);

// Where to look for a key that was recorded so, in this order.
std::vector<Place> places_to_try(const Place& configured, const std::optional<Locator>& recorded);

} // namespace tde::vault
