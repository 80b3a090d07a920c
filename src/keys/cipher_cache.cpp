#include "tdeoutput/keys/cipher_cache.hpp"

namespace tde::keys {

UnwrappedKey* CipherCache::find(KeyId id) noexcept
{
    const auto found = by_id_.find(id);
    if (found == by_id_.end())
        return nullptr;
    keys_.splice(keys_.begin(), keys_, found->second);
    return &keys_.front();
}

UnwrappedKey* CipherCache::add(KeyId id, Secret key)
{
    const auto mark_of = [](KeyId of) { return static_cast<std::uint16_t>(of >> 48); };
    if (keys_.size() >= room_) {
        evicted_.resize(4 * most_room);
        if (room_ < most_room && evicted_[id % evicted_.size()] == mark_of(id)) {
            ++room_;
        } else {
            const KeyId oldest = keys_.back().id;
            evicted_[oldest % evicted_.size()] = mark_of(oldest);
            by_id_.erase(oldest);
            keys_.pop_back();
        }
    }
    std::list<UnwrappedKey> added; // so that a failure adds nothing
    added.emplace_back(id, std::move(key));
    by_id_.emplace(id, added.begin());
    keys_.splice(keys_.begin(), added);
    return &keys_.front();
}

void CipherCache::clear() noexcept
{
    by_id_.clear();
    keys_.clear();
}

} // namespace tde::keys
