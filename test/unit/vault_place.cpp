// Nothing here makes a call.

#include "tdeoutput/core/providers/vault_place.hpp"

#include "support.hpp"

using namespace tde;
using namespace tde::test;

TEST_CASE("a token may travel without TLS only on loopback")
{
    for (const char* url : {"https://vault.example.com", "http://127.0.0.1:8200/v1",
                            "HTTP://LocalHost", "http://127.9.9.9", "http://[::1]:8200"})
        CHECK_NOTHROW(require_private_route(url));
    for (const char* url :
         {"http://vault.example.com", "http://192.0.2.1", "http://[2001:db8::1]", "http://0.0.0.0",
          "http://127.0.0.1.example.com", "http://localhost.example.com",
          "http://127.0.0.1@example.com", "http://example.com#@127.0.0.1"})
        CHECK_THROWS_WITH(require_private_route(url), Catch::Contains("in the clear"));
    for (const char* url : {"127.0.0.1", "ftp://127.0.0.1", "http://", "https://a:port"})
        CHECK_THROWS_WITH(require_private_route(url), Catch::Contains("is not valid"));
}

TEST_CASE("a call is refused by that rule before it begins")
{
    const HttpRequest request{"http://vault.invalid", {}, {}, {}};
    // Only polling would connect.
    CHECK_THROWS_WITH(HttpCall(request, {}), Catch::Contains("in the clear"));
}

TEST_CASE("a locator has no password")
{
    const vault::Locator locator{{"https://me:pass@host/a@b/v1", "kv", "", "", {}}, "", ""};
    CHECK(required(vault::Locator::parse(locator.text())).place.url == "https://host/a@b/v1");
    CHECK(!vault::Locator::parse(""));
    CHECK(!vault::Locator::parse(locator.text() + "x"));
}

TEST_CASE("a key is sought at its own mount, by the settings, and last at its own address")
{
    const vault::Place configured{"https://new/v1", "b", "", "new.token", {}};
    const auto order = [&](const std::optional<vault::Locator>& recorded) {
        std::string all;
        for (const vault::Place& place : vault::places_to_try(configured, recorded))
            all += place.url.substr(8, 3) + "/" + place.mount + " ";
        return all;
    };
    CHECK(order(std::nullopt) == "new/b ");
    CHECK(order({{configured, "", ""}}) == "new/b ");
    CHECK(order({{{"https://new/v1", "a", "", "new.token", {}}, "", ""}}) == "new/a new/b ");
    CHECK(order({{{"https://old/v1", "a", "", "old.token", {}}, "", ""}}) == "new/a new/b old/a ");
}
