#include "tdeoutput/core/formats/sealed_value.hpp"

#include "support.hpp"
#include "tdeoutput/core/formats/index_label.hpp"

using namespace tde;
using namespace tde::test;

namespace {

Buffer sealed(ValueCipher& cipher, ConstBytes plain)
{
    Buffer bytes(ValueCipher::sealed_size(plain.size()));
    cipher.seal(plain, bytes.data());
    return bytes;
}

// Empty if it is refused.
Buffer opened(ValueCipher& cipher, const Buffer& bytes)
{
    Buffer plain(bytes.size());
    plain.resize(cipher.open(bytes, plain.data()));
    return plain;
}

} // namespace

// Python's cryptography computed these from docs/formats.md.
TEST_CASE("sealed values keep their format")
{
    ValueCipher cipher(Buffer(32, 1), Buffer(16, 2), 3, GENERATE(Route::modes, Route::evp));
    CHECK(sealed(cipher, bytes_of("four")) == hex("69c94a1ef950e3a59ba1536b501807fe"));
    CHECK(sealed(cipher, bytes_of("more than eight")) ==
          hex("af492aa4bd3d0ad613f3a8e9 104924379d9303e24cdf7837397ade "
              "4ce2bcdeb7b3ec41b09e5a3320cee6e6"));
}

TEST_CASE("both routes seal a value alike, and open it")
{
    Random random;
    const Buffer key = random.bytes(32);
    ValueCipher modes(key, key, 1, Route::modes);
    ValueCipher evp(key, key, 1, Route::evp);
    for (std::size_t size = 1; size < 2700; size += 1 + size / 50) {
        const Buffer plain = random.bytes(size);
        const Buffer bytes = sealed(modes, plain);
        REQUIRE(sealed(evp, plain) == bytes);
        REQUIRE(opened(modes, bytes) == plain);
        REQUIRE(opened(evp, bytes) == plain);
    }
}

TEST_CASE("no bit of a sealed value can change unnoticed, nor its length")
{
    Random random;
    ValueCipher cipher(random.bytes(32), random.bytes(16), 1, GENERATE(Route::modes, Route::evp));
    const Buffer bytes = sealed(cipher, random.bytes(GENERATE(1, 8, 9, 40)));
    for (std::size_t bit = 0; bit < 8 * bytes.size(); ++bit) {
        Buffer damaged = bytes;
        damaged[bit / 8] ^= 1U << (bit % 8);
        REQUIRE(opened(cipher, damaged).empty());
        damaged = bytes;
        damaged.resize(bit / 8);
        REQUIRE(opened(cipher, damaged).empty());
    }
}

TEST_CASE("a value opens only under its key, in its index and its column")
{
    const Buffer plain(GENERATE(4, 20), 'x');
    const Buffer one(32, 1);
    const Buffer two(32, 2);
    ValueCipher own(one, one, 1);
    std::array others{std::make_unique<ValueCipher>(two, one, 1),
                      std::make_unique<ValueCipher>(one, two, 1),
                      std::make_unique<ValueCipher>(one, one, 2)};
    for (const auto& other : others)
        CHECK(opened(*other, sealed(own, plain)).empty());
}

TEST_CASE("a label keeps its keys up to its limit, and refuses other lengths")
{
    IndexLabel label = IndexLabel::make();
    CHECK(copy_of(label.salt()) != copy_of(IndexLabel::make().salt()));
    for (KeyId key = 1; key <= IndexLabel::max_keys; ++key)
        REQUIRE((label.add(key) && label.add(key)));
    CHECK_FALSE(label.add(IndexLabel::max_keys + 1));
    CHECK(std::ranges::equal(required(IndexLabel::parse(label.bytes())).keys(), label.keys()));

    label.keep_only(7);
    CHECK(std::ranges::equal(label.keys(), std::array<KeyId, 1>{7}));
    for (std::size_t size = 0; size < label.bytes().size(); ++size)
        REQUIRE_FALSE(IndexLabel::parse(label.bytes().first(size)));
}
