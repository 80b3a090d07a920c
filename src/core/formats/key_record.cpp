#include "tdeoutput/core/formats/key_record.hpp"

#include "tdeoutput/core/base/failure.hpp"

#include <algorithm>
#include <unordered_map>

namespace tde {
namespace {

// By fingerprint. It grows by at most one with each rotation that the process sees.
std::unordered_map<std::uint64_t, std::string> known_locators;

// FNV-1a
std::uint64_t fingerprint_of(std::string_view locator) noexcept
{
    std::uint64_t hash = 0xCBF29CE484222325;
    for (const std::uint8_t byte : bytes_of(locator))
        hash = (hash ^ byte) * 0x100000001B3;
    return hash;
}

// False unless that is the locator's fingerprint. An empty locator stands for one that is known.
bool learn_locator(std::uint64_t fingerprint, std::string_view locator) noexcept
{
    if (const auto known = known_locators.find(fingerprint); known != known_locators.end())
        return locator.empty() || locator == known->second;
    Failure ignored;
    return !locator.empty() && locator.size() <= KeyRecord::max_locator_size &&
           fingerprint_of(locator) == fingerprint &&
           attempt(ignored, [&] { known_locators.emplace(fingerprint, locator); });
}

} // namespace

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
                          std::string_view principal_name, const Secret& principal_key,
                          std::string_view locator)
{
    check_principal_name(principal_name);
    if (locator.size() > max_locator_size)
        throw Error(Cause::not_configured, "What leads to the principal key takes more than " +
                                               std::to_string(max_locator_size) + " bytes.");
    KeyRecord record;
    record.bytes_[0] = locator.empty() ? version_without_locator : version_with_locator;
    record.bytes_[1] = static_cast<std::uint8_t>(provider);
    record.bytes_[2] = static_cast<std::uint8_t>(principal_name.size());
    record.set_storage(storage);
    record.set_status({});
    Gcm cipher(principal_key.bytes());
    Envelope::seal(cipher, id, bytes_at(&id, sizeof id), key.bytes().first(Gcm::key_size),
                   &record.bytes_[envelope_offset]);
    std::ranges::copy(bytes_of(principal_name), &record.bytes_[fixed_size]);
    if (record.has_locator()) {
        store(&record.bytes_[record.fingerprint_offset()], fingerprint_of(locator));
        if (!learn_locator(record.fingerprint(), locator))
            throw std::bad_alloc();
    }
    return record;
}

std::optional<KeyRecord> KeyRecord::parse(ConstBytes bytes) noexcept
{
    if (bytes.size() <= fixed_size || bytes[2] == 0)
        return std::nullopt;
    KeyRecord record;
    std::ranges::copy(bytes.first(std::min(bytes.size(), record.bytes_.size())),
                      record.bytes_.begin());
    const std::size_t size = record.bytes().size();
    const bool is_whole =
        record.has_locator() ? bytes.size() >= size &&
                                   learn_locator(record.fingerprint(), text_of(bytes.subspan(size)))
                             : bytes[0] == version_without_locator && bytes.size() == size;
    if (!is_whole)
        return std::nullopt;
    if (const KeyState state = record.status().state;
        state < KeyState::active || state > KeyState::retired)
        return std::nullopt;
    return record;
}

std::string_view KeyRecord::locator() const noexcept
{
    return has_locator() ? known_locators.find(fingerprint())->second : std::string_view();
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
