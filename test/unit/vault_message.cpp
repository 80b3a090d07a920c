#include "tdeoutput/core/providers/vault_message.hpp"

#include "support.hpp"

#include <nlohmann/json.hpp>

using namespace tde;
using namespace tde::test;

namespace {

std::string reply_with(const std::string& key)
{
    return R"({"data":{"data":{"key":)" + key + R"(},"metadata":{"version":1}},"warnings":null})";
}

std::optional<Secret> read(long status, const std::string& body)
{
    return vault::parse_read_reply(status, bytes_of(body));
}

std::optional<Cause> cause_of_reading(long status, const std::string& body)
{
    return cause_of([&] { read(status, body); });
}

} // namespace

TEST_CASE("a key from Vault is base64, with any padding")
{
    const auto [encoded, key] = GENERATE(table<std::string, std::string>(
        {{"Zm9vYg==", "foob"}, {"Zm9vYmE=", "fooba"}, {"Zm9vYmFy", "foobar"}}));
    CHECK(read(200, reply_with('"' + encoded + '"')) == Secret(bytes_of(key)));
}

TEST_CASE("a request to create a key forbids overwriting, and reads back as that key")
{
    const Secret key(Random().bytes(GENERATE(1, 16, 32, 33, 64)));
    const auto request = nlohmann::json::parse(text_of(vault::create_request(key, 42).bytes()));
    CHECK(request.at("options").at("cas") == 0);
    CHECK(read(200, reply_with(request.at("data").at("key").dump())) == key);
    const nlohmann::json stored{{"data", {{"data", request.at("data")}}}};
    CHECK(vault::parse_version(200, bytes_of(stored.dump())).maker == 42);
}

TEST_CASE("only Vault's own answer means that a key is absent")
{
    CHECK(!read(404, R"({"errors":[]})"));
    CHECK(!read(404, R"({"data":{"data":null,"metadata":{"destroyed":true}},"warnings":null})"));
    const std::string other = GENERATE("", "<html>", "[]", "{}", R"({"message":"no route"})",
                                       R"({"errors":["no handler for route"]})",
                                       R"({"data":null,"warnings":["Invalid path"]})");
    CHECK(cause_of_reading(404, other) == Cause::not_configured);
}

TEST_CASE("Vault's statuses have their causes, whose text never repeats the reply")
{
    const auto [status, cause] = GENERATE(table<long, Cause>({{301, Cause::service_malformed},
                                                              {400, Cause::service_malformed},
                                                              {401, Cause::service_refused},
                                                              {403, Cause::service_refused},
                                                              {412, Cause::service_unavailable},
                                                              {429, Cause::service_unavailable},
                                                              {503, Cause::service_unavailable}}));
    const std::string body = R"({"errors":["hvs.token"]})";
    CHECK(cause_of_reading(status, body) == cause);
    CHECK(cause_of([&] { vault::parse_create_reply(status, bytes_of(body)); }) == cause);
    CHECK_THROWS_WITH(read(status, body), !Catch::Contains("hvs"));
}

TEST_CASE("Vault says whether it made a key")
{
    const std::string taken = R"({"errors":["check-and-set parameter did not match"]})";
    CHECK(vault::parse_create_reply(200, {}));
    CHECK(!vault::parse_create_reply(400, bytes_of(taken)));
}

TEST_CASE("a version of a secret tells its state, and whether it will last")
{
    using enum vault::Version::State;
    const auto version = [](long status, const std::string& data, const std::string& metadata) {
        return vault::parse_version(
            status, bytes_of(R"({"data":{"data":)" + data + R"(,"metadata":)" + metadata + "}}"));
    };
    CHECK(version(404, "null", R"({"destroyed":false})").state == deleted);
    CHECK(version(404, "null", R"({"destroyed":true})").state == destroyed);
    CHECK(version(200, R"({"password":"x"})", R"({"version":7})").number == 7);
    CHECK(version(200, "{}", R"({"deletion_time":"2030-01-01T00:00:00Z"})").will_expire);
    CHECK(!version(200, "{}", R"({"deletion_time":""})").will_expire);
    CHECK(cause_of_reading(404, R"({"data":{"metadata":{}}})") == Cause::key_deleted);

    const std::string mark =
        GENERATE("42", "tde_heap_", "tde_heap_4x", "tde_heap_-1", "tde_heap_99999999999999999999");
    CHECK(version(200, R"({"made_by":")" + mark + R"("})", "{}").maker == 0);
}

TEST_CASE("only Transit's complaint about a ciphertext shows that its key exists")
{
    const auto probe = [](long status, const std::string& error) {
        const std::string body = R"({"errors":[")" + error + R"("]})";
        return cause_of([&] { vault::parse_probe_reply(status, bytes_of(body)); });
    };
    CHECK(!probe(400, "invalid ciphertext: no prefix"));
    CHECK(probe(400, "encryption key not found") == Cause::key_missing);
    CHECK(probe(400, "anything else") == Cause::service_malformed);
    CHECK(probe(204, "") == Cause::service_malformed);
}

TEST_CASE("Vault says whether it destroyed a key")
{
    CHECK_NOTHROW(vault::parse_destroy_reply(204, {}));
    CHECK_THROWS_WITH(vault::parse_destroy_reply(403, {}), Catch::Contains("metadata path"));
    CHECK(cause_of([] { vault::parse_destroy_reply(500, {}); }) == Cause::service_unavailable);
}

TEST_CASE("a reply from Vault without a proper key is malformed")
{
    const std::string key = GENERATE("null", "7", "{}", R"("")", R"("Zm9")", R"("Zm9!")",
                                     R"("====")", R"("Zg==Zm9v")", R"("    Zg==")");
    CHECK(cause_of_reading(200, reply_with(key)) == Cause::service_malformed);
}

TEST_CASE("a damaged reply from Vault is malformed, or still a key")
{
    const std::string whole = reply_with(R"("Zm9vYmFy")");
    for (const std::string& body :
         {reply_with('"' + std::string(92, 'A') + '"'), std::string(100000, '['),
          std::string(R"({"data":[1]})"), std::string(R"({"data":{"data":"key"}})")})
        CHECK(cause_of_reading(200, body) == Cause::service_malformed);
    for (std::size_t size = 0; size < whole.size(); ++size)
        CHECK(cause_of_reading(200, whole.substr(0, size)) == Cause::service_malformed);

    Random random;
    for (int i = 0; i < 2000; ++i) {
        std::string body = whole;
        body[random.below(body.size())] = static_cast<char>(random.below(256));
        REQUIRE(cause_of_reading(200, body).value_or(Cause::service_malformed) ==
                Cause::service_malformed);
    }
}
