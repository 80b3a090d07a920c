// A temporary file of runs of items, sealed with a key that is only ever in this process's memory.
#pragma once

#include "tdeoutput/core/crypto/gcm.hpp"
#include "tdeoutput/pg/server.hpp"

extern "C" {
#include "storage/buffile.h"
}

namespace tde::indexes {

class RunFile {
public:
    static constexpr std::size_t block_size = 2 * BLCKSZ;

    // In the current memory context, which also holds the key.
    RunFile();

    // Items are not empty.
    void append(ConstBytes item);
    // Returns where the run starts.
    int64 end_run();
    void close();

    class Reader {
    public:
        Reader(RunFile& file, int64 start);

        // Aligned, and valid until the next call. Empty at the end of the run.
        ConstBytes next();

    private:
        void read(Bytes out);

        RunFile* file_;
        int64 next_block_;
        std::uint8_t* block_;
        Bytes unread_;
        Bytes item_;
    };

private:
    static constexpr std::size_t capacity = block_size - Gcm::tag_size;

    void write(ConstBytes bytes);
    void write_block();
    void read_block(int64 number, std::uint8_t* out);
    void seek(int64 block);

    BufFile* file_;
    Gcm* cipher_;
    std::uint8_t* block_;
    std::size_t used_ = 0;
    int64 block_count_ = 0;
    int64 run_start_ = 0;
};

} // namespace tde::indexes
