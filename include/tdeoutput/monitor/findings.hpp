// The rows of tdeoutput.check().
#pragma once

#include "tdeoutput/pg/result_set.hpp"

namespace tde::monitor {

class Findings {
public:
    explicit Findings(FunctionCallInfo call) : result_(call) {}

    void add(const char* finding, const char* object, const char* detail, const char* remedy) const;
    void add(const char* finding, const char* object, const Failure& failure) const;
    void check_secret_file(const char* path) const;

private:
    pg::ResultSet result_;
};

// It gets the encrypted tables that are not tde_heap's.
using TableCheck = void (*)(const Findings& findings, std::span<const Oid> tables);

// While the library is loaded.
void add_table_check(TableCheck check);
std::span<const TableCheck> table_checks() noexcept;

} // namespace tde::monitor
