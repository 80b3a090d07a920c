// A sealed B-tree is the server's own, run on values that it cannot read. It gets a shadow of the
// index, whose columns are ciphertext and whose comparison functions are ours.
#pragma once

#include "tdeoutput/indexes/column.hpp"

namespace tde::indexes {

class SealedIndex {
public:
    // It lives until `memory` goes, which must be no later than the index's cache entry.
    static SealedIndex* make(Relation index, MemoryContext memory);

    explicit SealedIndex(Relation index) : index_(index), keys_(index) {}
    SealedIndex(const SealedIndex&) = delete;
    SealedIndex& operator=(const SealedIndex&) = delete;
    SealedIndex(SealedIndex&&) = delete;
    SealedIndex& operator=(SealedIndex&&) = delete;
    ~SealedIndex();

    // Good until the end of the transaction, or of the use of the index.
    Relation shadow();

    // What a shadow has in place of the index's own.
    struct Disguise {
        TupleDesc columns;
        Oid* families;
        Oid* types;
        FmgrInfo* support;

        // Returns what the relation had.
        Disguise put_on(Relation relation) const;
    };
    [[nodiscard]] const Disguise& disguise() const { return disguise_; }

    IndexKeys& keys() { return keys_; }
    Column& column(int number) { return columns_[number]; }

    // Under the key of IndexKeys::prepare_to_write(). Raises an error if it is too long for a page.
    IndexTuple seal_entry(const Datum* values, const bool* nulls, ItemPointerData position,
                          Relation table);
    // As the server would have stored it.
    IndexTuple open_entry(IndexTuple sealed);

private:
    void describe_columns();

    Relation index_;
    IndexKeys keys_;
    std::span<Column> columns_;
    TupleDesc plain_columns_ = nullptr;
    Disguise disguise_{};
    RelationData shadow_{};
    BTOptions options_{};
};

} // namespace tde::indexes
