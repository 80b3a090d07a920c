// Unwrapped keys, of which the least recently used goes first. Nobody tells a process that a key is
// retired, so there is room for few, and for one more whenever a key that had to go is wanted
// again. The size thus follows the tables in use, not the keys that were ever used. Core code: may
// throw.
#pragma once

#include "tdeoutput/core/formats/key_record.hpp"

#include <list>
#include <unordered_map>
#include <vector>

namespace tde::keys {

struct UnwrappedKey : Gcm {
    UnwrappedKey(KeyId id, Secret key) : Gcm(key.bytes()), id(id), secret(std::move(key)) {}

    KeyId id;
    Secret secret;
};

class CipherCache {
public:
    UnwrappedKey* find(KeyId id) noexcept;
    // For a key that find() lacks.
    UnwrappedKey* add(KeyId id, Secret key);
    void clear() noexcept;

private:
    static constexpr std::size_t least_room = 256;
    static constexpr std::size_t most_room = 16384;

    std::size_t room_ = least_room;
    std::list<UnwrappedKey> keys_; // the most recently used first
    std::unordered_map<KeyId, std::list<UnwrappedKey>::iterator> by_id_;
    std::vector<std::uint16_t> evicted_; // the top bits of their ids, placed by the bottom ones
};

} // namespace tde::keys
