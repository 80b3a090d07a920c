#include "tdeoutput/core/formats/key_record.hpp"

#include "tdeoutput/core/base/failure.hpp"

#include <algorithm>

namespace tde {

void check_principal_name(std::string_view name)
{
    if (name.empty() || name.size() > KeyRecord::max_name_size)
        throw Error(Cause::bad_name, "The name of a principal key has 1 to 255 bytes.");
    if (name.front() == ' ' || name.back() == ' ' ||
        std::ranges::any_of(bytes_of(name), [](std::uint8_t c) { return c < ' ' || c == 0x7F; }))
        throw Error(Cause::bad_name, "The name of a principal key has no control character, and "
                                     "no space at either end.");
}

KeyRecord KeyRecord::wrap(KeyId id, const Secret& key, Storage storage, ProviderType provider,
                          std::string_view principal_name, const Secret& principal_key)
{
    check_principal_name(principal_name);
    KeyRecord record;
    record.bytes_[0] = version;
    record.bytes_[1] = static_cast<std::uint8_t>(provider);
    record.bytes_[2] = static_cast<std::uint8_t>(principal_name.size());
    record.set_storage(storage);
    record.set_status({});
    Gcm cipher(principal_key.bytes());
    Envelope::seal(cipher, id, bytes_at(&id, sizeof id), key.bytes().first(Gcm::key_size),
                   &record.bytes_[envelope_offset]);
    std::ranges::copy(bytes_of(principal_name), &record.bytes_[fixed_size]);
    return record;
}

std::optional<KeyRecord> KeyRecord::parse(ConstBytes bytes) noexcept
{
    if (bytes.size() <= fixed_size || bytes[0] != version || bytes.size() != fixed_size + bytes[2])
        return std::nullopt;
    KeyRecord record;
    std::ranges::copy(bytes, record.bytes_.begin());
    if (const KeyState state = record.status().state;
        state < KeyState::active || state > KeyState::retired)
        return std::nullopt;
    return record;
}

void KeyRecord::erase() noexcept
{
    std::fill(&bytes_[secret_offset], &bytes_[status_offset], 0);
}

bool KeyRecord::is_erased() const noexcept
{
    return std::all_of(&bytes_[secret_offset], &bytes_[status_offset],
                       [](std::uint8_t byte) { return byte == 0; });
}

void KeyRecord::make_tombstone(std::time_t erased_at) noexcept
{
    erase();
    set_status({.state = KeyState::retired});
    store<std::int64_t>(&bytes_[time_offset], erased_at);
}

std::optional<std::time_t> KeyRecord::erased_at() const noexcept
{
    const auto time = load<std::int64_t>(&bytes_[time_offset]);
    if (status().state != KeyState::retired || time == 0 || !is_erased())
        return std::nullopt;
    return time;
}

Secret KeyRecord::unwrap(const Secret& principal_key) const
{
    const KeyId key_id = id();
    const auto envelope = Envelope::parse(bytes().subspan(envelope_offset, envelope_size));
    Gcm cipher(principal_key.bytes());
    Secret key(Gcm::key_size);
    if (!envelope || !envelope->open(cipher, bytes_at(&key_id, sizeof key_id), key.bytes().data()))
        throw Error(Cause::key_wrong, "A key fails authentication under its principal key.");
    return key;
}

} // namespace tde
