#include "tdeoutput/monitor/findings.hpp"

#include "tdeoutput/core/io/files.hpp"
#include "tdeoutput/pg/registry.hpp"

namespace tde::monitor {
namespace {

pg::Registry<TableCheck> checks;

} // namespace

void Findings::add(const char* finding, const char* object, const char* detail,
                   const char* remedy) const
{
    result_.add({CStringGetTextDatum(finding), CStringGetTextDatum(object),
                 CStringGetTextDatum(detail), CStringGetTextDatum(remedy)});
}

void Findings::add(const char* finding, const char* object, const Failure& failure) const
{
    CHECK_FOR_INTERRUPTS(); // the failure may be a cancelled call
    add(finding, object, failure.detail.data(), pg::usual_remedy(failure.cause));
}

void Findings::check_secret_file(const char* path) const
{
    Exposure exposure{};
    const char* name = pg::printable_path(path);
    pg::run_core("could not examine a file", [&] { exposure = exposure_of(path, DataDir); });
    if (exposure.is_within_directory)
        add("keyring_in_data_directory", name,
            "Every base backup, and whoever takes the disk, has the keys with the data.",
            "Move the file to another volume. Give tde_heap its new path; for pg_tde, which "
            "cannot change a path, leave a symbolic link in its place.");
    if (exposure.is_open_to_others)
        add("keyring_open_to_others", name, "Users other than its owner have access to it.",
            "Run chmod 600 on the file, and rotate the principal key.");
}

void add_table_check(TableCheck check)
{
    checks.add(check);
}

std::span<const TableCheck> table_checks() noexcept
{
    return checks.entries();
}

} // namespace tde::monitor
