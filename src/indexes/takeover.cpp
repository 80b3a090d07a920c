#include "tdeoutput/indexes/takeover.hpp"

#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

extern "C" {
#include "utils/fmgrtab.h"
}

namespace tde::indexes {
namespace {

struct ProtectedPage {
    std::uintptr_t start;
    std::uintptr_t size;
    std::optional<int> protection; // as the loader left it
};

int find_protection(dl_phdr_info* object, std::size_t /*size*/, void* argument)
{
    auto& page = *static_cast<ProtectedPage*>(argument);
    bool is_locked_after_loading = false;
    for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
        const std::uintptr_t start = object->dlpi_addr + segment.p_vaddr;
        const std::uintptr_t end = start + segment.p_memsz;
        if (page.start + page.size <= start || page.start >= end)
            continue;
        if (segment.p_type == PT_LOAD)
            page.protection = PROT_READ | ((segment.p_flags & PF_W) != 0 ? PROT_WRITE : 0) |
                              ((segment.p_flags & PF_X) != 0 ? PROT_EXEC : 0);
        // The loader leaves a last, partial page writable.
        is_locked_after_loading |= segment.p_type == PT_GNU_RELRO && page.start + page.size <= end;
    }
    if (is_locked_after_loading)
        page.protection = PROT_READ;
    return page.protection ? 1 : 0;
}

} // namespace

bool replace_btree_handler(PGFunction handler)
{
    auto* slot = const_cast<PGFunction*>(&fmgr_builtins[fmgr_builtin_oid_index[F_BTHANDLER]].func);
    const auto page_size = static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE));
    ProtectedPage page{reinterpret_cast<std::uintptr_t>(slot) / page_size * page_size, page_size,
                       std::nullopt};
    dl_iterate_phdr(find_protection, &page);
    void* start = reinterpret_cast<void*>(page.start);
    errno = ENOENT;
    if (!page.protection || mprotect(start, page.size, *page.protection | PROT_WRITE) != 0) {
        ereport(WARNING, errmsg("could not write to the server's table of functions: %m"));
        return false;
    }
    *slot = handler;
    mprotect(start, page.size, *page.protection);
    return true;
}

} // namespace tde::indexes
