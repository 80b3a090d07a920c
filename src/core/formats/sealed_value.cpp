#include "tdeoutput/core/formats/sealed_value.hpp"

#include "tdeoutput/core/base/failure.hpp"

#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <openssl/kdf.h>

namespace tde {
namespace {

enum Purpose : std::uint8_t { short_values, long_values, nonces, purpose_count };
constexpr std::size_t key_size = 32;

ConstBytes key_for(Purpose purpose, const Secret& keys) noexcept
{
    return keys.bytes().subspan(purpose * key_size, key_size);
}

OSSL_PARAM bytes_parameter(const char* name, ConstBytes bytes) noexcept
{
    return OSSL_PARAM_construct_octet_string(name, const_cast<std::uint8_t*>(bytes.data()),
                                             bytes.size());
}

OSSL_PARAM text_parameter(const char* name, const char* text) noexcept
{
    return OSSL_PARAM_construct_utf8_string(name, const_cast<char*>(text), 0);
}

Secret derive_keys(ConstBytes table_key, ConstBytes salt, std::uint16_t column)
{
    const std::string purpose = "tde_heap index column " + std::to_string(column);
    const std::array parameters{
        text_parameter(OSSL_KDF_PARAM_DIGEST, "SHA256"),
        bytes_parameter(OSSL_KDF_PARAM_KEY, table_key), bytes_parameter(OSSL_KDF_PARAM_SALT, salt),
        bytes_parameter(OSSL_KDF_PARAM_INFO, bytes_of(purpose)), OSSL_PARAM_construct_end()};
    const std::unique_ptr<EVP_KDF, void (*)(EVP_KDF*)> hkdf(EVP_KDF_fetch(nullptr, "HKDF", nullptr),
                                                            EVP_KDF_free);
    const std::unique_ptr<EVP_KDF_CTX, void (*)(EVP_KDF_CTX*)> context(EVP_KDF_CTX_new(hkdf.get()),
                                                                       EVP_KDF_CTX_free);
    Secret keys(purpose_count * key_size);
    if (!context || EVP_KDF_derive(context.get(), keys.bytes().data(), keys.bytes().size(),
                                   parameters.data()) != 1)
        throw Error(Cause::internal, "OpenSSL could not derive a key.");
    return keys;
}

EVP_MAC_CTX* make_cmac()
{
    const std::unique_ptr<EVP_MAC, void (*)(EVP_MAC*)> cmac(EVP_MAC_fetch(nullptr, "CMAC", nullptr),
                                                            EVP_MAC_free);
    EVP_MAC_CTX* context = cmac ? EVP_MAC_CTX_new(cmac.get()) : nullptr;
    const std::array parameters{text_parameter(OSSL_MAC_PARAM_CIPHER, "AES-256-CBC"),
                                OSSL_PARAM_construct_end()};
    if (context != nullptr && EVP_MAC_CTX_set_params(context, parameters.data()) == 1)
        return context;
    EVP_MAC_CTX_free(context);
    throw Error(Cause::internal, "OpenSSL could not set up CMAC.");
}

} // namespace

void ValueCipher::ReleaseMac::operator()(EVP_MAC_CTX* context) const noexcept
{
    EVP_MAC_CTX_free(context);
}

ValueCipher::ValueCipher(ConstBytes table_key, ConstBytes salt, std::uint16_t column, Route route)
    : route_(route), keys_(derive_keys(table_key, salt, column))
{
}

ShortWrap& ValueCipher::short_cipher()
{
    return short_ ? *short_ : short_.emplace(key_for(short_values, keys_), route_);
}

Gcm& ValueCipher::long_cipher()
{
    return long_ ? *long_ : long_.emplace(key_for(long_values, keys_), route_);
}

// So a nonce repeats only with its value.
Gcm::Nonce ValueCipher::nonce_of(ConstBytes plain)
{
    // Setting the key costs more than all the rest. Before 3.0.3, OpenSSL starts afresh only then.
    const bool needs_key = !mac_ || OpenSSL_version_num() < 0x30000030;
    const ConstBytes key = needs_key ? key_for(nonces, keys_) : ConstBytes();
    if (!mac_)
        mac_.reset(make_cmac());
    std::array<std::uint8_t, aes_block_size> code;
    std::size_t size = 0;
    if (EVP_MAC_init(mac_.get(), key.data(), key.size(), nullptr) != 1 ||
        EVP_MAC_update(mac_.get(), plain.data(), plain.size()) != 1 ||
        EVP_MAC_final(mac_.get(), code.data(), &size, code.size()) != 1)
        throw Error(Cause::internal, "OpenSSL could not run CMAC.");
    return load<Gcm::Nonce>(code.data());
}

void ValueCipher::seal(ConstBytes plain, std::uint8_t* out)
{
    if (plain.size() <= ShortWrap::max_plain_size) {
        short_cipher().seal(plain, out);
        return;
    }
    const Gcm::Nonce nonce = nonce_of(plain);
    store(out, nonce);
    long_cipher().seal(nonce, {}, plain, out + sizeof nonce);
}

std::size_t ValueCipher::open(ConstBytes sealed, std::uint8_t* out)
{
    if (sealed.size() == ShortWrap::sealed_size)
        return short_cipher().open(sealed.data(), out);
    const bool is_authentic = sealed.size() > long_overhead &&
                              long_cipher().open(load<Gcm::Nonce>(sealed.data()), {},
                                                 sealed.subspan(sizeof(Gcm::Nonce)), out);
    return is_authentic ? sealed.size() - long_overhead : 0;
}

} // namespace tde
