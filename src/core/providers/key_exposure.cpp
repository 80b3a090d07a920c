#include "tdeoutput/core/providers/key_exposure.hpp"

#include "tdeoutput/core/providers/base64.hpp"

#include <algorithm>

namespace tde {

bool shows_key(ConstBytes output, const Secret& key)
{
    const auto contains = [](ConstBytes whole, ConstBytes part) {
        return !std::ranges::search(whole, part).empty();
    };
    Secret dense(output);
    dense.shrink_to(dense.bytes().size() - std::ranges::remove_if(dense.bytes(), [](int c) {
                                               return c == ' ' || c == '\n' || c == '\r';
                                           }).size());
    const auto is_in_hex = [&](std::string_view digits) {
        Secret hex(2 * key.bytes().size());
        for (std::size_t i = 0; i < hex.bytes().size(); ++i)
            hex.bytes()[i] = digits[key.bytes()[i / 2] >> (i % 2 == 0 ? 4 : 0) & 0xF];
        return contains(dense.bytes(), hex.bytes());
    };
    return contains(output, key.bytes()) ||
           contains(dense.bytes(), to_base64(key.bytes().first(30)).bytes()) ||
           is_in_hex("0123456789abcdef") || is_in_hex("0123456789ABCDEF");
}

} // namespace tde
