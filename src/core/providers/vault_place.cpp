#include "tdeoutput/core/providers/vault_place.hpp"

#include "tdeoutput/core/base/text.hpp"
#include "tdeoutput/core/io/files.hpp"

#include <openssl/evp.h>

namespace tde::vault {
namespace {

constexpr std::size_t max_token_file_size = std::size_t{64} << 10;

// A session sets these to move its database elsewhere.
constexpr TextSetting setting(const char* name, const char* description,
                              const char* value = "") noexcept
{
    return {name, description, value, /*is_for_sessions=*/true};
}

TextSetting vault_url = setting("tde_heap.vault_url", "Vault's address.");
TextSetting vault_mount =
    setting("tde_heap.vault_mount", "Where Vault's KV or Transit engine is mounted.", "secret");
TextSetting vault_namespace = setting("tde_heap.vault_namespace", "Vault's namespace, if any.");
TextSetting vault_token_file =
    setting("tde_heap.vault_token_file", "The file with the Vault token, unless an agent adds it.");
TextSetting ca_file = setting("tde_heap.vault_ca_file", "The authority for Vault's certificate.");
TextSetting cert_file = setting("tde_heap.vault_cert_file", "Our certificate for Vault, if any.");
TextSetting key_file =
    setting("tde_heap.vault_key_file", "Its private key, unless that is in the same file.");

std::string_view without_outer_slashes(std::string_view path)
{
    path.remove_prefix(std::min(path.size(), path.find_first_not_of('/')));
    return path.substr(0, path.find_last_not_of('/') + 1);
}

// In their stored order, with a NUL after each.
template <typename Self>
auto fields_of(Self& locator)
{
    auto& place = locator.place;
    return std::array{
        &place.url,           &place.mount,           &place.name_space,      &place.token_file,
        &place.tls.authority, &place.tls.certificate, &place.tls.private_key, &locator.token_digest,
        &locator.ciphertext};
}

// One server's token must not go to another, as it would if its file had been written over.
bool has_its_own_token(const Locator& recorded, const Place& configured)
{
    return recorded.place.token_file != configured.token_file ||
           recorded.token_digest == digest_of_token(configured.read_token());
}

} // namespace

constexpr std::array<TextSetting*, 7> settings{
    &vault_url, &vault_mount, &vault_namespace, &vault_token_file, &ca_file, &cert_file, &key_file};

const char* token_path() noexcept
{
    return vault_token_file.value;
}

const char* private_key_path() noexcept
{
    return *key_file.value != '\0' ? key_file.value : cert_file.value;
}

bool has_url_and_token() noexcept
{
    return !trimmed(vault_url.value).empty() && *token_path() != '\0';
}

Place Place::configured()
{
    std::string url = required(vault_url);
    url.erase(url.find_last_not_of('/') + 1);
    // Vault's own client takes unix:///path. Escaping keeps that path apart from the API's.
    if (const std::string scheme = "unix://"; url.starts_with(scheme))
        url = scheme + escape_for_url(url.substr(scheme.size()));
    if (!url.ends_with("/v1")) // as in the examples of Vault's API
        url += "/v1";
    return {url,
            std::string(without_outer_slashes(vault_mount.value)),
            vault_namespace.value,
            token_path(),
            {ca_file.value, cert_file.value, key_file.value}};
}

std::string Place::public_url() const
{
    const std::size_t slashes = url.find("//");
    const std::size_t start = slashes != std::string::npos ? slashes + 2 : 0;
    const std::size_t at = url.rfind('@', url.find('/', start));
    return at != std::string::npos && at >= start ? url.substr(0, start) + url.substr(at + 1) : url;
}

Secret Place::read_token() const
{
    if (token_file.empty())
        return Secret(0);
    try {
        const Secret content = read_file(token_file, max_token_file_size);
        const std::string_view token = trimmed(text_of(content.bytes()));
        if (token.find('\0') != std::string_view::npos)
            throw Error(Cause::not_configured, "Token file " + in_quotes(token_file) +
                                                   " is not UTF-8 text. It may be UTF-16.");
        if (token.empty())
            throw Error(Cause::not_configured, "The Vault token is empty.");
        return Secret(bytes_of(token));
    } catch (const Error& error) {
        throw Error(Cause::not_configured, error.what());
    }
}

std::optional<Locator> Locator::parse(std::string_view text)
{
    Locator locator;
    for (std::string* field : fields_of(locator)) {
        const std::size_t end = text.find('\0');
        if (end == std::string_view::npos)
            return std::nullopt;
        *field = text.substr(0, end);
        text.remove_prefix(end + 1);
    }
    return text.empty() ? std::optional(std::move(locator)) : std::nullopt;
}

std::string Locator::text() const
{
    Locator stored = *this;
    stored.place.url = place.public_url();
    std::string text;
    for (const std::string* field : fields_of(stored))
        text += *field + '\0';
    return text;
}

std::string digest_of_token(const Secret& token)
{
    std::array<std::uint8_t, EVP_MAX_MD_SIZE> digest{};
    if (EVP_Digest(token.bytes().data(), token.bytes().size(), digest.data(), nullptr, EVP_sha256(),
                   nullptr) != 1)
        throw Error(Cause::internal, "SHA-256 is not available.");
    return std::to_string(load<std::uint32_t>(digest.data()));
}

// The settings come before the recorded address: a standby or a restored copy has its own way to
// the same Vault. The recorded mount comes before theirs, which may be for another database.
std::vector<Place> places_to_try(const Place& configured, const std::optional<Locator>& recorded)
{
    if (!recorded)
        return {configured};
    const Place& then = recorded->place;
    const bool has_other_mount =
        then.mount != configured.mount || then.name_space != configured.name_space;
    std::vector<Place> places{configured};
    if (has_other_mount) {
        places.front().mount = then.mount;
        places.front().name_space = then.name_space;
        places.push_back(configured);
    }
    if (then.url != configured.public_url()
            ? has_its_own_token(*recorded, configured)
            : has_other_mount && then.token_file != configured.token_file)
        places.push_back(then);
    return places;
}

} // namespace tde::vault
