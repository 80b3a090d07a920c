#include "tdeoutput/core/providers/shared_keys.hpp"

#include "support.hpp"

#include <thread>

using namespace tde;
using namespace tde::test;

namespace {

Secret key_of(std::size_t filler, std::size_t size = SharedKeys::max_key_size)
{
    return Secret(Buffer(size, static_cast<std::uint8_t>(filler)));
}

} // namespace

TEST_CASE("shared keys are found by source, until they are replaced or forgotten")
{
    SharedKeys keys{};
    CHECK(!keys.find(""));
    keys.put("a", key_of(1));
    keys.put("b", key_of(2, 40));
    keys.put("a", key_of(3, 16));
    CHECK(keys.find("a") == key_of(3, 16));
    keys.forget("a");
    keys.forget("absent");
    CHECK(!keys.find("a"));
    CHECK(keys.find("b") == key_of(2));
}

TEST_CASE("shared memory holds no source, and no key that was forgotten")
{
    SharedKeys keys{};
    const auto holds = [&](std::string_view text) {
        return text_of(bytes_at(&keys, sizeof keys)).find(text) != std::string_view::npos;
    };
    keys.put("hvs.token", key_of('k'));
    CHECK(holds("kkkk"));
    CHECK(!holds("hvs.token"));
    keys.forget("hvs.token");
    CHECK(!holds("kkkk"));
}

TEST_CASE("the 257th shared key pushes out the oldest")
{
    SharedKeys keys{};
    for (std::size_t i = 0; i <= 256; ++i)
        keys.put(std::to_string(i), key_of(i));
    CHECK(!keys.find("0"));
    for (std::size_t i = 1; i <= 256; ++i)
        REQUIRE(keys.find(std::to_string(i)) == key_of(i));
}

TEST_CASE("a shared key is never seen half written")
{
    SharedKeys keys{};
    keys.put("a", key_of(0));
    const std::jthread writer([&](const std::stop_token& stop) {
        for (std::size_t i = 0; !stop.stop_requested(); ++i)
            keys.put("a", key_of(i));
    });
    int torn = 0;
    for (int i = 0; i < 20000; ++i) {
        const std::optional<Secret> key = keys.find("a");
        torn += static_cast<int>(!key || *key != key_of(key->bytes()[0]));
    }
    CHECK(torn == 0);
}
