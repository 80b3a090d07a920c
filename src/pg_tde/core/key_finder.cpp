#include "tdeoutput/pg_tde/core/key_finder.hpp"

#include <algorithm>

namespace tde::pg_tde {
namespace {

// These bound the memory of a stream that outlives very many relation files.
constexpr std::size_t max_cached_keys = 16384;
constexpr std::size_t min_history_limit = 32768;

} // namespace

struct KeyFinder::Search {
    std::vector<std::pair<Secret, WrappedKey>> keys;
    std::string origin;
    std::optional<Error> reason;
    bool every_provider_answered = true;
    bool has_read_providers = false;

    void add(Secret key, const WrappedKey& wrapped)
    {
        if (std::ranges::none_of(keys, [&](const auto& known) { return known.first == key; }))
            keys.emplace_back(std::move(key), wrapped);
    }

    void explain(const Error& error)
    {
        if (error.cause() == Cause::cancelled)
            throw Error(error);
        const bool is_an_answer = error.cause() == Cause::key_missing;
        every_provider_answered &= is_an_answer;
        // A provider that gave no answer may have the key, which must not look lost.
        if (!reason || (reason->cause() == Cause::key_missing && !is_an_answer))
            reason = error;
    }
};

KeyFinder::KeyFinder(const std::string& directory, std::uint32_t database,
                     ServiceAccess (*access)())
    : directory_(directory, database), copies_(directory), database_(database),
      history_limit_(min_history_limit), access_(access), principal_keys_(database, access)
{
}

void KeyFinder::note_record(Lsn lsn, std::uint8_t info, ConstBytes payload, Lsn oldest_needed)
{
    if (const std::optional<WalRecord> record = parse_wal_record(info, payload, database_))
        history_.note(lsn, *record);
    if (history_.file_count() > history_limit_) {
        history_.forget_before(oldest_needed);
        history_limit_ = std::max(min_history_limit, 2 * history_.file_count());
        // What the files said earlier may be about a life before one that is now forgotten.
        first_state_.reset();
        read_files();
        cache_.clear();
    }
}

void KeyFinder::read_files()
{
    latest_state_.reset();
    read_failure_.reset();
    try {
        auto state = std::make_shared<FileState>(FileState{directory_.read_keys(), {}});
        for (const KeyEntry& entry : state->files.entries)
            state->by_number[entry.file].push_back(entry.wrapped);
        latest_state_ = std::move(state);
        if (!first_state_)
            first_state_ = latest_state_;
    } catch (const Error& error) {
        read_failure_ = error;
    }
}

Lsn KeyFinder::birth_of(FileNumber file, Lsn lsn) const noexcept
{
    const FileLife* life = history_.life_at(file, lsn);
    return life != nullptr ? life->birth : FileLife::before_history;
}

KeyCandidates* KeyFinder::find_cached(FileNumber file, Lsn lsn) noexcept
{
    const auto found = cache_.find(file);
    if (found == cache_.end() || found->second.birth != birth_of(file, lsn))
        return nullptr;
    return &found->second.candidates;
}

KeyCandidates* KeyFinder::find_in_records(FileNumber file, Lsn lsn)
{
    principal_keys_.forget_failures(); // a search starts here
    const FileLife* life = history_.life_at(file, lsn);
    if (life == nullptr)
        return nullptr;
    Search search;
    try_copy(search, life->copies.back());
    if (search.keys.size() != 1 || !search.every_provider_answered)
        return nullptr;
    return &remember(file, lsn, search);
}

KeyCandidates* KeyFinder::find_in_files(FileNumber file, Lsn lsn)
{
    const bool is_in_history = history_.life_at(file, lsn) != nullptr;
    if (is_in_history || !latest_state_ || !latest_state_->by_number.contains(file))
        read_files();
    if (!is_in_history && read_failure_ && read_failure_->cause() == Cause::source_damaged)
        throw Error(*read_failure_);

    Search search;
    try_entry(search, latest_state_.get(), file);
    return search.keys.empty() ? nullptr : &remember(file, lsn, search);
}

KeyCandidates& KeyFinder::find_anywhere(FileNumber file, Lsn lsn, FileUse use)
{
    Search search;
    const FileLife* life = history_.life_at(file, lsn);
    if (!history_.is_reborn_after(file, lsn)) {
        try_entry(search, latest_state_.get(), file);
        if (search.keys.empty() && birth_of(file, lsn) == FileLife::before_history)
            try_entry(search, first_state_.get(), file);
    }
    if (life != nullptr)
        for (std::size_t i = life->copies.size(); i-- > 0 && search.keys.empty();)
            try_copy(search, life->copies[i]);

    if (search.keys.empty())
        if (const std::optional<KeyCopies::Copy> copy = copies_.find(database_, file, lsn))
            try_copy(search, {copy->wrapped, &copy->principal});

    if (search.keys.empty() && !search.reason) {
        if (read_failure_)
            throw Error(*read_failure_);
        if (latest_state_ && !latest_state_->files.flaw.empty())
            throw Error(Cause::source_damaged,
                        directory_.describe_damage(latest_state_->files.flaw));
        if (latest_state_ && use == FileUse::dropped && !history_.saw_compaction())
            try_freed_entries(search, file);
    }
    if (!search.keys.empty())
        return remember(file, lsn, search);
    if (search.reason)
        throw Error(*search.reason);
    throw Error(Cause::key_missing, "The key of relation file " + std::to_string(file) +
                                        " is in neither pg_tde's key files nor the slot's WAL.");
}

// Freeing an entry erases its label and leaves its key until the next rotation. So the wanted key
// is one of those that nothing else accounts for.
void KeyFinder::try_freed_entries(Search& search, FileNumber file)
{
    std::set<WrappedKey> accounted_for = history_.all_wrapped_keys();
    for (const FileState* state : {first_state_.get(), latest_state_.get()})
        for (const KeyEntry& entry : state->files.entries)
            if (entry.file != KeyEntry::freed && entry.file != file)
                accounted_for.insert(entry.wrapped);
    for (const auto& [other, wrapped] : identified_)
        if (other != file)
            accounted_for.insert(wrapped);

    for (const KeyEntry& entry : latest_state_->files.entries)
        if (accounted_for.insert(entry.wrapped).second)
            try_copy(search, {entry.wrapped, &latest_state_->files.principal});
    search.origin = "the freed entries of the key files, under " + search.origin;
}

void KeyFinder::try_entry(Search& search, const FileState* state, FileNumber file)
{
    if (state == nullptr)
        return;
    if (const auto found = state->by_number.find(file); found != state->by_number.end())
        try_copy(search, {found->second.front(), &state->files.principal});
}

void KeyFinder::try_copy(Search& search, const KeyCopy& copy)
{
    const std::string& name = copy.principal->versioned_name;
    const bool knows_provider = copy.principal->provider != PrincipalName::unknown_provider;
    bool asked = false;
    for (const Provider& provider : providers(search)) {
        if (knows_provider ? provider.id != copy.principal->provider
                           : history_.saw_first_use_of({provider.id, name}))
            continue;
        asked = true;
        try {
            for (const Secret& form : principal_keys_.get(provider, name))
                search.add(unwrap_key(form, copy.wrapped, database_), copy.wrapped);
            search.origin =
                "principal key " + in_quotes(name) + " of key provider " + in_quotes(provider.name);
        } catch (const Error& error) {
            search.explain(error);
        }
    }
    if (!asked)
        search.explain(Error(Cause::key_missing, "pg_tde's provider file does not list the key "
                                                 "provider of principal key " +
                                                     in_quotes(name) + "."));
}

// Providers are only ever added, except that recreating the extension removes them all.
const std::vector<Provider>& KeyFinder::providers(Search& search)
{
    if (search.has_read_providers)
        return providers_;
    search.has_read_providers = true;
    const auto add = [&](const std::vector<Provider>& more) {
        for (const Provider& provider : more)
            if (std::ranges::find(providers_, provider) == providers_.end())
                providers_.push_back(provider);
    };
    add(history_.providers());
    try {
        add(directory_.read_providers());
    } catch (const Error& error) {
        search.explain(error);
    }
    return providers_;
}

std::vector<std::string> KeyFinder::keyring_paths()
{
    Search search;
    std::vector<std::string> paths;
    for (const Provider& provider : providers(search)) {
        try {
            if (provider.type == Provider::file)
                paths.push_back(keyring_path(provider, access_().limits));
        } catch (const Error& error) {
            search.explain(error);
        }
    }
    return paths;
}

// True if the key files list further keys under the file's number.
bool KeyFinder::add_keys_of_same_number(Search& search, FileNumber file, Lsn lsn)
{
    const auto add_listed = [&](Search& target) {
        const std::size_t before = target.keys.size();
        if (latest_state_ && latest_state_->by_number.contains(file))
            for (const WrappedKey& wrapped : latest_state_->by_number.at(file))
                try_copy(target, {wrapped, &latest_state_->files.principal});
        return target.keys.size() > before;
    };
    if (history_.is_reborn_after(file, lsn))
        return false;
    Search trial;
    for (const auto& [key, wrapped] : search.keys)
        trial.add(Secret(key.bytes()), wrapped);
    const Lsn birth = birth_of(file, lsn);
    if (!add_listed(trial) && history_.life_at(file, birth) == nullptr)
        return false;
    read_files(); // the entry of an earlier life may have been freed since
    return add_listed(search);
}

KeyCandidates& KeyFinder::remember(FileNumber file, Lsn lsn, Search& search)
{
    Cached cached{birth_of(file, lsn), {}};
    cached.candidates.origin = search.origin;
    cached.candidates.differs_by_row = add_keys_of_same_number(search, file, lsn);
    for (const auto& [key, wrapped] : search.keys)
        cached.candidates.keys.push_back({Cipher(key.bytes()), wrapped});
    if (cache_.size() >= max_cached_keys)
        cache_.clear();
    return cache_.insert_or_assign(file, std::move(cached)).first->second.candidates;
}

void KeyFinder::note_identified(FileNumber file, const WrappedKey& wrapped)
{
    identified_.insert_or_assign(file, wrapped);
}

void KeyFinder::wipe() noexcept
{
    cache_.clear();
    principal_keys_.wipe();
}

} // namespace tde::pg_tde
