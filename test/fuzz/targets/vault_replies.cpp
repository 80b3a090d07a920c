// Vault's replies, with any status.

#include "../target.hpp"
#include "tdeoutput/core/providers/vault_message.hpp"

namespace tde::fuzz {

std::vector<Seed> seeds()
{
    const auto seed = [](std::uint16_t status, std::string_view body) {
        return Seed().number(status).rest(bytes_of(body));
    };
    return {seed(200, R"({"data":{"data":{"key":"Zm9vYg=="},"metadata":{"version":1}},"x":null})"),
            seed(404, R"({"data":{"data":null,"metadata":{"destroyed":true}}})"),
            seed(404, R"({"errors":[]})"), seed(503, R"({"errors":["Vault is sealed"]})"),
            seed(400, R"({"errors":["check-and-set parameter did not match"]})")};
}

void examine(Input& input)
{
    const long status = input.number();
    const Buffer body = input.rest();
    accepts([&] {
        const std::optional<Secret> key = vault::parse_read_reply(status, body);
        require(status == (key ? 200 : 404), "no other status gives a key or denies one");
        require(!key || !key->bytes().empty(), "a key has bytes");
        require(vault::shows_any_version(status, body) || !key, "a key can be destroyed");
    });
    accepts([&] { vault::parse_create_reply(status, body); });
    accepts([&] { vault::parse_destroy_reply(status, body); });
}

} // namespace tde::fuzz
