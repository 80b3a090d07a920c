// What a stream knows about each table, as of the change being decoded.
#pragma once

#include "tdeoutput/decode/publications.hpp"
#include "tdeoutput/output/encoder.hpp"

namespace tde::decode {

enum class Format : std::uint8_t {
    plain,
    pg_tde,
    pg_tde_alpha, // encrypted, with key files that we cannot read
    tde_heap,
    key_store, // tde_heap's, which no plugin may see
};

struct Table {
    // When pgoutput last sent a change of one kind.
    struct Sent {
        bool unstreamed;
        uint64 in_streamed_replay;
    };

    Oid oid;
    uint64 epoch; // the cache's, while the entry is valid
    MemoryContext memory;
    Format format;
    Publishing publishing;
    bool is_logged;
    Columns columns; // of encrypted tables only
    std::array<Sent, REORDER_BUFFER_CHANGE_DELETE + 1> sent;
    output::RowEncoder* encoder; // made on first use
};

class TableCache {
public:
    explicit TableCache(LogicalDecodingContext* context) noexcept : context_(context) {}

    // Valid until the next call.
    Table& describe(Relation relation)
    {
        if (last_ == nullptr || last_->oid != RelationGetRelid(relation) || last_->epoch != epoch_)
            look_up(relation);
        return *last_;
    }

    // InvalidOid stands for all tables.
    void invalidate(Oid relation);

private:
    static constexpr uint64 never = 0;

    void look_up(Relation relation);
    void build(Table& table, Relation relation);
    void drop_invalid_entries();

    LogicalDecodingContext* context_;
    HTAB* tables_ = nullptr;
    Table* last_ = nullptr;
    uint64 epoch_ = never + 1;
    long entry_limit_ = 0;
};

} // namespace tde::decode
