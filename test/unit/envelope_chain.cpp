#include "tdeoutput/core/formats/envelope_chain.hpp"

#include "support.hpp"

#include <numeric>

using namespace tde;
using namespace tde::test;
using envelope_chain::piece_size;

namespace {

constexpr envelope_chain::Label label{1, 2, 3, 4, 5};
constexpr std::size_t whole_envelope = piece_size + Envelope::overhead;

Buffer message(std::size_t size)
{
    Buffer plain(size);
    std::iota(plain.begin(), plain.end(), std::uint8_t{7});
    return plain;
}

Buffer sealed_chain(Gcm& cipher, const Buffer& plain)
{
    Buffer sealed(envelope_chain::sealed_size(plain.size()));
    envelope_chain::seal(cipher, 42, label, plain, sealed.data());
    return sealed;
}

} // namespace

TEST_CASE("A chain of envelopes holds a message of any length")
{
    Gcm cipher(message(Gcm::key_size));
    for (const std::size_t size :
         {std::size_t{1}, piece_size - 1, piece_size, piece_size + 1, 5 * piece_size}) {
        const Buffer sealed = sealed_chain(cipher, message(size));
        REQUIRE(envelope_chain::plain_size(sealed.size()) == size);
        Buffer opened(size);
        REQUIRE(envelope_chain::open(cipher, label, sealed, opened.data()));
        CHECK(opened == message(size));
    }
    for (const std::size_t size : {std::size_t{0}, Envelope::overhead, whole_envelope + 1})
        CHECK_FALSE(envelope_chain::plain_size(size));
}

TEST_CASE("A chain opens only whole, in order and under its label")
{
    Gcm cipher(message(Gcm::key_size));
    const Buffer plain = message(3 * piece_size);
    Buffer sealed = sealed_chain(cipher, plain);
    Buffer opened(plain.size());
    envelope_chain::Label expected = label;
    const Bytes second = Bytes(sealed).subspan(whole_envelope, whole_envelope);

    SECTION("another label")
    {
        expected[4] ^= 1;
    }
    SECTION("a changed byte")
    {
        sealed.back() ^= 1;
    }
    SECTION("without its last envelope")
    {
        sealed.resize(2 * whole_envelope);
    }
    SECTION("two envelopes swapped")
    {
        std::ranges::swap_ranges(second, Bytes(sealed).last(whole_envelope));
    }
    SECTION("with an envelope of another chain")
    {
        const Buffer other = sealed_chain(cipher, plain);
        std::ranges::copy(ConstBytes(other).subspan(whole_envelope, whole_envelope),
                          second.begin());
    }
    CHECK_FALSE(envelope_chain::open(cipher, expected, sealed, opened.data()));
}
