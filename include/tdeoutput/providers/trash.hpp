// Files that hold plaintext or keys, and wait to be overwritten. Each tablespace has a directory
// for them. Paths are relative to the data directory.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tde {

// Takes the blocks of each segment of a relation file, and leaves an empty file in its place. The
// server still expects to sync, truncate and unlink that name.
void move_to_trash(const std::string& relation_file, std::uint32_t database);

// Overwrites, syncs and removes a file, unless it is gone.
void shred(const std::string& path);

// For a tablespace that is about to be dropped.
void empty_trash(const std::string& tablespace_directory);

class Trash {
public:
    // The server's subdirectory in each tablespace.
    explicit Trash(const char* version_directory) : version_directory_(version_directory) {}

    [[nodiscard]] bool has_files_of(std::uint32_t database) const;

    // Overwrites about that many bytes. False if there was nothing to do. After an error, the other
    // files come first.
    bool shred_some(std::size_t budget);

private:
    [[nodiscard]] std::vector<std::string> list() const;

    const char* version_directory_;
    std::vector<std::string> queue_;
    std::size_t done_in_last_ = 0;
};

} // namespace tde
