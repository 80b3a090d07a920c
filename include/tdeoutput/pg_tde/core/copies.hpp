// The directory with wrapped copies of the keys that pg_tde has freed while slots needed them.
#pragma once

#include "tdeoutput/pg_tde/core/copy_format.hpp"

#include <map>

namespace tde::pg_tde {

struct CopyFile {
    std::string path;
    std::uint32_t database;
    std::uint64_t xid; // of the transaction that dropped the files
};

class KeyCopies {
public:
    // Beside pg_tde's own directory.
    explicit KeyCopies(const std::string& pg_tde_directory) : key_directory_(pg_tde_directory) {}

    // Durably copies the entries of `files`, which is sorted. False if they have none.
    [[nodiscard]] bool keep(std::uint32_t database, std::uint64_t xid, std::uint64_t lsn,
                            std::span<const FileNumber> files) const;

    [[nodiscard]] std::vector<CopyFile> list() const;

    struct Copy {
        PrincipalName principal;
        WrappedKey wrapped;
    };
    // From the first drop of that file number after `lsn`.
    [[nodiscard]] std::optional<Copy> find(std::uint32_t database, FileNumber file,
                                           std::uint64_t lsn);

private:
    [[nodiscard]] std::string directory() const { return key_directory_ + "_kept_keys"; }

    std::string key_directory_;
    std::map<std::string, CopiedEntries> read_; // a finished file never changes
};

} // namespace tde::pg_tde
