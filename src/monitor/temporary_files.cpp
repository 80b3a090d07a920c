#include "tdeoutput/monitor/temporary_files.hpp"

#include "tdeoutput/core/io/files.hpp"
#include "tdeoutput/keys/encrypted_tables.hpp"
#include "tdeoutput/pg/errors.hpp"

#include <sys/stat.h>

extern "C" {
#include "storage/fd.h"
#include "utils/guc.h"
}

namespace tde::monitor {
namespace {

// Relative to the data directory.
const char* directory_of(Oid tablespace)
{
    auto* path = static_cast<char*>(palloc(MAXPGPATH));
    TempTablespacePath(path, tablespace);
    return path;
}

bool is_in_data_directory(const char* path)
{
    Exposure exposure{};
    pg::run_core("could not examine a directory", [&] { exposure = exposure_of(path, DataDir); });
    return exposure.is_within_directory;
}

// A mount point, or a link that leads out of the data directory. Whether that place is encrypted
// is more than the server can tell.
bool has_been_moved(const char* directory)
{
    char* parent = pstrdup(directory);
    get_parent_directory(parent);
    struct stat own{};
    struct stat above{};
    if (lstat(directory, &own) != 0 || stat(parent, &above) != 0)
        return false;
    return S_ISLNK(own.st_mode) ? !is_in_data_directory(directory) : own.st_dev != above.st_dev;
}

bool has_files(const char* directory)
{
    DIR* listing = AllocateDir(directory);
    if (listing == nullptr)
        return false;
    const dirent* entry = nullptr;
    do
        entry = ReadDir(listing, directory);
    while (entry != nullptr && entry->d_name[0] == '.');
    FreeDir(listing);
    return entry != nullptr;
}

// Null while there is no sign that the directory matters. The whole volume may be encrypted.
const char* describe_use(const char* directory)
{
    if (*GetConfigOption("temp_tablespaces", false, false) != '\0')
        return "Cursors, RETURNING and roles without CREATE on the tablespace ignore "
               "temp_tablespaces, and write their temporary files there, in the clear.";
    if (has_files(directory))
        return "It holds temporary files, and those of queries are in the clear.";
    return nullptr;
}

} // namespace

void check_temporary_files(const Findings& findings, std::span<const Oid> other_tables)
{
    const char* directory = directory_of(MyDatabaseTableSpace);
    const char* use = describe_use(directory);
    if (use == nullptr || has_been_moved(directory))
        return;
    if (!other_tables.empty() || pg::any_relation({}, [](const FormData_pg_class& relation) {
            return keys::is_tde_heap_table(relation);
        }))
        findings.add("temporary_files_in_the_clear", pg::printable_path(directory), use,
                     "Make that directory a symbolic link to one on an encrypted volume, or a "
                     "mount point. Do so on each standby too.");
}

} // namespace tde::monitor
