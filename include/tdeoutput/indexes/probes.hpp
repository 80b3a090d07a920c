// Turns a scan's keys into those of the shadow's scan, which hold probes and call our functions.
#pragma once

#include "tdeoutput/indexes/sealed_index.hpp"

namespace tde::indexes {

class Probes {
public:
    // In the current memory context.
    Probes(SealedIndex& index, int key_count);

    // Valid until the next call, and as long as the values of `keys`.
    std::span<ScanKeyData> translate(const ScanKeyData* keys);

    // Whether a key was left out, because its operator family cannot compare it with the others.
    [[nodiscard]] bool needs_recheck() const { return needs_recheck_; }

    void release();

private:
    // What the catalog says about a key. A scan's keys seldom change but in their values.
    struct Plan {
        AttrNumber column;
        Oid subtype;
        bool is_array;
        bool is_left_out;
        Probe probe;
        FmgrInfo order;
        FmgrInfo own_order;
    };

    void make_plans(const ScanKeyData* keys);
    bool plan_comparisons(Plan& plan, std::span<const Plan> earlier);
    Datum translate_row(Datum members);
    Datum translate_array(const Plan& plan, Datum array);
    MemoryContext key_memory();

    SealedIndex* index_;
    MemoryContext scan_memory_;
    MemoryContext key_memory_ = nullptr; // emptied by each translation
    std::span<Plan> plans_;
    ScanKeyData* keys_;
    bool needs_recheck_ = false;
};

} // namespace tde::indexes
