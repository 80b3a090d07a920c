// Reads a database's files in pg_tde's directory, without pg_tde's locks.
#pragma once

#include "tdeoutput/pg_tde/core/key_files.hpp"

namespace tde::pg_tde {

class KeyDirectory {
public:
    KeyDirectory(const std::string& directory, std::uint32_t database);

    // False if the database has never had a principal key.
    [[nodiscard]] bool exists() const;

    // One consistent state, also while a rotation replaces the files or after it has crashed.
    [[nodiscard]] KeyFiles read_keys() const;
    [[nodiscard]] std::vector<Provider> read_providers() const;

    // A sentence that says what is wrong with the key files.
    [[nodiscard]] std::string describe_damage(std::string_view flaw) const;

private:
    std::string prefix_;
    std::uint32_t database_;
};

} // namespace tde::pg_tde
