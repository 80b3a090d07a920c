#include "tdeoutput/conversion/row_map.hpp"

#include "tdeoutput/policy/spills.hpp"

namespace tde::conversion {
namespace {

void require_whole(int64 done, std::size_t size, File file)
{
    if (done == static_cast<int64>(size))
        return;
    if (done >= 0 && errno == 0)
        errno = EIO;
    ereport(ERROR, errcode_for_file_access(),
            errmsg("could not use temporary file \"%s\": %m", FilePathName(file)));
}

void read_at(File file, off_t start, void* bytes, std::size_t size)
{
    errno = 0;
    require_whole(FileRead(file, static_cast<char*>(bytes), static_cast<int>(size), start,
                           WAIT_EVENT_BUFFILE_READ),
                  size, file);
}

// The map holds positions, and no value.
void write_at(File file, off_t start, void* bytes, std::size_t size)
{
    const auto write = [&] {
        require_whole(FileWrite(file, static_cast<char*>(bytes), static_cast<int>(size), start,
                                WAIT_EVENT_BUFFILE_WRITE),
                      size, file);
    };
    policy::spill_sealed(pg::RunCommand(&write));
}

off_t size_of(std::size_t count, std::size_t item_size)
{
    return static_cast<off_t>(count * item_size);
}

} // namespace

RowMap::RowMap()
    : directory_(OpenTemporaryFile(/*interXact=*/true)),
      rows_(OpenTemporaryFile(/*interXact=*/true))
{
}

std::span<MappedRow> RowMap::load(BlockNumber block, std::size_t count)
{
    Assert(count <= loaded_.size());
    block_ = block;
    extent_ = {};
    loaded_.fill({});
    if (block < end_)
        read_at(directory_, size_of(block, sizeof extent_), &extent_, sizeof extent_);
    if (extent_.count > 0)
        read_at(rows_, extent_.start, loaded_.data(), extent_.count * sizeof(MappedRow));
    extent_.count = std::max<std::size_t>(extent_.count, count);
    return std::span(loaded_).first(extent_.count);
}

void RowMap::save()
{
    if (extent_.count > extent_.capacity) {
        // A block that has grown once will do so again.
        extent_.capacity = std::max(extent_.count + 4, 2 * extent_.capacity);
        extent_.start = rows_size_;
        rows_size_ += size_of(extent_.capacity, sizeof(MappedRow));
    }
    write_at(rows_, extent_.start, loaded_.data(), extent_.count * sizeof(MappedRow));
    write_at(directory_, size_of(block_, sizeof extent_), &extent_, sizeof extent_);
    end_ = std::max(end_, block_ + 1);
}

void RowMap::close()
{
    FileClose(directory_);
    FileClose(rows_);
}

} // namespace tde::conversion
