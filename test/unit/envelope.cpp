#include "tdeoutput/core/formats/envelope.hpp"

#include "support.hpp"
#include "tdeoutput/core/formats/key_record.hpp"
#include "tdeoutput/core/providers/key_provider.hpp"

#include <openssl/evp.h>
#include <set>
#include <sys/wait.h>

using namespace tde;
using namespace tde::test;

namespace {

Buffer seal_with_evp(const Buffer& key, const Gcm::Nonce& nonce, const Buffer& context,
                     const Buffer& plain)
{
    const std::unique_ptr<EVP_CIPHER_CTX, void (*)(EVP_CIPHER_CTX*)> evp(EVP_CIPHER_CTX_new(),
                                                                         EVP_CIPHER_CTX_free);
    Buffer sealed(plain.size() + Gcm::tag_size);
    int size = 0;
    REQUIRE(EVP_EncryptInit(evp.get(), EVP_aes_256_gcm(), key.data(), nonce.data()) == 1);
    REQUIRE(EVP_EncryptUpdate(evp.get(), nullptr, &size, context.data(),
                              static_cast<int>(context.size())) == 1);
    REQUIRE(EVP_EncryptUpdate(evp.get(), sealed.data(), &size, plain.data(),
                              static_cast<int>(plain.size())) == 1);
    REQUIRE(EVP_EncryptFinal(evp.get(), sealed.data(), &size) == 1);
    REQUIRE(EVP_CIPHER_CTX_ctrl(evp.get(), EVP_CTRL_AEAD_GET_TAG, Gcm::tag_size,
                                &sealed[plain.size()]) == 1);
    return sealed;
}

Buffer sealed_envelope(Gcm& cipher, ConstBytes context, const Buffer& plain)
{
    Buffer sealed(plain.size() + Envelope::overhead);
    Envelope::seal(cipher, 42, context, plain, sealed.data());
    return sealed;
}

Buffer next_nonce(Gcm& cipher)
{
    return copy_of(ConstBytes(sealed_envelope(cipher, {}, {})).subspan(9, sizeof(Gcm::Nonce)));
}

} // namespace

TEST_CASE("each route through OpenSSL's GCM agrees with EVP")
{
    Random random;
    const Buffer key = random.bytes(Gcm::key_size);
    Gcm cipher(key, GENERATE(Route::modes, Route::evp));
    for (std::size_t round = 0; round < 1000; ++round) {
        const Buffer plain = random.bytes(round < 600 ? round : random.below(9000));
        const Buffer context = random.bytes(random.below(3) * 8);
        const auto nonce = load<Gcm::Nonce>(random.bytes(sizeof(Gcm::Nonce)).data());

        Buffer sealed(plain.size() + Gcm::tag_size);
        cipher.seal(nonce, context, plain, sealed.data());
        REQUIRE(sealed == seal_with_evp(key, nonce, context, plain));
        REQUIRE(cipher.authenticate(nonce, context, sealed));
        REQUIRE(cipher.open(nonce, context, sealed, sealed.data()));
        sealed.resize(plain.size());
        REQUIRE(sealed == plain);
    }
}

TEST_CASE("FIPS mode takes the route through EVP")
{
    CHECK(usual_route() == Route::modes);
    REQUIRE(EVP_default_properties_enable_fips(nullptr, 1) == 1);
    CHECK(usual_route() == Route::evp);
    REQUIRE(EVP_default_properties_enable_fips(nullptr, 0) == 1);
}

TEST_CASE("no bit of an envelope can change unnoticed, and a refusal reveals nothing")
{
    Random random;
    Gcm cipher(random.bytes(Gcm::key_size), GENERATE(Route::modes, Route::evp));
    const Buffer plain = random.bytes(GENERATE(1, 40, 1959));
    const Buffer sealed = sealed_envelope(cipher, {}, plain);
    for (std::size_t bit = 0; bit < 8 * sealed.size(); ++bit) {
        Buffer damaged = sealed;
        damaged[bit / 8] ^= 1U << (bit % 8);
        Buffer out(plain.size());
        const std::optional<Envelope> envelope = Envelope::parse(damaged);
        const bool is_accepted =
            envelope && envelope->key_id() == 42 &&
            (envelope->is_authentic(cipher, {}) || envelope->open(cipher, {}, out.data()));
        REQUIRE_FALSE(is_accepted);
        REQUIRE(out == Buffer(plain.size()));
    }
}

