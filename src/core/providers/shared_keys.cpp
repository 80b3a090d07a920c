#include "tdeoutput/core/providers/shared_keys.hpp"

#include <algorithm>
#include <atomic>
#include <openssl/evp.h>
#include <thread>

namespace tde {

struct SharedKeys::Entry {
    Digest source;
    std::uint64_t variant;
    std::array<std::uint8_t, max_key_size> key;
    std::uint8_t size; // 0 if the entry is free
    Standing standing;

    [[nodiscard]] ConstBytes bytes() const noexcept { return {key.data(), size}; }
    [[nodiscard]] bool holds(const Secret& other) const noexcept
    {
        return std::ranges::equal(bytes(),
                                  other.bytes().first(std::min(other.bytes().size(), key.size())));
    }
};

struct SharedKeys::Header {
    // A process leaves core code only by returning, or by a death that resets shared memory.
    struct Call {
        Digest source;
        std::uint64_t variant;
        bool is_running;
        bool is_outdated;
    };

    std::atomic_flag is_locked;
    std::size_t count; // of all keys that took a new place, or the oldest's
    std::array<Call, 64> calls;
};

class SharedKeys::Lock {
public:
    explicit Lock(Header& header) noexcept : header_(header)
    {
        while (header_.is_locked.test_and_set(std::memory_order_acquire))
            std::this_thread::yield();
    }
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    Lock(Lock&&) = delete;
    Lock& operator=(Lock&&) = delete;
    ~Lock() { header_.is_locked.clear(std::memory_order_release); }

private:
    Header& header_;
};

std::size_t SharedKeys::size_for(std::size_t keys) noexcept
{
    return sizeof(Header) + keys * sizeof(Entry);
}

SharedKeys::SharedKeys(Bytes memory) noexcept
    : header_(reinterpret_cast<Header*>(memory.data())),
      entries_(reinterpret_cast<Entry*>(memory.data() + sizeof(Header)),
               (memory.size() - sizeof(Header)) / sizeof(Entry))
{
}

// Should this fail, sources share a label, which costs nothing: whoever takes a key proves it.
SharedKeys::Digest SharedKeys::digest_of(std::string_view source) noexcept
{
    Digest digest{};
    EVP_Digest(source.data(), source.size(), digest.data(), nullptr, EVP_sha256(), nullptr);
    return digest;
}

std::span<SharedKeys::Entry> SharedKeys::used() const noexcept
{
    return entries_.first(std::min(header_->count, entries_.size()));
}

std::vector<SharedKey> SharedKeys::find(const KeyLabel& label)
{
    const Digest source = digest_of(label.source);
    std::vector<SharedKey> found;
    const Lock lock(*header_);
    for (const Entry& entry : used())
        if (entry.variant == label.variant && entry.source == source && entry.size > 0)
            found.push_back({Secret(entry.bytes()), entry.standing});
    return found;
}

void SharedKeys::put_locked(const Digest& source, std::uint64_t variant, const Secret& key,
                            Standing standing) noexcept
{
    const std::span<Entry> all = used();
    auto place = std::ranges::find_if(all, [&](const Entry& entry) {
        return entry.variant == variant && entry.source == source && entry.holds(key);
    });
    if (place == all.end())
        place = std::ranges::find(all, 0, &Entry::size);
    Entry& target = place != all.end() ? *place : entries_[header_->count++ % entries_.size()];
    const ConstBytes bytes = key.bytes().first(std::min(key.bytes().size(), max_key_size));
    target = {source, variant, {}, static_cast<std::uint8_t>(bytes.size()), standing};
    std::ranges::copy(bytes, target.key.begin());
}

void SharedKeys::put(const KeyLabel& label, const Secret& key, Standing standing)
{
    const Digest source = digest_of(label.source);
    const Lock lock(*header_);
    put_locked(source, label.variant, key, standing);
}

void SharedKeys::update(const KeyLabel& label, const Secret& key, Standing standing)
{
    const Digest source = digest_of(label.source);
    const Lock lock(*header_);
    for (Entry& entry : used())
        if (entry.variant == label.variant && entry.source == source && entry.holds(key))
            entry.standing = standing;
}

template <typename Test>
void SharedKeys::forget_if(std::string_view source, const Test& is_doomed) noexcept
{
    const Digest digest = digest_of(source);
    const Lock lock(*header_);
    for (Entry& entry : used())
        if (entry.source == digest && is_doomed(entry))
            wipe(bytes_at(&entry, sizeof entry));
    for (Header::Call& call : header_->calls)
        call.is_outdated |= call.source == digest;
}

void SharedKeys::forget(std::string_view source) noexcept
{
    forget_if(source, [](const Entry&) { return true; });
}

void SharedKeys::forget(std::string_view source, const Secret* key) noexcept
{
    forget_if(source, [&](const Entry& entry) { return key != nullptr && entry.holds(*key); });
}

SharedKeys::Turn::Turn(SharedKeys& keys, const KeyLabel& label)
    : keys_(keys), source_(digest_of(label.source)), variant_(label.variant)
{
}

SharedKeys::Turn::~Turn()
{
    const Lock lock(*keys_.header_);
    if (call_)
        keys_.header_->calls[*call_] = {};
}

bool SharedKeys::Turn::try_take()
{
    const Lock lock(*keys_.header_);
    auto& calls = keys_.header_->calls;
    auto* free = std::ranges::find(calls, false, &Header::Call::is_running);
    if (free == calls.end() || std::ranges::any_of(calls, [&](const Header::Call& call) {
            return call.is_running && call.source == source_ && call.variant == variant_;
        }))
        return false;
    *free = {source_, variant_, true, false};
    call_ = free - calls.begin();
    return true;
}

void SharedKeys::Turn::put(const Secret& key, Standing standing)
{
    const Lock lock(*keys_.header_);
    if (call_ && !keys_.header_->calls[*call_].is_outdated)
        keys_.put_locked(source_, variant_, key, standing);
}

} // namespace tde
