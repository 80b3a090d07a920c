#include "tdeoutput/pg_tde/core/history.hpp"

#include <algorithm>
#include <utility>

namespace tde::pg_tde {

void KeyHistory::note(Lsn lsn, const WalRecord& record)
{
    if (lsn <= last_noted_)
        return;
    std::visit([&](const auto& content) { apply(lsn, content); }, record);
    last_noted_ = lsn;
}

void KeyHistory::apply(Lsn lsn, const KeyAdded& record)
{
    const KeyCopy copy{record.wrapped, intern({current_provider_, record.versioned_name})};
    lives_[record.file].push_back({lsn, {copy}});
    last_added_ = record;
}

// SET TABLESPACE logs the old key under the new number, then this record, under one lock.
void KeyHistory::apply(Lsn /*lsn*/, const KeyMoved& record)
{
    const std::optional<KeyAdded> added = std::exchange(last_added_, std::nullopt);
    if (!added)
        return;
    const KeyCopy copy{added->wrapped, intern(added->principal_if_moved)};
    current_provider_ = copy.principal->provider;
    latest_life(added->file).copies = {copy};
    latest_life(record.from).copies.push_back(copy);
}

void KeyHistory::apply(Lsn /*lsn*/, const KeysRotated& record)
{
    const PrincipalName* principal = intern(record.files.principal);
    current_provider_ = principal->provider;
    rotated_to_.insert(*principal);
    saw_compaction_ = true;
    for (const KeyEntry& entry : record.files.entries) {
        std::vector<KeyCopy>& copies = latest_life(entry.file).copies;
        // Of duplicate entries, pg_tde uses the first.
        if (copies.empty() || copies.back().principal != principal)
            copies.push_back({entry.wrapped, principal});
    }
}

void KeyHistory::apply(Lsn /*lsn*/, const KeyFilesEmptied& record)
{
    current_provider_ =
        record.principal ? record.principal->provider : PrincipalName::unknown_provider;
    saw_compaction_ = true;
}

void KeyHistory::apply(Lsn /*lsn*/, const ProviderChanged& record)
{
    current_provider_ = record.principal.provider;
}

void KeyHistory::apply(Lsn /*lsn*/, const Provider& record)
{
    providers_.push_back(record);
}

const PrincipalName* KeyHistory::intern(PrincipalName principal)
{
    return &*principals_.insert(std::move(principal)).first;
}

FileLife& KeyHistory::latest_life(FileNumber file)
{
    std::vector<FileLife>& lives = lives_[file];
    if (lives.empty())
        lives.push_back({FileLife::before_history, {}});
    return lives.back();
}

void KeyHistory::forget_before(Lsn lsn)
{
    std::erase_if(lives_, [lsn](const auto& file) {
        const Lsn birth = file.second.back().birth;
        return birth != FileLife::before_history && birth < lsn;
    });
}

const FileLife* KeyHistory::life_at(FileNumber file, Lsn lsn) const noexcept
{
    const auto found = lives_.find(file);
    if (found == lives_.end())
        return nullptr;
    const FileLife* current = nullptr;
    for (const FileLife& life : found->second)
        if (life.birth < lsn)
            current = &life;
    return current;
}

bool KeyHistory::is_reborn_after(FileNumber file, Lsn lsn) const noexcept
{
    const auto found = lives_.find(file);
    return found != lives_.end() && found->second.back().birth > lsn;
}

std::set<WrappedKey> KeyHistory::all_wrapped_keys() const
{
    std::set<WrappedKey> keys;
    for (const auto& [file, lives] : lives_)
        for (const FileLife& life : lives)
            for (const KeyCopy& copy : life.copies)
                keys.insert(copy.wrapped);
    return keys;
}

bool KeyHistory::saw_first_use_of(const PrincipalName& principal) const
{
    return rotated_to_.contains(principal);
}

} // namespace tde::pg_tde
