#include "tdeoutput/providers/files.hpp"

#include "tdeoutput/core/failure.hpp"

#include <cerrno>
#include <fcntl.h>
#include <filesystem>
#include <sys/file.h>
#include <sys/stat.h>
#include <system_error>
#include <unistd.h>

namespace tde {
namespace {

[[noreturn]] void throw_errno(Cause cause, const char* action, const std::string& path, int code)
{
    throw Error(cause, std::string("Could not ") + action + " " + in_quotes(path) + ": " +
                           std::generic_category().message(code) + ".");
}

void require_written(bool succeeded, const char* action, const std::string& path)
{
    if (!succeeded)
        throw_errno(Cause::source_unwritable, action, path, errno);
}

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

} // namespace

FileDescriptor::~FileDescriptor()
{
    if (number_ >= 0)
        ::close(number_);
}

std::optional<Secret> read_file_if_present(const std::string& path, std::size_t limit)
{
    // O_NONBLOCK keeps a named pipe from hanging the process.
    const FileDescriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    if (file.number() < 0 && errno == ENOENT)
        return std::nullopt;
    struct stat status{};
    if (file.number() < 0 || ::fstat(file.number(), &status) != 0)
        throw_errno(Cause::source_unreadable, "open", path, errno);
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

FileReplacement::FileReplacement(const std::string& path)
    : path_(follow_links(path)),
      lock_(::open((path_ + ".lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR))
{
    require_written(lock_.number() >= 0, "create a lock file beside", path_);
    while (::flock(lock_.number(), LOCK_EX) != 0)
        require_written(errno == EINTR, "lock", path_);
}

void FileReplacement::replace_with(ConstBytes content)
{
    const std::string draft = path_ + ".new";
    ::unlink(draft.c_str()); // left by a crash, perhaps with another mode
    const FileDescriptor file(
        ::open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
    require_written(file.number() >= 0, "create", draft);
    while (!content.empty()) {
        const ssize_t count = ::write(file.number(), content.data(), content.size());
        require_written(count >= 0 || errno == EINTR, "write", draft);
        if (count > 0)
            content = content.subspan(static_cast<std::size_t>(count));
    }
    require_written(::fsync(file.number()) == 0, "sync", draft);
    require_written(::rename(draft.c_str(), path_.c_str()) == 0, "replace", path_);

    const std::string parent = std::filesystem::path(path_).parent_path();
    const FileDescriptor directory(::open(parent.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    require_written(directory.number() >= 0 && ::fsync(directory.number()) == 0, "sync", parent);
}

} // namespace tde
