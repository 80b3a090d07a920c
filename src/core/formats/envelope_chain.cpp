#include "tdeoutput/core/formats/envelope_chain.hpp"

#include <algorithm>

namespace tde::envelope_chain {
namespace {

constexpr std::size_t whole_envelope_size = piece_size + Envelope::overhead;

class Context {
public:
    Context(const Label& label, std::uint64_t size) noexcept
    {
        store(bytes_.data(), label);
        store(&bytes_[sizeof label], size);
    }

    void follow(ConstBytes envelope) noexcept
    {
        std::ranges::copy(envelope.last(Gcm::tag_size), bytes_.end() - Gcm::tag_size);
    }

    [[nodiscard]] ConstBytes bytes() const noexcept { return bytes_; }

private:
    std::array<std::uint8_t, sizeof(Label) + sizeof(std::uint64_t) + Gcm::tag_size> bytes_{};
};

} // namespace

std::optional<std::size_t> plain_size(std::size_t sealed) noexcept
{
    const std::size_t count = (sealed + whole_envelope_size - 1) / whole_envelope_size;
    if (count == 0 || sealed - (count - 1) * whole_envelope_size <= Envelope::overhead)
        return std::nullopt;
    return sealed - count * Envelope::overhead;
}

void seal(Gcm& cipher, KeyId key, const Label& label, ConstBytes plain, std::uint8_t* out)
{
    for (Context context(label, plain.size()); !plain.empty();) {
        const ConstBytes piece = plain.first(std::min(plain.size(), piece_size));
        Envelope::seal(cipher, key, context.bytes(), piece, out);
        context.follow({out, piece.size() + Envelope::overhead});
        out += piece.size() + Envelope::overhead;
        plain = plain.subspan(piece.size());
    }
}

bool open(Gcm& cipher, const Label& label, ConstBytes sealed, std::uint8_t* out)
{
    const std::optional<std::size_t> size = plain_size(sealed.size());
    if (!size)
        return false;
    for (Context context(label, *size); !sealed.empty();) {
        const ConstBytes piece = sealed.first(std::min(sealed.size(), whole_envelope_size));
        const std::optional<Envelope> envelope = Envelope::parse(piece);
        if (!envelope || !envelope->open(cipher, context.bytes(), out))
            return false;
        context.follow(piece);
        out += envelope->plain_size();
        sealed = sealed.subspan(piece.size());
    }
    return true;
}

} // namespace tde::envelope_chain