TEST_CASE("a chunk opens only as that chunk of that value")
{
    Gcm cipher(Random().bytes(Gcm::key_size));
    const Buffer sealed = sealed_envelope(cipher, Envelope::chunk_context(7, 1), hex("c0ffee"));
    const Envelope envelope = required(Envelope::parse(sealed));
    Buffer out(3);
    CHECK_FALSE(envelope.open(cipher, Envelope::chunk_context(7, 2), out.data()));
    CHECK_FALSE(envelope.open(cipher, Envelope::chunk_context(8, 1), out.data()));
    CHECK_FALSE(envelope.open(cipher, {}, out.data()));
    CHECK(envelope.open(cipher, Envelope::chunk_context(7, 1), out.data()));
    CHECK(out == hex("c0ffee"));
}

TEST_CASE("nonces do not repeat, not in a forked child either")
{
    Gcm cipher(Random().bytes(Gcm::key_size));
    std::set<Buffer> seen{next_nonce(cipher)};
    std::array<int, 2> channel{};
    REQUIRE(pipe(channel.data()) == 0);
    const pid_t child = fork();
    if (child == 0)
        _exit(write(channel[1], next_nonce(cipher).data(), sizeof(Gcm::Nonce)) > 0 ? 0 : 1);
    Buffer childs(sizeof(Gcm::Nonce));
    REQUIRE(read(channel[0], childs.data(), childs.size()) == sizeof(Gcm::Nonce));
    waitpid(child, nullptr, 0);

    seen.insert(childs);
    for (int i = 0; i < 10000; ++i)
        seen.insert(next_nonce(cipher));
    CHECK(seen.size() == 10002);
}

TEST_CASE("a key record gives its key back to its principal key only")
{
    const Secret key = Secret::random(Gcm::key_size);
    const Secret principal = Secret::random(Gcm::key_size);
    Buffer bytes = copy_of(
        KeyRecord::wrap(99, key, {1663, 16400}, ProviderType{1}, "ключ 1", principal).bytes());
    CHECK(std::ranges::search(bytes, key.bytes()).empty());

    const KeyRecord record = required(KeyRecord::parse(bytes));
    CHECK(record.id() == 99);
    CHECK(record.storage() == Storage{1663, 16400});
    CHECK(record.principal_name() == "ключ 1");
    CHECK(record.unwrap(principal) == key);
    CHECK(cause_of([&] { std::ignore = record.unwrap(key); }) == Cause::key_wrong);

    for (std::size_t size = 0; size < bytes.size(); ++size)
        REQUIRE_FALSE(KeyRecord::parse(ConstBytes(bytes).first(size)));
    bytes[12] ^= 1; // the key's id
    CHECK(cause_of([&] { std::ignore = required(KeyRecord::parse(bytes)).unwrap(principal); }) ==
          Cause::key_wrong);
}

TEST_CASE("a key record's row has its locator, and a record in memory only a fingerprint")
{
    const Secret key = Secret::random(32);
    const std::string locator(GENERATE(std::size_t{1}, KeyRecord::max_locator_size), 'L');
    const KeyRecord record = KeyRecord::wrap(1, key, {}, ProviderType{4}, "main", key, locator);
    CHECK(record.bytes().size() == 109 + 4 + 8);
    std::string row = std::string(text_of(record.bytes())) + locator;
    for (const ConstBytes bytes : {record.bytes(), bytes_of(row)}) {
        const KeyRecord parsed = required(KeyRecord::parse(bytes));
        CHECK(parsed.locator() == locator);
        CHECK(parsed.principal_name() == "main");
        CHECK(parsed.unwrap(key) == key);
    }
    CHECK(!KeyRecord::parse(bytes_of(row + "L")));
    row[109 + 4] ^= 1;
    CHECK(!KeyRecord::parse(bytes_of(row)));
    CHECK(!KeyRecord::parse(bytes_of(row).first(record.bytes().size())));
    CHECK(cause_of([&] {
              KeyRecord::wrap(1, key, {}, ProviderType{4}, "main", key, std::string(1537, 'L'));
          }) == Cause::not_configured);
}

TEST_CASE("a key record stores its provider by a number that never changes")
{
    const Secret key(Gcm::key_size);
    for (const auto& [name, number] : {std::pair{"file", 1}, {"vault", 2}, {"kmip", 3}}) {
        const auto kinds = provider_kinds();
        const auto kind = std::ranges::find(kinds, std::string_view(name), &ProviderKind::name);
        REQUIRE(kind != kinds.end());
        CHECK(KeyRecord::wrap(1, key, {}, (*kind)->type, "main", key).bytes()[1] == number);
    }
}
