// Finds the key that a pg_tde relation file had at some point of the WAL.
#pragma once

#include "tdeoutput/core/base/failure.hpp"
#include "tdeoutput/pg_tde/core/cipher.hpp"
#include "tdeoutput/pg_tde/core/copies.hpp"
#include "tdeoutput/pg_tde/core/directory.hpp"
#include "tdeoutput/pg_tde/core/history.hpp"
#include "tdeoutput/pg_tde/core/provider.hpp"

#include <map>

namespace tde::pg_tde {

struct KeyCandidate {
    Cipher cipher;
    WrappedKey wrapped;
};

// The true key is one of these. Nearly always there is only one.
struct KeyCandidates {
    std::vector<KeyCandidate> keys;
    std::string origin; // for messages: where the key came from
    // TRUNCATE leaves a file's entry for ever. If its number is reused, pg_tde writes with the new
    // key in the session that made it and with the old one elsewhere, so each row must decide.
    bool differs_by_row = false;

    // pg_tde authenticates nothing, so the decoder examines the first rows under a key closely.
    bool compared_with_index = false;
    bool agrees_with_index = false;
    int examinations_due = 16;
};

// Whether a table still has the file.
enum class FileUse : std::uint8_t { dropped, in_use };

// The find functions go from cheap to thorough. A result stays valid until the next find or wipe.
class KeyFinder {
public:
    KeyFinder(const std::string& directory, std::uint32_t database, ServiceAccess (*access)());

    // No row before `oldest_needed` will be asked about again.
    void note_record(Lsn lsn, std::uint8_t info, ConstBytes payload, Lsn oldest_needed);

    // Reads the key files again. A failure is kept until it explains a missing key. The first state
    // is kept for good, because pg_tde frees an entry without regard for slots.
    void read_files();

    KeyCandidates* find_cached(FileNumber file, Lsn lsn) noexcept;
    // Null unless the records noted so far give the key beyond doubt.
    KeyCandidates* find_in_records(FileNumber file, Lsn lsn);
    // Only for a file that its relation still uses, whose number therefore was not reused.
    KeyCandidates* find_in_files(FileNumber file, Lsn lsn);
    // Call read_files, then note every record up to the end of WAL, then this. Throws the reason
    // if there is no key.
    KeyCandidates& find_anywhere(FileNumber file, Lsn lsn, FileUse use);

    // Rows have ruled out all other candidates, which narrows the choice for other files too.
    void note_identified(FileNumber file, const WrappedKey& wrapped);

    // Destroys every unwrapped key. They are found again on demand.
    void wipe() noexcept;
    // A key has proved wrong, so the next search asks the key services again.
    void distrust() noexcept { principal_keys_.distrust(); }

    // Those of the file providers, as far as they can be told.
    std::vector<std::string> keyring_paths();

private:
    struct FileState {
        KeyFiles files;
        std::unordered_map<FileNumber, std::vector<WrappedKey>> by_number;
    };
    struct Cached {
        Lsn birth;
        KeyCandidates candidates;
    };
    struct Search; // the candidates so far, and the first reason for a miss

    [[nodiscard]] Lsn birth_of(FileNumber file, Lsn lsn) const noexcept;
    const std::vector<Provider>& providers(Search& search);

    void try_copy(Search& search, const KeyCopy& copy);
    void try_entry(Search& search, const FileState* state, FileNumber file);
    void try_freed_entries(Search& search, FileNumber file);
    bool add_keys_of_same_number(Search& search, FileNumber file, Lsn lsn);
    KeyCandidates& remember(FileNumber file, Lsn lsn, Search& search);

    KeyDirectory directory_;
    KeyCopies copies_;
    std::uint32_t database_;
    KeyHistory history_;
    std::size_t history_limit_;

    std::shared_ptr<const FileState> first_state_;
    std::shared_ptr<const FileState> latest_state_;
    std::optional<Error> read_failure_;
    std::vector<Provider> providers_;
    std::map<FileNumber, WrappedKey> identified_;

    ServiceAccess (*access_)();
    PrincipalKeys principal_keys_;
    std::unordered_map<FileNumber, Cached> cache_;
};

} // namespace tde::pg_tde
