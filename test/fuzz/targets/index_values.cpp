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

} // namespace

std::vector<Seed> seeds()
{
    IndexLabel label = IndexLabel::make();
    require(label.add(42), "a new label has room");
    return {Seed().rest(label.bytes()), Seed().rest(sealed(Buffer(4, 'x'))),
            Seed().rest(sealed(Buffer(90, 'x')))};
}

void examine(Input& input)
{
    const Buffer bytes = input.rest();
    if (std::optional<IndexLabel> label = IndexLabel::parse(bytes)) {
        require(std::ranges::equal(label->bytes(), bytes), "a label keeps its bytes");
        require(label->add(7) || label->keys().size() == IndexLabel::max_keys,
                "only a full label refuses a key");
    }
    require(opened(Route::modes, bytes) == opened(Route::evp, bytes), "both routes agree");
    require(bytes.empty() || opened(Route::evp, sealed(bytes)) == bytes, "what was sealed opens");
}

} // namespace tde::fuzz
