// For LD_PRELOAD: while the file that FULL_DISK_FLAG names exists, no file can grow.
//
// As on a real disk, overwriting still works. So does the log, which tests read afterwards.

#include <cerrno>
#include <cstdlib>
#include <dlfcn.h>
#include <fcntl.h>
#include <span>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

namespace {

constexpr off_t at_file_position = -1;

bool lacks_room(int file, off_t offset, std::size_t size)
{
    static const char* const flag = getenv("FULL_DISK_FLAG");
    const int saved_errno = errno;
    struct stat status{};
    const bool is_full = file > STDERR_FILENO && flag != nullptr && access(flag, F_OK) == 0 &&
                         fstat(file, &status) == 0 && S_ISREG(status.st_mode);
    if (is_full && offset == at_file_position)
        offset = lseek(file, 0, SEEK_CUR);
    const bool is_refused = is_full && offset + static_cast<off_t>(size) > status.st_size;
    errno = is_refused ? ENOSPC : saved_errno;
    return is_refused;
}

template <typename Function>
Function* original(Function* /*ours*/, const char* name)
{
    return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

} // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved
extern "C" {

ssize_t write(int file, const void* data, std::size_t size)
{
    static auto* const next = original(write, "write");
    return lacks_room(file, at_file_position, size) ? -1 : next(file, data, size);
}

ssize_t pwrite(int file, const void* data, std::size_t size, off_t offset)
{
    static auto* const next = original(pwrite, "pwrite");
    return lacks_room(file, offset, size) ? -1 : next(file, data, size, offset);
}

ssize_t pwritev(int file, const iovec* parts, int count, off_t offset)
{
    static auto* const next = original(pwritev, "pwritev");
    std::size_t size = 0;
    for (const iovec& part : std::span(parts, count))
        size += part.iov_len;
    return lacks_room(file, offset, size) ? -1 : next(file, parts, count, offset);
}

int posix_fallocate(int file, off_t offset, off_t size)
{
    static auto* const next = original(posix_fallocate, "posix_fallocate");
    return lacks_room(file, offset, size) ? ENOSPC : next(file, offset, size);
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
