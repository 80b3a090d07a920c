// The labels and values of sealed indexes.

#include "../target.hpp"
#include "tdeoutput/core/formats/index_label.hpp"
#include "tdeoutput/core/formats/sealed_value.hpp"

namespace tde::fuzz {
namespace {

constexpr std::array<std::uint8_t, 32> key{1, 2, 3};

ValueCipher& cipher(Route route)
{
    static ValueCipher modes(key, key, 1, Route::modes);
    static ValueCipher evp(key, key, 1, Route::evp);
    return route == Route::evp ? evp : modes;
}

Buffer sealed(ConstBytes plain)
{
    Buffer bytes(ValueCipher::sealed_size(plain.size()));
    cipher(Route::modes).seal(plain, bytes.data());
    return bytes;
}

Buffer opened(Route route, ConstBytes bytes)
{
    Buffer plain(bytes.size());
    plain.resize(cipher(route).open(bytes, plain.data()));
    return plain;
}

// No mutation of a ciphertext gets past the check value, so `block` is the plaintext of one.
void examine_short_wrap(Buffer block)
{
    static AesBlocks aes(key);
    static std::array ciphers{ShortWrap(key, Route::modes), ShortWrap(key, Route::evp)};
    // RFC 5649: a constant, the length in four big-endian bytes, and the value padded with zeros.
    const Buffer value(&block[8], &block[8] + std::min<std::size_t>(block[7], 8));
    Buffer proper{0xA6, 0x59, 0x59, 0xA6, 0, 0, 0, static_cast<std::uint8_t>(value.size())};
    proper.insert(proper.end(), value.begin(), value.end());
    proper.resize(aes_block_size);
    const Buffer expected = block == proper ? value : Buffer();

    aes.apply(block);
    for (ShortWrap& wrap : ciphers) {
        Buffer out(aes_block_size);
        out.resize(wrap.open(block.data(), out.data()));
        require(out == expected, "exactly the blocks of RFC 5649 open");
    }
}

} // namespace

std::vector<Seed> seeds()
{
    IndexLabel label = IndexLabel::make();
    require(label.add(42), "a new label has room");
    return {Seed().rest(label.bytes()), Seed().rest(sealed(Buffer(4, 'x'))),
            Seed().rest(sealed(Buffer(90, 'x'))),
            Seed().rest(Buffer{0xA6, 0x59, 0x59, 0xA6, 0, 0, 0, 3, 1, 2, 3, 0, 0, 0, 0, 0})};
}

void examine(Input& input)
{
    const Buffer bytes = input.rest();
    if (std::optional<IndexLabel> label = IndexLabel::parse(bytes)) {
        require(std::ranges::equal(label->bytes(), bytes), "a label keeps its bytes");
        require(label->add(7) || label->keys().size() == IndexLabel::max_keys,
                "only a full label refuses a key");
    }
    if (bytes.size() == ShortWrap::sealed_size)
        examine_short_wrap(bytes);
    require(opened(Route::modes, bytes) == opened(Route::evp, bytes), "both routes agree");
    require(bytes.empty() || opened(Route::evp, sealed(bytes)) == bytes, "what was sealed opens");
}

} // namespace tde::fuzz
