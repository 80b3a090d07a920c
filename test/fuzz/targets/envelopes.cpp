// tde_heap's envelopes, their chains, and key records.

#include "../target.hpp"
#include "tdeoutput/core/formats/envelope_chain.hpp"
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
    const bool is_open = envelope->open(cipher(), context, plain.data());
    static Gcm through_evp(key, Route::evp);
    for (Gcm* route : {&cipher(), &through_evp})
        require(envelope->is_authentic(*route, context) == is_open,
                "exactly what opens is authentic, on both routes");
    if (is_open)
        return plain;
    require(plain == Buffer(plain.size()), "nothing unauthenticated is left behind");
    return std::nullopt;
}

std::optional<Buffer> opened_chain(const envelope_chain::Label& label, ConstBytes chain)
{
    Buffer plain(envelope_chain::plain_size(chain.size()).value_or(0));
    return envelope_chain::open(cipher(), label, chain, plain.data()) ? std::optional(plain)
                                                                      : std::nullopt;
}

Buffer sealed_chain(const envelope_chain::Label& label, ConstBytes plain)
{
    Buffer chain(envelope_chain::sealed_size(plain.size()));
    envelope_chain::seal(cipher(), 42, label, plain, chain.data());
    return chain;
}

// An input is shorter than one piece, so whole ones are put after it.
void examine_chain(Buffer plain, std::size_t whole_pieces)
{
    constexpr std::size_t link_size = envelope_chain::piece_size + Envelope::overhead;
    constexpr envelope_chain::Label label{1};
    opened_chain(label, plain);
    plain.resize(plain.size() + whole_pieces * envelope_chain::piece_size);
    if (plain.empty())
        return;
    Buffer chain = sealed_chain(label, plain);
    require(opened_chain(label, chain) == plain, "a chain opens");
    require(!opened_chain({2}, chain), "but not under another label");
    if (chain.size() <= link_size)
        return;
    require(!opened_chain(label, ConstBytes(chain).first(link_size)), "nor without its end");
    std::copy_n(sealed_chain(label, plain).begin(), link_size, chain.begin());
    require(!opened_chain(label, chain), "nor with an envelope of another chain");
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
            Seed().number(0xFC02).piece({}).rest(sealed_chain({1}, context)),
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
    examine_chain(bytes, flipped >= 0xFC00 ? flipped % 4 : 0); // seldom, since it is slow

    Buffer fresh = sealed(context, bytes);
    require(opened(context, fresh) == bytes, "what was sealed opens");
    // A changed key id would choose another key, which is the caller's part.
    constexpr std::size_t start = 1 + sizeof(KeyId);
    fresh[start + flipped / 8 % (fresh.size() - start)] ^= 1U << flipped % 8;
    require(!opened(context, fresh), "a flipped bit is noticed");
}

} // namespace tde::fuzz
