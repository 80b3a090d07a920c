#include "tdeoutput/core/providers/base64.hpp"

#include <openssl/evp.h>

namespace tde {

Secret to_base64(ConstBytes key)
{
    Secret text(4 * ((key.size() + 2) / 3) + 1); // OpenSSL adds a NUL
    text.shrink_to(EVP_EncodeBlock(text.bytes().data(), key.data(), static_cast<int>(key.size())));
    return text;
}

std::optional<Secret> from_base64(std::string_view text)
{
    constexpr std::size_t max_size = 88;
    const int padding = text.ends_with("==") ? 2 : static_cast<int>(text.ends_with('='));
    // OpenSSL would take blanks at either end, and padding anywhere.
    if (text.empty() || text.size() > max_size || text.size() % 4 != 0 ||
        text.find_first_of("=- \t\r\n") < text.size() - padding)
        return std::nullopt;
    Secret key(text.size());
    const int size =
        EVP_DecodeBlock(key.bytes().data(), bytes_of(text).data(), static_cast<int>(text.size()));
    if (size <= padding)
        return std::nullopt;
    key.shrink_to(size - padding);
    return key;
}

} // namespace tde
