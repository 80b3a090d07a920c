// The JSON options of pg_tde's key providers.
#pragma once

#include "tdeoutput/core/io/network.hpp"
#include "tdeoutput/pg_tde/core/key_files.hpp"

namespace tde::pg_tde {

enum class Presence : std::uint8_t { required, optional };

struct Option {
    enum Kind : std::uint8_t { value, file, url };

    Kind kind; // of `text`: the value itself, or the place that has it
    std::string text;
};

// An optional one that is absent has the empty value.
Option parse_option(const Provider& provider, const char* name, Presence presence);

// The value in the content of an option's file or URL.
std::string_view option_value_in(ConstBytes content);

struct VaultOptions {
    std::string url;
    std::string mount;
    std::string token;
    std::string authority;
};

// The very request that pg_tde makes, whose settings nobody can edit. So also one without TLS.
HttpRequest vault_request(const VaultOptions& options, std::string_view name);

// The host and the port's number. OpenSSL lets pg_tde take a port after the host, or by its name.
std::pair<std::string, std::string> kmip_address(std::string host, std::string port);

} // namespace tde::pg_tde
