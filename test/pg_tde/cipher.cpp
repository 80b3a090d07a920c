#include <openssl/evp.h>

#include "cipher.hpp"

namespace stand_in {
namespace {

enum class Direction : uint8 { decrypt, encrypt };

void aes_in_place(Direction direction, const Key& key, std::span<AesBlock> blocks)
{
    auto* bytes = reinterpret_cast<uint8*>(blocks.data());
    int length = static_cast<int>(blocks.size_bytes());
    EVP_CIPHER_CTX* context = EVP_CIPHER_CTX_new();
    const bool done = context != nullptr &&
                      EVP_CipherInit_ex(context, EVP_aes_128_ecb(), nullptr, key.data(), nullptr,
                                        static_cast<int>(direction)) == 1 &&
                      EVP_CIPHER_CTX_set_padding(context, 0) == 1 &&
                      EVP_CipherUpdate(context, bytes, &length, bytes, length) == 1;
    EVP_CIPHER_CTX_free(context);
    if (!done)
        elog(ERROR, "could not run AES");
}

void apply_stream(const Key& key, const AesBlock& prefix, std::size_t position,
                  std::span<char> bytes)
{
    const std::size_t skipped = position % block_size;
    const std::size_t count = (skipped + bytes.size()) / block_size + 1;
    const std::span stream(static_cast<AesBlock*>(palloc(count * block_size)), count);

    auto counter = static_cast<uint32>(position / block_size);
    for (AesBlock& block : stream) {
        block = prefix;
        std::memcpy(&block[block_size - sizeof counter], &counter, sizeof counter);
        ++counter;
    }
    aes_in_place(Direction::encrypt, key, stream);

    const auto* stream_bytes = reinterpret_cast<const char*>(stream.data()) + skipped;
    std::transform(bytes.begin(), bytes.end(), stream_bytes, bytes.begin(), std::bit_xor<char>());
    pfree(stream.data());
}

Key mix_with_database(Key key)
{
    for (std::size_t i = 0; i < sizeof(Oid); ++i)
        key[i] ^= static_cast<uint8>(MyDatabaseId >> (i * BITS_PER_BYTE));
    return key;
}

} // namespace

void crypt_row(const Key& key, const ItemPointerData& place, HeapTuple row)
{
    const uint32 block = pg_hton32(ItemPointerGetBlockNumber(&place));
    const uint16 offset = pg_hton16(ItemPointerGetOffsetNumber(&place));
    AesBlock prefix{};
    std::memcpy(prefix.data(), &block, sizeof block);
    std::memcpy(&prefix[sizeof block], &offset, sizeof offset);

    const std::span whole(reinterpret_cast<char*>(row->t_data), row->t_len);
    apply_stream(key, prefix, 0, whole.subspan(row->t_data->t_hoff));
}

void crypt_value(const Key& key, Oid value, std::size_t position, std::span<char> bytes)
{
    AesBlock prefix{};
    std::memcpy(prefix.data(), &value, sizeof value);
    apply_stream(key, prefix, position, bytes);
}

Key wrap_key(const Key& principal, Key key)
{
    key = mix_with_database(key);
    aes_in_place(Direction::encrypt, principal, {&key, 1});
    return key;
}

Key unwrap_key(const Key& principal, Key wrapped)
{
    aes_in_place(Direction::decrypt, principal, {&wrapped, 1});
    return mix_with_database(wrapped);
}

Key random_key()
{
    Key key{};
    if (!pg_strong_random(key.data(), key.size()))
        elog(ERROR, "could not make a key");
    return key;
}

} // namespace stand_in
