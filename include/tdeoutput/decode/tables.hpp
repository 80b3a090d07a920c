// What a stream knows about each table, as of the change being decoded.
#pragma once

#include "tdeoutput/decode/row_format.hpp"
#include "tdeoutput/decode/send/encoder.hpp"

namespace tde::decode {

// What pgoutput does with one kind of change of a table. See probe.hpp.
enum class Sending : std::uint8_t { unknown, never, through_pgoutput, verbatim };

struct Table {
    // When pgoutput last wrote a change.
    struct Sent {
        bool unstreamed;
        uint64 in_streamed_replay;
    };

    Oid oid;
    uint64 epoch;      // the cache's, while the entry is valid
    RowFormat* format; // null for a plain table
    bool is_key_store; // which no plugin may see
    bool is_examined;  // for row filters
    bool is_logged;
    Columns columns; // of encrypted tables only
    std::array<Sending, REORDER_BUFFER_CHANGE_DELETE + 1> sending;
    Sent sent;
    RowEncoder* encoder; // made on first use
};

class TableCache {
public:
    using Formats = std::vector<std::unique_ptr<RowFormat>>;

    TableCache(LogicalDecodingContext* context, const Formats& formats) noexcept
        : context_(context), formats_(formats)
    {
    }

    // Valid until the next call.
    Table& describe(Relation relation)
    {
        if (last_ == nullptr || last_->oid != RelationGetRelid(relation) || last_->epoch != epoch_)
            look_up(relation);
        return *last_;
    }

    // For the table that was described last.
    RowEncoder& encoder_of(Table& table, Relation relation, bool is_binary);

    // InvalidOid stands for all tables.
    void invalidate(Oid relation);
    // Grows at each invalidation of all tables.
    [[nodiscard]] uint64 epoch() const { return epoch_; }

private:
    static constexpr uint64 never = 0;

    struct Type {
        Oid oid;
        ValueEncoder values;
    };

    void start_anew();
    void look_up(Relation relation);
    void build(Table& table, Relation relation);
    void drop_invalid_entries();

    LogicalDecodingContext* context_;
    const Formats& formats_;
    MemoryContext memory_ = nullptr;
    uint64 memory_epoch_ = never;
    HTAB* types_ = nullptr;
    HTAB* tables_ = nullptr;
    Table* last_ = nullptr;
    uint64 epoch_ = never + 1;
    long entry_limit_ = 0;
};

} // namespace tde::decode
