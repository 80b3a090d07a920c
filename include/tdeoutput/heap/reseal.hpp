// Brings a page of a table, or of its TOAST table, under another key. No row moves or gets a new
// version, so indexes, triggers and consumers notice nothing.
#pragma once

#include "tdeoutput/keys/key_store.hpp"

namespace tde::heap {

class Resealer {
public:
    // `table_keys` are all that the table's pages may hold.
    Resealer(Relation table, std::span<const keys::StoredKey> table_keys, KeyId new_key);

    void reseal_page(Relation relation, BlockNumber block, BufferAccessStrategy strategy) const;

private:
    bool reseal(Bytes envelope, ConstBytes context, bool& is_changed, Failure& failure) const;

    Relation table_;
    std::span<const keys::StoredKey> table_keys_;
    KeyId new_key_;
};

} // namespace tde::heap
