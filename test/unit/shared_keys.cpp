#include "providers.hpp"
#include "support.hpp"

#include <thread>

using namespace tde;
using namespace tde::test;

namespace {

constexpr std::size_t capacity = 16;

Secret key_of(std::size_t filler, std::size_t size = SharedKeys::max_key_size)
{
    return Secret(Buffer(size, static_cast<std::uint8_t>(filler)));
}

struct Cache {
    // The first byte of each key.
    Buffer find(const KeyLabel& label)
    {
        Buffer found;
        for (const SharedKey& each : keys.find(label))
            found.push_back(each.key.bytes()[0]);
        return found;
    }

    Buffer memory = Buffer(SharedKeys::size_for(capacity));
    SharedKeys keys{memory};
};

} // namespace

TEST_CASE_METHOD(Cache, "shared keys are found by label, and no namesake replaces another")
{
    CHECK(find({""}).empty());
    keys.put({"a"}, key_of(1));
    keys.put({"a", 7}, key_of(2, 40));
    keys.put({"a"}, key_of(3, 16));
    keys.put({"a"}, key_of(1));
    keys.put({"b"}, key_of(4));
    CHECK(find({"a"}) == Buffer{1, 3});
    CHECK(keys.find({"a", 7}).at(0).key == key_of(2));
    keys.forget("a");
    CHECK(find({"a"}).empty());
    CHECK(find({"a", 7}).empty());
    CHECK(find({"b"}) == Buffer{4});
}

TEST_CASE_METHOD(Cache, "shared memory holds no source, and no key that was forgotten")
{
    const auto holds = [&](std::string_view text) {
        return text_of(memory).find(text) != std::string_view::npos;
    };
    keys.put({"hvs.token"}, key_of('k'));
    CHECK(holds("kkkk"));
    CHECK(!holds("hvs.token"));
    keys.forget("hvs.token");
    CHECK(!holds("kkkk"));
}

TEST_CASE_METHOD(Cache, "a shared key pushes out the oldest only if no place is free")
{
    for (std::size_t i = 0; i <= capacity; ++i)
        keys.put({std::to_string(i)}, key_of(i));
    keys.forget("5");
    keys.put({"5"}, key_of(5));
    CHECK(find({"0"}).empty());
    for (std::uint8_t i = 1; i <= capacity; ++i)
        REQUIRE(find({std::to_string(i)}) == Buffer{i});
}

TEST_CASE_METHOD(Cache, "one process at a time asks for a key, and a forgotten answer is not kept")
{
    SharedKeys::Turn second(keys, {"a"});
    {
        SharedKeys::Turn first(keys, {"a"});
        REQUIRE(first.try_take());
        CHECK(!second.try_take());
        CHECK(SharedKeys::Turn(keys, {"a", 1}).try_take());
        keys.forget("a");
        first.put(key_of(1), {});
    }
    REQUIRE(second.try_take());
    second.put(key_of(2), {});
    CHECK(find({"a"}) == Buffer{2});
}

TEST_CASE_METHOD(Cache, "a shared key is never seen half written")
{
    const std::jthread writer([&](const std::stop_token& stop) {
        for (std::size_t i = 0; !stop.stop_requested(); ++i)
            keys.put({"a"}, key_of(i));
    });
    int torn = 0;
    for (int seen = 0; seen < 20000;)
        for (const SharedKey& each : keys.find({"a"})) {
            torn += static_cast<int>(each.key != key_of(each.key.bytes()[0]));
            ++seen;
        }
    CHECK(torn == 0);
}

TEST_CASE_METHOD(Cache, "a provider forgets one record's key, and on destroying, even in vain, all")
{
    configure("tde_heap.vault_url", "");
    const auto unconfigured = open_provider(vault, {patient, &keys});
    const auto cached_record = [&](std::size_t filler) {
        keys.put({"tde_heap 2 a"}, key_of(filler));
        return KeyRecord::wrap(1, Secret(32), {}, vault, "a", key_of(filler));
    };
    const KeyRecord first = cached_record(1);
    const KeyRecord second = cached_record(2);
    CHECK(unconfigured->unwrap(first) == Secret(32));
    unconfigured->forget(first);
    CHECK_THROWS(unconfigured->unwrap(first));
    CHECK(unconfigured->unwrap(second) == Secret(32));
    CHECK_THROWS(unconfigured->destroy("a"));
    CHECK_THROWS(unconfigured->unwrap(second));
}
