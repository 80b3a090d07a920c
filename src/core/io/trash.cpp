#include "tdeoutput/core/io/trash.hpp"

#include <algorithm>
#include <fcntl.h>
#include <filesystem>
#include <sys/stat.h>
#include <unistd.h>
#include <utility>

namespace tde {
namespace {

namespace fs = std::filesystem;

// Base backups, pg_rewind and pg_checksums pass over names that start like this, and a restart
// removes only the directory that has exactly that name.
constexpr const char* trash_name = "pgsql_tmp_tde_heap_trash";
// Apart from the trash, because these may be second names of files that are in use.
constexpr const char* held_name = "pgsql_tmp_tde_heap_unlogged";
constexpr std::string_view placeholder_prefix = "empty_";
constexpr std::size_t step_size = std::size_t{64} << 10;

constexpr std::size_t files_per_sync = 128;
// Beyond the first the throttle is lifted. Beyond the second, whoever drops a file overwrites it.
constexpr std::size_t crowded_count = 256;
constexpr std::size_t full_count = 4096;

std::string name_of(const std::string& path)
{
    return fs::path(path).filename();
}

std::vector<std::string> list(const fs::path& directory)
{
    return files_in(directory, Cause::file_unwritable);
}

std::vector<std::string> tablespace_directories(const char* version_directory)
{
    std::vector<std::string> directories{"base"};
    for (const std::string& tablespace : list("pg_tblspc"))
        directories.push_back(fs::path(tablespace) / version_directory);
    return directories;
}

// The server's umask decides on the group's access.
void make_directory(const std::string& path)
{
    require_written(::mkdir(path.c_str(), S_IRWXU | S_IRWXG) == 0 || errno == EEXIST, "create",
                    path);
}

// Every new name has the file's inode number in it, so one that exists names the same file.
void add_name(const std::string& path, const std::string& name)
{
    require_written(::link(path.c_str(), name.c_str()) == 0 || errno == EEXIST, "link", name);
}

// Calls `use(path, status)` for each segment that has blocks.
template <typename Use>
void for_each_segment(const std::string& relation_file, const Use& use)
{
    for (int number = 0;; ++number) {
        const std::string segment =
            relation_file + (number > 0 ? "." + std::to_string(number) : "");
        struct stat status{};
        if (::stat(segment.c_str(), &status) != 0 || status.st_size == 0)
            return;
        use(segment, status);
    }
}

// Counting takes time when there are many, so a process does it only now and then.
bool is_full(const std::string& trash)
{
    static unsigned calls = 0;
    static bool was_full = false;
    if (calls++ % 64 == 0)
        was_full = list(trash).size() >= full_count;
    return was_full;
}

void replace_with_empty_file(const std::string& segment, const struct stat& status,
                             const std::string& trash, std::uint32_t database)
{
    const std::string placeholder =
        trash + "/" + std::string(placeholder_prefix) + std::to_string(::getpid());
    make_directory(trash);
    const FileDescriptor empty(
        ::open(placeholder.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, status.st_mode & ACCESSPERMS));
    require_written(empty.number() >= 0, "create", placeholder);
    add_name(segment, trash + "/" + std::to_string(database) + "_" + std::to_string(status.st_ino));
    require_written(::rename(placeholder.c_str(), segment.c_str()) == 0, "replace", segment);
}

void overwrite_whole(DoomedFile& file)
{
    std::size_t budget = SIZE_MAX;
    file.overwrite(budget);
    file.sync();
}

// A held file is named <database>_<inode>_<its first name>. Any process may do this at any time
// after the server has begun its recovery, or found that it needs none.
void release_held_files(const fs::path& tablespace)
{
    const std::vector<std::string> paths = list(tablespace / held_name);
    for (const std::string& path : paths) {
        const std::string name = name_of(path);
        const std::size_t last_part = name.rfind('_');
        const fs::path first_name =
            tablespace / name.substr(0, name.find('_')) / name.substr(last_part + 1);
        struct stat held{};
        struct stat first{};
        if (::stat(path.c_str(), &held) != 0 && errno == ENOENT)
            continue;
        const bool has_first = ::stat(first_name.c_str(), &first) == 0;
        require_written(held.st_ino != 0 && (has_first || errno == ENOENT), "examine", path);
        if (!has_first || first.st_ino != held.st_ino) {
            make_directory(tablespace / trash_name);
            const fs::path target = tablespace / trash_name / name;
            require_written(::rename(path.c_str(), target.c_str()) == 0 || errno == ENOENT, "move",
                            path);
        }
        require_written(::unlink(path.c_str()) == 0 || errno == ENOENT, "remove", path);
    }
    if (!paths.empty())
        ::rmdir((tablespace / held_name).c_str());
}

std::vector<std::string> trash_in(const fs::path& tablespace)
{
    release_held_files(tablespace);
    std::vector<std::string> paths = list(tablespace / trash_name);
    std::erase_if(paths, [](const std::string& path) {
        return name_of(path).starts_with(placeholder_prefix);
    });
    return paths;
}

void hold_unlogged_indexes_in(const fs::path& database)
{
    constexpr std::string_view suffix = "_init";
    const fs::path held = database.parent_path() / held_name;
    for (const std::string& path : list(database)) {
        // A table's initialization fork is empty.
        if (struct stat init{};
            !path.ends_with(suffix) || ::stat(path.c_str(), &init) != 0 || init.st_size == 0)
            continue;
        for_each_segment(path.substr(0, path.size() - suffix.size()),
                         [&](const std::string& segment, const struct stat& status) {
                             make_directory(held);
                             add_name(segment, held / (name_of(database) + "_" +
                                                       std::to_string(status.st_ino) + "_" +
                                                       name_of(segment)));
                         });
    }
}

} // namespace

void move_to_trash(const std::string& relation_file, std::uint32_t database)
{
    const std::string trash = fs::path(relation_file).parent_path().parent_path() / trash_name;
    for_each_segment(relation_file, [&](const std::string& segment, const struct stat& status) {
        bool is_moved = false;
        Failure ignored;
        attempt(ignored, [&] {
            if (is_full(trash))
                return;
            replace_with_empty_file(segment, status, trash, database);
            is_moved = true;
        });
        if (!is_moved) {
            DoomedFile file(segment);
            overwrite_whole(file);
        }
    });
}

void hold_unlogged_indexes(const char* version_directory)
{
    for (const std::string& tablespace : tablespace_directories(version_directory))
        for (const std::string& path : list(tablespace))
            if (name_of(path).find_first_not_of("0123456789") == std::string::npos)
                hold_unlogged_indexes_in(path);
}

void shred(const std::string& path)
{
    DoomedFile file(path);
    overwrite_whole(file);
    file.remove();
}

void empty_trash(const std::string& tablespace_directory)
{
    release_held_files(tablespace_directory);
    std::ranges::for_each(list(fs::path(tablespace_directory) / trash_name), shred);
}

DoomedFile::DoomedFile(std::string path)
    : path_(std::move(path)),
      file_(::open(path_.c_str(), O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK))
{
    if (file_.number() < 0 && errno == ENOENT)
        return;
    struct stat status{};
    require_written(file_.number() >= 0 && ::fstat(file_.number(), &status) == 0, "open", path_);
    size_ = static_cast<std::size_t>(status.st_size);
}

void DoomedFile::overwrite(std::size_t& budget)
{
    static const std::array<char, step_size> zeros{};
    while (done_ < size_ && budget > 0) {
        const ssize_t count =
            ::pwrite(file_.number(), zeros.data(), std::min({step_size, size_ - done_, budget}),
                     static_cast<off_t>(done_));
        require_written(count > 0, "overwrite", path_);
        done_ += count;
        budget -= count;
    }
#ifdef SYNC_FILE_RANGE_WRITE
    // The disk then works on many small files at once, and one journal commit serves them all.
    ::sync_file_range(file_.number(), 0, 0, SYNC_FILE_RANGE_WRITE);
#endif
}

// Whatever the server's fsync says: unlinking would discard the zeros unwritten.
void DoomedFile::sync() const
{
    require_written(file_.number() < 0 || ::fdatasync(file_.number()) == 0, "sync", path_);
}

// An idle session may have the file open for days, which would keep its blocks allocated.
void DoomedFile::remove() const
{
    if (file_.number() < 0)
        return;
    require_written(::unlink(path_.c_str()) == 0 || errno == ENOENT, "remove", path_);
    if (struct stat status{}; ::fstat(file_.number(), &status) == 0 && status.st_nlink == 0)
        require_written(::ftruncate(file_.number(), 0) == 0, "truncate", path_);
}

bool Trash::has_files_of(std::uint32_t database) const
{
    const std::string prefix = std::to_string(database) + "_";
    for (const std::string& tablespace : tablespace_directories(version_directory_))
        for (const std::string& path : trash_in(tablespace))
            if (name_of(path).starts_with(prefix))
                return true;
    return false;
}

Trash::Progress Trash::shred_some(std::size_t budget)
{
    Progress progress{};
    const auto try_to = [&](const auto& work) {
        Failure failure;
        const bool has_succeeded = attempt(failure, work);
        if (!has_succeeded)
            progress.failure = failure;
        return has_succeeded;
    };

    std::vector<std::string> paths;
    for (const std::string& tablespace : tablespace_directories(version_directory_))
        try_to([&] { std::ranges::move(trash_in(tablespace), std::back_inserter(paths)); });
    progress.is_crowded = paths.size() > crowded_count;
    if (queue_.empty() && open_files_.empty())
        queue_ = std::move(paths);

    const auto overwrite_last = [&] {
        if (!try_to([&] { open_files_.back().overwrite(budget); }))
            open_files_.pop_back();
    };
    if (!open_files_.empty())
        overwrite_last();
    for (; budget > 0 && !queue_.empty() && open_files_.size() < files_per_sync; queue_.pop_back())
        if (try_to([&] { open_files_.emplace_back(queue_.back()); }))
            overwrite_last();

    open_files_.remove_if([&](const DoomedFile& file) { return !try_to([&] { file.sync(); }); });
    open_files_.remove_if([&](const DoomedFile& file) {
        progress.has_written |= !file.is_overwritten() || try_to([&] { file.remove(); });
        return file.is_overwritten();
    });
    return progress;
}

} // namespace tde
