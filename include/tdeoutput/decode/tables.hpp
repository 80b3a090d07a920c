// What a stream knows about each table, as of the change being decoded.
#pragma once

#include "tdeoutput/pg/rows.hpp"

extern "C" {
#include "catalog/pg_publication.h"
}

namespace tde::decode {

enum class Format : std::uint8_t {
    plain,
    pg_tde,
    pg_tde_alpha, // encrypted, with key files that we cannot read
    tde_heap,
    key_store, // tde_heap's, which no plugin may see
};

struct Table {
    Oid oid;
    bool is_valid;
    Format format;
    // The rest is set for encrypted tables only.
    MemoryContext memory;
    Columns columns;
    PublicationActions published;
};

class TableCache {
public:
    explicit TableCache(LogicalDecodingContext* context) noexcept : context_(context) {}

    // Valid until the next call.
    const Table& describe(Relation relation)
    {
        if (last_ == nullptr || last_->oid != RelationGetRelid(relation) || !last_->is_valid)
            look_up(relation);
        return *last_;
    }

    // InvalidOid stands for all tables.
    void invalidate(Oid relation);

private:
    void look_up(Relation relation);
    void build(Table& table, Relation relation);
    void drop_invalid_entries();

    LogicalDecodingContext* context_;
    HTAB* tables_ = nullptr;
    Table* last_ = nullptr;
    long invalidations_ = 0;
};

} // namespace tde::decode
