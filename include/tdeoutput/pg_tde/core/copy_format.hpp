// Our copy of the key entries that one transaction made pg_tde free. See docs/formats.md.
#pragma once

#include "tdeoutput/pg_tde/core/key_files.hpp"

namespace tde::pg_tde {

struct CopiedEntries {
    std::uint64_t lsn; // no row of these files comes later
    PrincipalName principal;
    std::vector<KeyEntry> entries;
};

std::vector<std::uint8_t> serialize(const CopiedEntries& kept);

// Nothing for a file that is half written or half erased.
std::optional<CopiedEntries> parse_copied_entries(ConstBytes bytes);

} // namespace tde::pg_tde
