#include "tdeoutput/indexes/run_file.hpp"

#include "tdeoutput/core/crypto/secret.hpp"
#include "tdeoutput/pg/memory.hpp"
#include "tdeoutput/policy/spills.hpp"

namespace tde::indexes {
namespace {

using ItemSize = std::uint32_t; // 0 ends a run

struct RandomCipher : Gcm {
    RandomCipher() : Gcm(Secret::random(key_size).bytes()) {}
};

// No block is written twice.
Gcm::Nonce nonce_of(int64 block)
{
    Gcm::Nonce nonce{};
    store(nonce.data(), block);
    return nonce;
}

} // namespace

RunFile::RunFile()
    : file_(BufFileCreateTemp(false)), cipher_(pg::make_owned<RandomCipher>(CurrentMemoryContext)),
      block_(pg::allocate<std::uint8_t>(block_size))
{
}

void RunFile::close()
{
    const auto flush_and_close = [&] { BufFileClose(file_); };
    policy::spill_sealed(pg::RunCommand(&flush_and_close));
}

void RunFile::seek(int64 block)
{
    const auto flush_and_seek = [&] {
        if (BufFileSeekBlock(file_, block * static_cast<int64>(block_size / BLCKSZ)) != 0)
            ereport(ERROR, errcode_for_file_access(), errmsg("could not seek in a sort's file"));
    };
    policy::spill_sealed(pg::RunCommand(&flush_and_seek));
}

void RunFile::write_block()
{
    pg::run_core("could not encrypt a sort's file",
                 [&] { cipher_->seal(nonce_of(block_count_), {}, {block_, capacity}, block_); });
    seek(block_count_++);
    const auto write = [&] { BufFileWrite(file_, block_, block_size); };
    policy::spill_sealed(pg::RunCommand(&write));
    used_ = 0;
}

void RunFile::read_block(int64 number, std::uint8_t* out)
{
    seek(number);
    std::size_t size = 0;
    const auto flush_and_read = [&] { size = BufFileRead(file_, out, block_size); };
    policy::spill_sealed(pg::RunCommand(&flush_and_read));
    bool is_authentic = false;
    if (size == block_size)
        pg::run_core("could not decrypt a sort's file", [&] {
            is_authentic = cipher_->open(nonce_of(number), {}, {out, block_size}, out);
        });
    if (!is_authentic)
        ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
                errmsg("a sort's temporary file is damaged"));
}

void RunFile::write(ConstBytes bytes)
{
    while (!bytes.empty()) {
        const std::size_t size = std::min(bytes.size(), capacity - used_);
        memcpy(block_ + used_, bytes.data(), size);
        used_ += size;
        bytes = bytes.subspan(size);
        if (used_ == capacity)
            write_block();
    }
}

void RunFile::append(ConstBytes item)
{
    const auto size = static_cast<ItemSize>(item.size());
    write(bytes_at(&size, sizeof size));
    write(item);
}

int64 RunFile::end_run()
{
    append({});
    if (used_ > 0)
        write_block();
    return std::exchange(run_start_, block_count_);
}

RunFile::Reader::Reader(RunFile& file, int64 start)
    : file_(&file), next_block_(start), block_(pg::allocate<std::uint8_t>(block_size)),
      item_(pg::allocate<std::uint8_t>(64), 64)
{
}

void RunFile::Reader::read(Bytes out)
{
    while (!out.empty()) {
        if (unread_.empty()) {
            file_->read_block(next_block_++, block_);
            unread_ = {block_, capacity};
        }
        const std::size_t size = std::min(out.size(), unread_.size());
        memcpy(out.data(), unread_.data(), size);
        unread_ = unread_.subspan(size);
        out = out.subspan(size);
    }
}

ConstBytes RunFile::Reader::next()
{
    ItemSize size = 0;
    read(bytes_at(&size, sizeof size));
    if (size > item_.size())
        item_ = bytes_at(repalloc(item_.data(), size), size);
    read(item_.first(size));
    return item_.first(size);
}

} // namespace tde::indexes
