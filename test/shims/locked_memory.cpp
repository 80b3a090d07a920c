// Preloaded, this acts as a system that lets no program change the protection of its memory.
#include <cerrno>
#include <cstddef>

extern "C" int mprotect(void* /*start*/, std::size_t /*size*/, int /*protection*/)
{
    errno = EACCES;
    return -1;
}
