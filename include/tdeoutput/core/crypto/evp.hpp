// OpenSSL's general interface to ciphers, which is the only way into a FIPS provider.
#pragma once

#include "tdeoutput/core/base/bytes.hpp"

#include <memory>

struct evp_cipher_st;
struct evp_cipher_ctx_st;

namespace tde {

// Who computes a mode of AES. Both give the same bytes. For a short message EVP's own work costs
// several times the cipher's, so only AES itself goes through it unless FIPS mode demands all.
enum class Route : std::uint8_t { modes, evp };
Route usual_route() noexcept;

enum class Direction : std::uint8_t { decrypt, encrypt };

struct ReleaseEvpContext {
    void operator()(evp_cipher_ctx_st* context) const noexcept;
};
using EvpContext = std::unique_ptr<evp_cipher_ctx_st, ReleaseEvpContext>;

EvpContext make_evp_context(const evp_cipher_st* cipher, ConstBytes key, Direction direction);

} // namespace tde
