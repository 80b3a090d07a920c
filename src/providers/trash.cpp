#include "tdeoutput/providers/trash.hpp"

#include "tdeoutput/core/failure.hpp"
#include "tdeoutput/providers/files.hpp"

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
constexpr std::string_view placeholder_prefix = "empty_";
constexpr std::size_t step_size = std::size_t{64} << 10;

bool name_starts_with(const std::string& path, std::string_view prefix)
{
    return fs::path(path).filename().string().starts_with(prefix);
}

// Goes on from `done`, and takes what it writes from `budget`. True once the file is gone.
bool overwrite(const std::string& path, std::size_t& done, std::size_t& budget)
{
    static const std::array<char, step_size> zeros{};
    const FileDescriptor file(::open(path.c_str(), O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
    if (file.number() < 0 && errno == ENOENT)
        return true;
    struct stat status{};
    require_written(file.number() >= 0 && ::fstat(file.number(), &status) == 0, "open", path);
    const auto size = static_cast<std::size_t>(status.st_size);
    while (done < size && budget > 0) {
        const ssize_t count =
            ::pwrite(file.number(), zeros.data(), std::min({step_size, size - done, budget}),
                     static_cast<off_t>(done));
        require_written(count > 0, "overwrite", path);
        done += count;
        budget -= count;
    }
    // Whatever the server's fsync says: unlinking would discard the zeros unwritten.
    require_written(::fdatasync(file.number()) == 0, "sync", path);
    if (done < size)
        return false;
    require_written(::unlink(path.c_str()) == 0 || errno == ENOENT, "remove", path);
    return true;
}

} // namespace

void move_to_trash(const std::string& relation_file, std::uint32_t database)
{
    const std::string directory = fs::path(relation_file).parent_path().parent_path() / trash_name;
    const std::string placeholder =
        directory + "/" + std::string(placeholder_prefix) + std::to_string(::getpid());
    for (int number = 0;; ++number) {
        const std::string segment =
            relation_file + (number > 0 ? "." + std::to_string(number) : "");
        struct stat status{};
        if (::stat(segment.c_str(), &status) != 0 || status.st_size == 0)
            return;
        // The server's umask decides on the group's access.
        require_written(::mkdir(directory.c_str(), S_IRWXU | S_IRWXG) == 0 || errno == EEXIST,
                        "create", directory);
        const FileDescriptor empty(::open(placeholder.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC,
                                          status.st_mode & ACCESSPERMS));
        require_written(empty.number() >= 0, "create", placeholder);
        const std::string name =
            directory + "/" + std::to_string(database) + "_" + std::to_string(status.st_ino);
        require_written(::link(segment.c_str(), name.c_str()) == 0, "link", name);
        require_written(::rename(placeholder.c_str(), segment.c_str()) == 0, "replace", segment);
    }
}

void shred(const std::string& path)
{
    std::size_t done = 0;
    std::size_t budget = SIZE_MAX;
    overwrite(path, done, budget);
}

void empty_trash(const std::string& tablespace_directory)
{
    std::ranges::for_each(files_in(fs::path(tablespace_directory) / trash_name), shred);
}

std::vector<std::string> Trash::list() const
{
    std::vector<std::string> paths = files_in(fs::path("base") / trash_name);
    for (const std::string& tablespace : files_in("pg_tblspc"))
        std::ranges::move(files_in(fs::path(tablespace) / version_directory_ / trash_name),
                          std::back_inserter(paths));
    std::erase_if(
        paths, [](const std::string& path) { return name_starts_with(path, placeholder_prefix); });
    return paths;
}

bool Trash::has_files_of(std::uint32_t database) const
{
    const std::string prefix = std::to_string(database) + "_";
    return std::ranges::any_of(
        list(), [&](const std::string& path) { return name_starts_with(path, prefix); });
}

bool Trash::shred_some(std::size_t budget)
{
    if (queue_.empty())
        queue_ = list();
    if (queue_.empty())
        return false;
    while (budget > 0 && !queue_.empty()) {
        std::string path = std::move(queue_.back());
        queue_.pop_back();
        std::size_t done = std::exchange(done_in_last_, 0);
        if (overwrite(path, done, budget)) {
            budget -= std::min(budget, step_size); // a sync has its cost too
        } else {
            queue_.push_back(std::move(path));
            done_in_last_ = done;
        }
    }
    return true;
}

} // namespace tde
