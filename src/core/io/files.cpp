#include "tdeoutput/core/io/files.hpp"

#include "tdeoutput/core/base/failure.hpp"

#include <cerrno>
#include <fcntl.h>
#include <filesystem>
#include <sys/file.h>
#include <sys/stat.h>
#include <system_error>
#include <thread>
#include <unistd.h>

namespace tde {
namespace {

// Replacing a symbolic link would leave its target, the file that is backed up, without the key.
std::string follow_links(const std::string& path)
{
    constexpr int max_links = 40;
    std::filesystem::path file = path;
    std::error_code error;
    for (int i = 0; i < max_links && std::filesystem::is_symlink(file, error); ++i)
        file = file.parent_path() / std::filesystem::read_symlink(file);
    return std::filesystem::absolute(file);
}

Secret read_whole(const FileDescriptor& file, const struct stat& status, const std::string& path,
                  std::size_t limit)
{
    if (!S_ISREG(status.st_mode))
        throw Error(Cause::source_unreadable, in_quotes(path) + " is not a regular file.");
    const auto size = static_cast<std::size_t>(status.st_size);
    if (size > limit)
        throw Error(Cause::source_damaged, in_quotes(path) + " has " + std::to_string(size) +
                                               " bytes, and the limit is " + std::to_string(limit) +
                                               ".");

    Secret content(size);
    std::size_t done = 0;
    while (done < size) {
        const ssize_t count = ::read(file.number(), content.bytes().data() + done, size - done);
        if (count == 0)
            break;
        if (count > 0)
            done += static_cast<std::size_t>(count);
        else if (errno != EINTR)
            throw_errno(Cause::source_unreadable, "read", path, errno);
    }
    content.shrink_to(done);
    return content;
}

bool still_names(const std::string& path, const struct stat& file)
{
    struct stat now{};
    return ::stat(path.c_str(), &now) == 0 && now.st_dev == file.st_dev &&
           now.st_ino == file.st_ino;
}

void write_durably(const FileDescriptor& file, ConstBytes content, const char* action,
                   const std::string& path, Cause cause)
{
    while (!content.empty()) {
        const ssize_t count = ::write(file.number(), content.data(), content.size());
        require_written(count >= 0 || errno == EINTR, action, path, cause);
        if (count > 0)
            content = content.subspan(static_cast<std::size_t>(count));
    }
    require_written(::fsync(file.number()) == 0, action, path, cause);
}

void sync_parent_of(const std::string& path, Cause cause)
{
    const std::string parent = std::filesystem::absolute(path).parent_path();
    const FileDescriptor directory(::open(parent.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    require_written(directory.number() >= 0 && ::fsync(directory.number()) == 0, "sync", parent,
                    cause);
}

// A file that is about to lose its name. Otherwise its keys would stay in freed disk blocks.
class OutgoingFile {
public:
    explicit OutgoingFile(const std::string& path) : path_(path), file_(open_to_overwrite(path)) {}

    // A file that still has a name is somebody's backup.
    void overwrite_if_nameless() const
    {
        struct stat status{};
        if (file_.number() >= 0 && ::fstat(file_.number(), &status) == 0 && status.st_nlink == 0)
            write_durably(file_, Secret(static_cast<std::size_t>(status.st_size)).bytes(),
                          "overwrite the earlier version of", path_, Cause::source_unwritable);
    }

private:
    static int open_to_overwrite(const std::string& path)
    {
        struct stat status{};
        if (::lstat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode) || status.st_nlink != 1)
            return -1;
        if ((status.st_mode & S_IWUSR) == 0)
            ::chmod(path.c_str(), (status.st_mode & ACCESSPERMS) | S_IWUSR);
        return ::open(path.c_str(), O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    }

    std::string path_;
    FileDescriptor file_;
};

} // namespace

void throw_errno(Cause cause, const char* action, const std::string& path, int code)
{
    throw Error(cause, std::string("Could not ") + action + " " + in_quotes(path) + ": " +
                           std::generic_category().message(code) + ".");
}

std::vector<std::string> files_in(const std::string& directory, Cause cause)
{
    std::vector<std::string> paths;
    std::error_code error;
    for (std::filesystem::directory_iterator entry(directory, error), end; !error && entry != end;
         entry.increment(error))
        paths.push_back(entry->path());
    if (error && error.value() != ENOENT && error.value() != ENOTDIR)
        throw_errno(cause, "list", directory, error.value());
    return paths;
}

void write_new_file(const std::string& path, ConstBytes content)
{
    const std::string parent = std::filesystem::absolute(path).parent_path();
    require_written(::mkdir(parent.c_str(), S_IRWXU | S_IRWXG) == 0 || errno == EEXIST, "create",
                    parent);
    const FileDescriptor file(
        ::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, DEFFILEMODE));
    require_written(file.number() >= 0, "create", path);
    write_durably(file, content, "write", path, Cause::file_unwritable);
    sync_parent_of(path, Cause::file_unwritable);
    sync_parent_of(parent, Cause::file_unwritable);
}

void replace_file(const std::string& path, ConstBytes content)
{
    const std::string draft = path + ".new";
    const FileDescriptor file(
        ::open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, DEFFILEMODE));
    require_written(file.number() >= 0, "create", draft);
    write_durably(file, content, "write", draft, Cause::file_unwritable);
    require_written(::rename(draft.c_str(), path.c_str()) == 0, "replace", path);
    sync_parent_of(path, Cause::file_unwritable);
}

FileDescriptor::~FileDescriptor()
{
    if (number_ >= 0)
        ::close(number_);
}

std::optional<Secret> read_file_if_present(const std::string& path, std::size_t limit)
{
    for (;;) {
        // O_NONBLOCK keeps a named pipe from hanging the process.
        const FileDescriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
        if (file.number() < 0 && errno == ENOENT)
            return std::nullopt;
        struct stat status{};
        if (file.number() < 0 || ::fstat(file.number(), &status) != 0)
            throw_errno(Cause::source_unreadable, "open", path, errno);
        Secret content = read_whole(file, status, path, limit);
        // A file is overwritten only after it was replaced, so readers need no lock.
        if (still_names(path, status))
            return content;
    }
}

Secret read_file(const std::string& path, std::size_t limit)
{
    std::optional<Secret> content = read_file_if_present(path, limit);
    if (!content)
        throw_errno(Cause::source_unreadable, "open", path, ENOENT);
    return std::move(*content);
}

Exposure exposure_of(const std::string& path, const std::string& directory)
{
    namespace fs = std::filesystem;
    std::error_code error;
    const fs::path file = fs::canonical(path, error);
    if (error)
        return {};
    return {*file.lexically_relative(fs::canonical(directory)).begin() != "..",
            (fs::status(file).permissions() & (fs::perms::group_all | fs::perms::others_all)) !=
                fs::perms::none};
}

bool would_begin_within(const std::string& path, const std::string& directory)
{
    namespace fs = std::filesystem;
    struct stat status{};
    if (::stat(path.c_str(), &status) == 0 && status.st_size > 0)
        return false;
    std::error_code error;
    const fs::path file = fs::weakly_canonical(follow_links(path), error);
    return !error && *file.lexically_relative(fs::canonical(directory)).begin() != "..";
}

FileReplacement::FileReplacement(const std::string& path, const CallLimits& limits)
    : path_(follow_links(path)),
      lock_(::open((path_ + ".lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR))
{
    require_written(lock_.number() >= 0, "create a lock file beside", path_,
                    Cause::source_unwritable);
    const auto deadline = std::chrono::steady_clock::now() + limits.timeout;
    while (::flock(lock_.number(), LOCK_EX | LOCK_NB) != 0) {
        require_written(errno == EWOULDBLOCK || errno == EINTR, "lock", path_,
                        Cause::source_unwritable);
        const std::string lock = in_quotes(path_ + ".lock");
        if (limits.is_cancelled())
            throw Error(Cause::cancelled, "The wait for " + lock + " was cancelled.");
        if (std::chrono::steady_clock::now() >= deadline)
            throw Error(Cause::source_unwritable,
                        "Another process did not release " + lock + " within " +
                            std::to_string(limits.timeout.count()) + " ms.");
        limits.begin_wait();
        std::this_thread::sleep_for(std::chrono::milliseconds(5));
        limits.end_wait();
    }
}

void FileReplacement::replace_with(ConstBytes content)
{
    const std::string draft = path_ + ".new";
    const OutgoingFile stale_draft(draft); // left by a crash, perhaps with another mode
    ::unlink(draft.c_str());
    stale_draft.overwrite_if_nameless();

    const FileDescriptor file(
        ::open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
    require_written(file.number() >= 0, "create", draft, Cause::source_unwritable);
    write_durably(file, content, "write", draft, Cause::source_unwritable);
    const OutgoingFile replaced(path_);
    require_written(::rename(draft.c_str(), path_.c_str()) == 0, "replace", path_,
                    Cause::source_unwritable);

    sync_parent_of(path_, Cause::source_unwritable);
    replaced.overwrite_if_nameless(); // no sooner, or a crash could bring it back as zeros
}

} // namespace tde
