// A value in a sealed index. Equal values of a column have equal ciphertexts, so that the B-tree
// can merge them. Its order shows their equality anyway. See docs/formats.md.
#pragma once

#include "tdeoutput/core/crypto/gcm.hpp"
#include "tdeoutput/core/crypto/secret.hpp"
#include "tdeoutput/core/crypto/short_wrap.hpp"

#include <optional>

struct evp_mac_ctx_st;

namespace tde {

// For one column of one index under one key of its table.
class ValueCipher {
public:
    static constexpr std::size_t long_overhead = sizeof(Gcm::Nonce) + Gcm::tag_size;

    static constexpr std::size_t sealed_size(std::size_t plain_size) noexcept
    {
        return plain_size <= ShortWrap::max_plain_size ? ShortWrap::sealed_size
                                                       : plain_size + long_overhead;
    }

    ValueCipher(ConstBytes table_key, ConstBytes salt, std::uint16_t column,
                Route route = usual_route());

    // `plain` is not empty.
    void seal(ConstBytes plain, std::uint8_t* out);

    // The plaintext's size, or 0 if it is not authentic. `out` has room for `sealed`.
    [[nodiscard]] std::size_t open(ConstBytes sealed, std::uint8_t* out);

private:
    struct ReleaseMac {
        void operator()(evp_mac_ctx_st* context) const noexcept;
    };

    ShortWrap& short_cipher();
    Gcm& long_cipher();
    Gcm::Nonce nonce_of(ConstBytes plain);

    Route route_;
    Secret keys_;
    // Most columns need only some of these.
    std::optional<ShortWrap> short_;
    std::optional<Gcm> long_;
    std::unique_ptr<evp_mac_ctx_st, ReleaseMac> mac_;
};

} // namespace tde
