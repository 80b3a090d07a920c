// What tde_heap.verify() finds in one table, and how it gets past the errors that damage raises.
#pragma once

#include "tdeoutput/core/formats/envelope.hpp"
#include "tdeoutput/pg/result_set.hpp"

namespace tde::audit {

struct Damage {
    enum class Kind : std::uint8_t { page, row, toast_chunk, toast_value, index_entry, index };

    Kind kind;
    const char* detail;
    BlockNumber block = InvalidBlockNumber;
    OffsetNumber item = InvalidOffsetNumber;
    ItemPointerData row{}; // the table's row that it affects, if that is known
};

class Report {
public:
    Report(const pg::ResultSet& result, Relation table) : result_(&result), table_(table) {}

    void add(Relation object, const Damage& damage);
    // Once for each key. What is under it goes unchecked, and is not damaged for all that we know.
    void add_missing_key(std::optional<KeyId> key, const Failure& failure);

    [[nodiscard]] bool lacks(KeyId key) const;
    [[nodiscard]] bool lacks_any_key() const { return missing_keys_ != NIL; }
    [[nodiscard]] std::size_t damage_count() const { return damage_count_; }

private:
    const pg::ResultSet* result_;
    Relation table_;
    MemoryContext memory_ = CurrentMemoryContext;
    List* missing_keys_ = NIL;
    std::size_t damage_count_ = 0;
};

// Runs `body` in a subtransaction. Returns its error if that may come from damage or is
// `tolerated`, and otherwise raises it. Null if there was none.
const ErrorData* catch_damage(void (*body)(const void*), const void* argument, int tolerated);

template <typename Body>
const ErrorData* catch_damage(const Body& body, int tolerated = ERRCODE_DATA_CORRUPTED)
{
    return catch_damage([](const void* call) { (*static_cast<const Body*>(call))(); }, &body,
                        tolerated);
}

// Its message and detail, as sentences.
const char* describe(const ErrorData& error);

} // namespace tde::audit
