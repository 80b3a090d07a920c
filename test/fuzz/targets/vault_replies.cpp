// Vault's replies, with any status.

#include "../target.hpp"
#include "tdeoutput/core/providers/vault_message.hpp"

#include <nlohmann/json.hpp>

namespace tde::fuzz {

std::vector<Seed> seeds()
{
    const auto seed = [](std::uint16_t status, std::string_view body) {
        return Seed().number(status).rest(bytes_of(body));
    };
    return {
        seed(200, R"({"data":{"data":{"key":"Zm9vYg=="},"metadata":{"version":1}},"x":null})"),
        seed(404, R"({"data":{"data":null,"metadata":{"destroyed":true}}})"),
        seed(200, R"({"data":{"data":{"made_by":"tde_heap_4"},"metadata":{"deletion_time":"x"}}})"),
        seed(200, R"({"data":{"ciphertext":"vault:v1:Zm9v","plaintext":"Zm9vYg=="}})"),
        seed(200, R"({"data":{"type":"kv","path":"a/","options":{"version":"2"}}})"),
        seed(200, R"({"data":{"delete_version_after":"0s"},"auth":{"lease_duration":20}})"),
        seed(200, R"({"data":{"ttl":9223372036854775807}})"),
        seed(400, R"({"errors":["invalid ciphertext"]})"),
        seed(404, R"({"errors":[]})"),
        seed(503, R"({"errors":["Vault is sealed"]})"),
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
    });
    accepts([&] {
        const vault::Version version = vault::parse_version(status, body);
        require((version.state == vault::Version::State::live) == (status == 200),
                "only a success is a live version");
    });
    if (std::string wrapped; accepts([&] { wrapped = vault::parse_encrypt_reply(status, body); })) {
        const Secret request = vault::decrypt_request(wrapped);
        require(nlohmann::json::parse(text_of(request.bytes()), nullptr, false) ==
                    nlohmann::json{{"ciphertext", wrapped}},
                "a wrapped key that we take goes back to Vault as it came");
    }
    accepts([&] {
        vault::parse_decrypt_reply(status, body);
        require(status == 200, "no other status unwraps");
    });
    require(!accepts([&] { vault::parse_probe_reply(status, body); }) || status == 400,
            "only a refusal of the ciphertext shows that a Transit key exists");
    accepts([&] { vault::parse_mount_reply(status, body); });
    accepts([&] { vault::says_versions_expire(status, body); });
    for (const auto parse : {vault::parse_renewal_reply, vault::parse_token_reply})
        accepts([&] {
            const auto left = parse(status, body);
            require(!left ||
                        (status == 200 && left->count() > 0 && *left < std::chrono::years(100)),
                    "a token has time left, and not so much that a clock would overflow");
        });
    accepts([&] { vault::parse_create_reply(status, body); });
    accepts([&] { vault::parse_destroy_reply(status, body); });
}

} // namespace tde::fuzz
