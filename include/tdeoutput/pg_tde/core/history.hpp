// What pg_tde's WAL records say about one database's keys. It holds wrapped keys only.
#pragma once

#include "tdeoutput/pg_tde/core/key_files.hpp"

#include <set>
#include <unordered_map>

namespace tde::pg_tde {

using Lsn = std::uint64_t;

struct KeyCopy {
    WrappedKey wrapped;
    const PrincipalName* principal;
};

// One use of a file number. Numbers are reused, so a key holds from one birth to the next.
struct FileLife {
    static constexpr Lsn before_history = 0;

    Lsn birth;
    std::vector<KeyCopy> copies; // the same key under successive principal keys
};

class KeyHistory {
public:
    // Records must come in WAL order. One that was noted already is ignored.
    void note(Lsn lsn, const WalRecord& record);

    // Drops files that were born before `lsn`, as a restart of the slot would.
    void forget_before(Lsn lsn);

    // Null if no record speaks of the life that `file` had at `lsn`.
    [[nodiscard]] const FileLife* life_at(FileNumber file, Lsn lsn) const noexcept;
    [[nodiscard]] bool is_reborn_after(FileNumber file, Lsn lsn) const noexcept;
    [[nodiscard]] std::set<WrappedKey> all_wrapped_keys() const;
    [[nodiscard]] std::size_t file_count() const noexcept { return lives_.size(); }

    // True if the key files were rewritten without their freed entries.
    [[nodiscard]] bool saw_compaction() const noexcept { return saw_compaction_; }
    // True if a rotation brought this principal key in, so that it wrapped nothing earlier.
    [[nodiscard]] bool saw_first_use_of(const PrincipalName& principal) const;
    [[nodiscard]] const std::vector<Provider>& providers() const noexcept { return providers_; }

private:
    void apply(Lsn lsn, const KeyAdded& record);
    void apply(Lsn lsn, const KeyMoved& record);
    void apply(Lsn lsn, const KeysRotated& record);
    void apply(Lsn lsn, const KeyFilesEmptied& record);
    void apply(Lsn lsn, const ProviderChanged& record);
    void apply(Lsn lsn, const Provider& record);

    const PrincipalName* intern(PrincipalName principal);
    FileLife& latest_life(FileNumber file);

    std::unordered_map<FileNumber, std::vector<FileLife>> lives_;
    std::set<PrincipalName> principals_;
    std::set<PrincipalName> rotated_to_;
    std::vector<Provider> providers_;
    std::optional<KeyAdded> last_added_;
    std::uint32_t current_provider_ = PrincipalName::unknown_provider;
    Lsn last_noted_ = 0;
    bool saw_compaction_ = false;
};

} // namespace tde::pg_tde
