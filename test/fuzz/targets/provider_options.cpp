// The options of pg_tde's providers, and the addresses that are made of them. No call is made.

#include "../target.hpp"
#include "tdeoutput/pg_tde/core/options.hpp"

namespace tde::fuzz {

std::vector<Seed> seeds()
{
    const auto seed = [](std::string_view options) {
        return Seed().piece(bytes_of("hvs.token\r\n")).rest(bytes_of(options));
    };
    return {seed(R"({"url": "https://u:p@[::1]:8200/", "mountPath": "/a/b c/", "token": "hvs.t"})"),
            seed(R"({"url": "http://127.0.0.1", "mountPath": 5696, "caPath": null,
                     "token": {"type": "file", "path": "t\u00e9"}})"),
            seed(R"({"caPath": {"type": "remote", "url": "https://127.0.0.1/ca"}})")};
}

void examine(Input& input)
{
    constexpr std::size_t field_size = 1024; // in pg_tde's record
    const Buffer elsewhere = input.piece();
    const Buffer options = input.rest();
    const pg_tde::Provider provider{1, pg_tde::Provider::vault, std::string(text_of(elsewhere)),
                                    std::string(c_string_in(options).substr(0, field_size))};
    const auto option = [&](const char* name, bool is_optional = false) {
        const pg_tde::Option parsed = pg_tde::parse_option(
            provider, name, is_optional ? pg_tde::Presence::optional : pg_tde::Presence::required);
        return parsed.kind == pg_tde::Option::value
                   ? parsed.text
                   : std::string(pg_tde::option_value_in(elsewhere));
    };
    accepts([&] {
        const std::string authority = option("caPath", true);
        const HttpRequest request = pg_tde::vault_request(
            {option("url"), option("mountPath"), option("token", true), authority}, provider.name);
        require_proper(Error(Cause::key_missing, host_of(request.url)));
        pg_tde::kmip_address(option("url"), "5696");
    });
}

} // namespace tde::fuzz
