// A page at the end of an index that no one else can see yet.
#pragma once

#include "tdeoutput/pg/btree.hpp"

extern "C" {
#include "access/xloginsert.h"
}

namespace tde::indexes {

class NewPage {
public:
    NewPage() = default;
    NewPage(Relation index, ForkNumber fork, BufferAccessStrategy strategy = nullptr)
        : buffer_(ReadBufferExtended(index, fork, P_NEW, RBM_NORMAL, strategy)),
          is_logged_(fork == INIT_FORKNUM || RelationNeedsWAL(index))
    {
    }

    [[nodiscard]] BlockNumber block() const { return BufferGetBlockNumber(buffer_); }

    // Once.
    void write(const PGAlignedBlock& image) const
    {
        LockBuffer(buffer_, BUFFER_LOCK_EXCLUSIVE);
        START_CRIT_SECTION();
        memcpy(BufferGetPage(buffer_), image.data, BLCKSZ);
        MarkBufferDirty(buffer_);
        if (is_logged_)
            log_newpage_buffer(buffer_, true);
        END_CRIT_SECTION();
        UnlockReleaseBuffer(buffer_);
    }

private:
    Buffer buffer_ = InvalidBuffer;
    bool is_logged_ = false;
};

} // namespace tde::indexes
