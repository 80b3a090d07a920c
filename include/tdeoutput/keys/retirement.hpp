// When a key is retired, and its erasure. No DROP or rewrite has to record anything: a key is
// retired when one snapshot shows it, and no table with its file. So no crash can lose that, and
// an open, prepared or rolled-back DROP retires nothing.
#pragma once

#include "tdeoutput/horizon/slots.hpp"
#include "tdeoutput/keys/key_store.hpp"

namespace tde::keys {

// The relation keys and the tables' files, as of one snapshot, in the current memory context.
class Inventory {
public:
    Inventory(Relation store, Snapshot snapshot);
    // Opens the store itself, and holds no lock afterwards.
    static Inventory take(Snapshot snapshot);

    [[nodiscard]] std::span<StoredKey> keys() const { return keys_; }
    // InvalidOid if the key is retired.
    [[nodiscard]] Oid table_of(const KeyRecord& record) const;

private:
    struct File {
        Oid number;
        Oid tablespace;
        Oid table;
    };

    std::span<StoredKey> keys_;
    std::span<File> files_;    // by number
    std::span<Oid> relations_; // sorted
};

// Slots need a retired key until their horizon reaches this.
horizon::WideXid needed_until(const KeyRecord& record);

struct Erasure {
    std::size_t count;
    horizon::WideXid awaited_horizon; // at which the next key can go, or horizon::no_horizon
};

// Erases the retired keys that no slot needs. The caller holds lock_to_add_keys, and must commit.
Erasure erase_retired_keys(Relation store);

} // namespace tde::keys
