#include "tdeoutput/core/providers/shared_keys.hpp"

#include <algorithm>
#include <openssl/sha.h>
#include <thread>

namespace tde {

// `use` gets the source's entry, or null, and the source's digest. It only copies bytes.
template <typename Use>
void SharedKeys::with_entry(std::string_view source, const Use& use) noexcept
{
    Digest digest{}; // a source may hold a token
    if (SHA256(bytes_of(source).data(), source.size(), digest.data()) == nullptr)
        return;
    while (is_locked_.test_and_set(std::memory_order_acquire))
        std::this_thread::yield();
    auto* found = std::ranges::find(entries_, digest, &Entry::source);
    use(found != entries_.end() ? found : nullptr, digest);
    is_locked_.clear(std::memory_order_release);
}

std::optional<Secret> SharedKeys::find(std::string_view source)
{
    Secret key(max_key_size);
    std::size_t size = 0;
    with_entry(source, [&](const Entry* entry, const Digest&) {
        if (entry != nullptr) {
            size = entry->size;
            std::ranges::copy(entry->key, key.bytes().begin());
        }
    });
    key.shrink_to(size);
    return size > 0 ? std::optional(std::move(key)) : std::nullopt;
}

void SharedKeys::put(std::string_view source, const Secret& key)
{
    const ConstBytes bytes = key.bytes().first(std::min(key.bytes().size(), max_key_size));
    with_entry(source, [&](Entry* entry, const Digest& digest) {
        Entry& target = entry != nullptr ? *entry : entries_[next_++ % entries_.size()];
        target = {digest, {}, static_cast<std::uint8_t>(bytes.size())};
        std::ranges::copy(bytes, target.key.begin());
    });
}

void SharedKeys::forget(std::string_view source) noexcept
{
    with_entry(source, [](Entry* entry, const Digest&) {
        if (entry != nullptr)
            wipe(bytes_at(entry, sizeof *entry));
    });
}

} // namespace tde
