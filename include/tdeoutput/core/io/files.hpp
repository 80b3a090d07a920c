// Whole-file reads and durable writes, for files that hold keys.
#pragma once

#include "tdeoutput/core/base/failure.hpp"
#include "tdeoutput/core/crypto/secret.hpp"
#include "tdeoutput/core/io/call_limits.hpp"

#include <cerrno>
#include <optional>
#include <string>
#include <vector>

namespace tde {

class FileDescriptor {
public:
    explicit FileDescriptor(int number) noexcept : number_(number) {}
    FileDescriptor(const FileDescriptor&) = delete;
    FileDescriptor& operator=(const FileDescriptor&) = delete;
    FileDescriptor(FileDescriptor&&) = delete;
    FileDescriptor& operator=(FileDescriptor&&) = delete;
    ~FileDescriptor();

    [[nodiscard]] int number() const noexcept { return number_; }

private:
    int number_;
};

[[noreturn]] void throw_errno(Cause cause, const char* action, const std::string& path, int code);

// Throws with errno unless the call succeeded.
inline void require_written(bool succeeded, const char* action, const std::string& path,
                            Cause cause = Cause::file_unwritable)
{
    if (!succeeded)
        throw_errno(cause, action, path, errno);
}

// Empty if there is no such directory. One that cannot be read is an error.
std::vector<std::string> files_in(const std::string& directory,
                                  Cause cause = Cause::source_unreadable);

// Durably, and with its directory if need be. The server's umask decides who may read them.
void write_new_file(const std::string& path, ConstBytes content);
// The same, but a crash leaves the old or the new content. For a file with one writer and no key.
void replace_file(const std::string& path, ConstBytes content);

// Nothing if there is no such file. A file longer than `limit` is refused unread.
std::optional<Secret> read_file_if_present(const std::string& path, std::size_t limit);
Secret read_file(const std::string& path, std::size_t limit);

struct Exposure {
    bool is_within_directory;
    bool is_open_to_others;
};

// Neither, for a file that does not exist.
Exposure exposure_of(const std::string& path, const std::string& directory);

// True if there is nothing at `path` yet, and what is written there would land in `directory`.
bool would_begin_within(const std::string& path, const std::string& directory);

// Excludes other processes that replace the same file, for a read-modify-write.
class FileReplacement {
public:
    FileReplacement(const std::string& path, const CallLimits& limits);

    // Readers see the old or the new content, also after a crash. The new file has mode 0600.
    // The old one is then overwritten, unless it has another name or belongs to another user.
    void replace_with(ConstBytes content);

private:
    std::string path_;
    FileDescriptor lock_;
};

} // namespace tde
