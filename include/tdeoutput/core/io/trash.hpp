// Files that hold plaintext or keys, and wait to be overwritten. Each tablespace has a directory
// for them. Paths are relative to the data directory.
#pragma once

#include "tdeoutput/core/io/files.hpp"

#include <cstdint>
#include <list>

namespace tde {

// Takes the blocks of each segment of a relation file, and leaves an empty file in its place. The
// server still expects to sync, truncate and unlink that name. If the trash is full or cannot take
// a segment, that is overwritten at once.
void move_to_trash(const std::string& relation_file, std::uint32_t database);

// Recovery unlinks the files of unlogged relations before any catalog can be read. So this gives
// each unlogged index a second name beforehand. It goes to the trash if it has lost its first.
// `version_directory` is the server's subdirectory in each tablespace.
void hold_unlogged_indexes(const char* version_directory);

// Overwrites, syncs and removes a file, unless it is gone.
void shred(const std::string& path);

// For a tablespace that is about to be dropped.
void empty_trash(const std::string& tablespace_directory);

// A file that is being overwritten. While it is open, no other can get its name in the trash.
class DoomedFile {
public:
    explicit DoomedFile(std::string path);

    [[nodiscard]] bool is_overwritten() const { return done_ >= size_; }
    // Goes on from where it stopped, and takes what it writes from `budget`.
    void overwrite(std::size_t& budget);
    void sync() const;
    void remove() const;

private:
    std::string path_;
    FileDescriptor file_;
    std::size_t size_ = 0;
    std::size_t done_ = 0;
};

class Trash {
public:
    explicit Trash(const char* version_directory) : version_directory_(version_directory) {}

    // Throws if any part of the trash cannot be read.
    [[nodiscard]] bool has_files_of(std::uint32_t database) const;

    struct Progress {
        bool has_written;
        bool is_crowded; // files come faster than they go
        std::optional<Failure> failure;
    };
    // Overwrites about that many bytes. What fails is tried again later, and holds up nothing else.
    Progress shred_some(std::size_t budget);

private:
    const char* version_directory_;
    std::vector<std::string> queue_;
    std::list<DoomedFile> open_files_;
};

} // namespace tde
