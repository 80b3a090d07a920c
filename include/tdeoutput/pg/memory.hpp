// C++ objects in the server's memory.
#pragma once

#include "tdeoutput/pg/errors.hpp"

namespace tde::pg {

struct Ownership {
    MemoryContextCallback on_reset;
    dlist_node link;
    void* object;
    void (*destroy)(void* object);
};

void adopt(MemoryContext owner, Ownership* ownership);

// An ERROR skips destructors and a FATAL may skip the context's reset. So this object is destroyed
// when `owner` is reset or the process exits, whichever comes first.
template <typename T, typename... Arguments>
T* make_owned(MemoryContext owner, Arguments... arguments)
{
    static_assert(alignof(T) <= MAXIMUM_ALIGNOF);
    auto* ownership = static_cast<Ownership*>(MemoryContextAllocZero(owner, sizeof(Ownership)));
    void* place = MemoryContextAlloc(owner, sizeof(T));
    run_core("could not set up tdeoutput",
             [&] { ownership->object = new (place) T(arguments...); });
    ownership->destroy = [](void* object) { static_cast<T*>(object)->~T(); };
    adopt(owner, ownership);
    return static_cast<T*>(ownership->object);
}

template <typename T>
T* allocate(std::size_t count = 1)
{
    static_assert(std::is_trivially_destructible_v<T>);
    return static_cast<T*>(palloc0(sizeof(T) * count)); // NOLINT(bugprone-sizeof-expression)
}

// A tuple of `size` bytes in one allocation, as heap_freetuple expects. Its content is not set.
inline HeapTuple allocate_tuple(MemoryContext context, std::size_t size)
{
    auto* memory = static_cast<char*>(MemoryContextAlloc(context, HEAPTUPLESIZE + size));
    auto* tuple = reinterpret_cast<HeapTuple>(memory);
    tuple->t_len = size;
    ItemPointerSetInvalid(&tuple->t_self);
    tuple->t_tableOid = InvalidOid;
    tuple->t_data = reinterpret_cast<HeapTupleHeader>(memory + HEAPTUPLESIZE);
    return tuple;
}

} // namespace tde::pg
