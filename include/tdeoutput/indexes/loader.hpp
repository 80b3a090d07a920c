// Writes a B-tree from its sealed entries in order, a level above each level that fills a page.
#pragma once

#include "tdeoutput/indexes/new_page.hpp"

namespace tde::indexes {

class Loader {
public:
    Loader(Relation shadow, bool may_deduplicate);

    // An entry, or a list of equal ones. It is copied.
    void add(IndexTuple entry) { add(leaves_, entry); }

    struct Root {
        BlockNumber block;
        uint32 level;
    };
    Root finish();

private:
    struct Level;

    void add(Level*& level, IndexTuple entry);
    Level* begin_level(uint32 number);
    [[nodiscard]] bool is_full(Level& level, IndexTuple next) const;
    void write_page(Level& level, IndexTuple high_key, OffsetNumber last, BlockNumber next);
    void turn_page(Level& level);
    void link_from_above(Level& level, BlockNumber block);

    Relation shadow_;
    BTScanInsert comparison_;
    BufferAccessStrategy strategy_ = nullptr;
    Level* leaves_ = nullptr;
};

} // namespace tde::indexes
