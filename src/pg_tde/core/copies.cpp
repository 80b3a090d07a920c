#include "tdeoutput/pg_tde/core/copies.hpp"

#include "tdeoutput/core/io/files.hpp"
#include "tdeoutput/pg_tde/core/directory.hpp"

#include <algorithm>
#include <charconv>

namespace tde::pg_tde {
namespace {

constexpr std::size_t max_copy_size = std::size_t{256} << 20;

// The name is "<database>_<xid>".
std::optional<CopyFile> describe(const std::string& path)
{
    CopyFile file{path, 0, 0};
    const char* end = path.data() + path.size();
    const char* rest = std::from_chars(&path[path.rfind('/') + 1], end, file.database).ptr;
    if (rest == end || *rest != '_' || std::from_chars(rest + 1, end, file.xid).ptr != end)
        return std::nullopt;
    return file;
}

} // namespace

bool KeyCopies::keep(std::uint32_t database, std::uint64_t xid, std::uint64_t lsn,
                     std::span<const FileNumber> files) const
{
    const KeyDirectory keys(key_directory_, database);
    if (!keys.exists())
        return false;
    KeyFiles current = keys.read_keys();
    std::erase_if(current.entries, [&](const KeyEntry& entry) {
        return !std::ranges::binary_search(files, entry.file);
    });
    if (current.entries.empty())
        return false;
    write_new_file(directory() + "/" + std::to_string(database) + "_" + std::to_string(xid),
                   serialize({lsn, current.principal, current.entries}));
    return true;
}

std::vector<CopyFile> KeyCopies::list() const
{
    std::vector<CopyFile> files;
    for (const std::string& path : files_in(directory()))
        if (std::optional<CopyFile> file = describe(path))
            files.push_back(std::move(*file));
    return files;
}

std::optional<KeyCopies::Copy> KeyCopies::find(std::uint32_t database, FileNumber file,
                                               std::uint64_t lsn)
{
    std::map<std::string, CopiedEntries> present;
    for (const CopyFile& listed : list()) {
        if (listed.database != database)
            continue;
        if (auto known = read_.extract(listed.path))
            present.insert(std::move(known));
        else if (const auto bytes = read_file_if_present(listed.path, max_copy_size))
            if (std::optional<CopiedEntries> kept = parse_copied_entries(bytes->bytes()))
                present.emplace(listed.path, std::move(*kept));
    }
    read_ = std::move(present);

    std::optional<Copy> copy;
    std::uint64_t earliest = UINT64_MAX;
    for (const auto& [path, kept] : read_)
        if (const auto entry = std::ranges::find(kept.entries, file, &KeyEntry::file);
            entry != kept.entries.end() && kept.lsn > lsn && kept.lsn < earliest) {
            earliest = kept.lsn;
            copy = {kept.principal, entry->wrapped};
        }
    return copy;
}

} // namespace tde::pg_tde
