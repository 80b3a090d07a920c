// tde_heap's envelopes and key records.

#include "../target.hpp"
#include "tdeoutput/core/formats/key_record.hpp"

namespace tde::fuzz {
namespace {

constexpr std::array<std::uint8_t, Gcm::key_size> key{1, 2, 3};

Gcm& cipher()
{
    static Gcm the_cipher(key);
    return the_cipher;
}

Buffer sealed(ConstBytes context, ConstBytes plain)
{
    Buffer bytes(plain.size() + Envelope::overhead);
    Envelope::seal(cipher(), 42, context, plain, bytes.data());
    return bytes;
}

std::optional<Buffer> opened(ConstBytes context, ConstBytes bytes)
{
    const std::optional<Envelope> envelope = Envelope::parse(bytes);
    if (!envelope)
        return std::nullopt;
    Buffer plain(envelope->plain_size());
    if (envelope->open(cipher(), context, plain.data()))
        return plain;
    require(plain == Buffer(plain.size()), "nothing unauthenticated is left behind");
    return std::nullopt;
}

void examine_key_record(ConstBytes bytes)
{
    const std::optional<KeyRecord> record = KeyRecord::parse(bytes);
    if (!record)
        return;
    const ConstBytes rest = bytes.subspan(record->bytes().size());
    require(std::ranges::equal(record->bytes(), bytes.first(bytes.size() - rest.size())),
            "a record keeps its bytes");
    require(rest.empty() || text_of(rest) == record->locator(), "and the rest is its locator");
    require(text_of(bytes).find(record->principal_name()) != std::string_view::npos,
            "its name lies within it");
    accepts([&] {
        const Secret principal_key(key);
        const Secret relation_key = record->unwrap(principal_key);
        require(KeyRecord::wrap(record->id(), relation_key, record->storage(), record->provider(),
                                record->principal_name(), principal_key)
                        .unwrap(principal_key) == relation_key,
                "a key survives a rotation");
    });
}

} // namespace

std::vector<Seed> seeds()
{
    const auto context = Envelope::chunk_context(7, 1);
    const KeyRecord record =
        KeyRecord::wrap(42, Secret(key), {0, 7}, ProviderType{2}, "main", Secret(key));
    const KeyRecord located =
        KeyRecord::wrap(42, Secret(key), {0, 7}, ProviderType{4}, "main", Secret(key), "wrapped");
    return {Seed().number(0).piece({}).rest(located.bytes()).rest(bytes_of(located.locator())),
            Seed().number(0).piece({}).rest(sealed({}, {})),
            Seed().number(99).piece(context).rest(sealed(context, Buffer(1959, 'x'))),
            Seed().number(0).piece({}).rest(record.bytes())};
}

void examine(Input& input)
{
    const std::size_t flipped = input.number();
    const Buffer context = input.piece();
    const Buffer bytes = input.rest();
    opened(context, bytes);
    examine_key_record(bytes);

    Buffer fresh = sealed(context, bytes);
    require(opened(context, fresh) == bytes, "what was sealed opens");
    // A changed key id would choose another key, which is the caller's part.
    constexpr std::size_t start = 1 + sizeof(KeyId);
    fresh[start + flipped / 8 % (fresh.size() - start)] ^= 1U << flipped % 8;
    require(!opened(context, fresh), "a flipped bit is noticed");
}

} // namespace tde::fuzz
