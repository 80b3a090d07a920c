// A tde_heap row on a page or in WAL: a heap header that declares no columns, then an envelope of
// the real row's image. Code that bypasses us sees NULLs and never follows a garbage length.
#pragma once

#include "tdeoutput/keys/key_cache.hpp"

namespace tde::sealed {

// What sealing adds to a row's length.
inline constexpr std::size_t sealed_row_overhead = MAXALIGN(SizeofHeapTupleHeader) +
                                                   Envelope::overhead -
                                                   offsetof(HeapTupleHeaderData, t_infomask2);

// The stored size of a whole TOAST chunk is heap's, so that four still fill a page.
inline constexpr std::size_t chunk_content_size = TOAST_MAX_CHUNK_SIZE - Envelope::overhead;

// `out` has room for `plain` and Envelope::overhead. An error names `table`.
void seal(Relation table, KeyId key, ConstBytes context, ConstBytes plain, std::uint8_t* out);

// False with the reason in `failure`. `out` has room for `sealed` less Envelope::overhead, and may
// be where the ciphertext starts. `sealed` is never on a shared page: a re-keying could change it
// between its authentication and its decryption.
bool open(keys::KeyCache& cache, ConstBytes context, ConstBytes sealed, std::uint8_t* out,
          Failure& failure);

// Empty if the stored row cannot hold one.
Bytes envelope_of(HeapTuple stored);

// In the current memory context.
HeapTuple seal_row(Relation table, KeyId key, HeapTuple row);

// The real row with the stored one's position and transaction fields. Null with `failure` set.
HeapTuple open_row(keys::KeyCache& cache, HeapTuple stored, MemoryContext memory, Failure& failure);

// Decrypts nothing, so `stored` may be on a pinned page. On false, open_row tells why.
bool is_authentic(keys::KeyCache& cache, HeapTuple stored);

void copy_transaction_fields(const HeapTupleData& from, HeapTupleData& to);

} // namespace tde::sealed
