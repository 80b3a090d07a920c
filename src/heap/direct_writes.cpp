#include "tdeoutput/heap/direct_writes.hpp"

#include "tdeoutput/heap/unsealed_rows.hpp"
#include "tdeoutput/keys/encrypted_tables.hpp"
#include "tdeoutput/pg/compat.hpp"
#include "tdeoutput/pg/errors.hpp"

extern "C" {
#include "utils/pgstat_internal.h"
}

namespace tde::heap {
namespace {

// The writes of this transaction that are accounted for, by table.
class Ledger {
public:
    [[nodiscard]] WriteCounts read(Oid table) const
    {
        const Account* account = find(table);
        return account != nullptr ? account->counts : WriteCounts{};
    }

    WriteCounts& change(Oid table)
    {
        Account* account = find(table);
        if (account == nullptr)
            account = open(table);
        latest_ = account;
        if (const SubTransactionId now = GetCurrentSubTransactionId(); account->changed_in != now) {
            undo_ = new (MemoryContextAlloc(TopTransactionContext, sizeof(Undo)))
                Undo{account, account->counts, now, undo_};
            account->changed_in = now;
        }
        return account->counts;
    }

    // Every later subtransaction is inside this one.
    void roll_back(SubTransactionId aborted)
    {
        while (undo_ != nullptr && undo_->made_in >= aborted) {
            undo_->account->counts = undo_->counts;
            pfree(std::exchange(undo_, undo_->earlier));
        }
    }

    void clear()
    {
        while (opened_ != nullptr)
            hash_search(accounts_, &std::exchange(opened_, opened_->earlier)->table, HASH_REMOVE,
                        nullptr);
        latest_ = nullptr;
        undo_ = nullptr;
    }

private:
    struct Account {
        Oid table;
        SubTransactionId changed_in;
        WriteCounts counts;
        Account* earlier;
    };
    struct Undo {
        Account* account;
        WriteCounts counts;
        SubTransactionId made_in;
        Undo* earlier;
    };

    [[nodiscard]] Account* find(Oid table) const
    {
        if (latest_ == nullptr || latest_->table == table)
            return latest_;
        return static_cast<Account*>(hash_search(accounts_, &table, HASH_FIND, nullptr));
    }

    Account* open(Oid table)
    {
        if (accounts_ == nullptr) {
            HASHCTL layout{};
            layout.keysize = sizeof(Oid);
            layout.entrysize = sizeof(Account);
            accounts_ = hash_create("tde_heap writes", 16, &layout, HASH_ELEM | HASH_BLOBS);
        }
        return opened_ = new (hash_search(accounts_, &table, HASH_ENTER, nullptr))
                   Account{table, TopSubTransactionId, {}, opened_};
    }

    HTAB* accounts_ = nullptr; // outlasts the transaction, since making it costs more than a write
    Account* opened_ = nullptr;
    Account* latest_ = nullptr;
    Undo* undo_ = nullptr;
};

Ledger ledger;
bool is_counting = false;
bool is_committing = false;

WriteCounts counts_at(const PgStat_TableXactStatus* level)
{
    if (level == nullptr)
        return {};
    return {level->tuples_inserted, level->tuples_updated, level->tuples_deleted};
}

// What the server will have counted if all open subtransactions commit.
struct ServerCounts {
    explicit ServerCounts(const PgStat_TableStatus& statistics) : table(pg::table_of(statistics))
    {
        for (const PgStat_TableXactStatus* level = statistics.trans;
             level != nullptr && !was_emptied; level = level->upper) {
            counts.inserted += level->tuples_inserted;
            counts.updated += level->tuples_updated;
            counts.deleted += level->tuples_deleted;
            was_emptied = level->truncdropped;
        }
    }

    Oid table;
    WriteCounts counts{};
    bool was_emptied = false;
};

// A refresh swaps in a file that was filled under another name, and then counts a truncation and
// its rows. Extensions do the same to tables. After that the counts only show whether to look.
bool inserted_directly(const ServerCounts& server, Relation table)
{
    return !server.was_emptied || has_new_unsealed_row(table);
}

void require_no_direct_write(const ServerCounts& server)
{
    const WriteCounts ours = ledger.read(server.table);
    const char* deed = nullptr;
    if (server.counts.updated > ours.updated)
        deed = "updated";
    else if (server.counts.deleted > ours.deleted)
        deed = "deleted";
    const bool is_insertion_explained = server.was_emptied
                                            ? server.counts.inserted == ours.inserted
                                            : server.counts.inserted <= ours.inserted;
    if ((deed == nullptr && is_insertion_explained) || !keys::is_tde_heap_table(server.table))
        return;

    Relation table = table_open(server.table, AccessShareLock);
    if (deed != nullptr || inserted_directly(server, table))
        ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
                errmsg("encrypted table \"%s\" was written without its access method",
                       pg::qualified_name(table)),
                errdetail("An extension %s rows with heap's own routines, which do not encrypt.",
                          deed != nullptr ? deed : "inserted"),
                errhint("Turn that feature of the extension off, or give the table the access "
                        "method heap."));
    table_close(table, AccessShareLock);
}

// Null unless this transaction has written to the table.
const PgStat_TableStatus* statistics_of(Oid table)
{
    const PgStat_EntryRef* entry =
        pgstat_fetch_pending_entry(PGSTAT_KIND_RELATION, MyDatabaseId, table);
    const auto* statistics =
        entry != nullptr ? static_cast<const PgStat_TableStatus*>(entry->pending) : nullptr;
    return statistics != nullptr && statistics->trans != nullptr ? statistics : nullptr;
}

} // namespace

void settle_writes(Oid table)
{
    const PgStat_TableStatus* statistics = is_counting ? statistics_of(table) : nullptr;
    if (statistics == nullptr)
        return;
    const ServerCounts server(*statistics);
    require_no_direct_write(server);
    ledger.change(table) = server.counts;
}

void refuse_direct_writes(XactEvent event)
{
    is_committing = event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE;
    if (!is_committing)
        ledger.clear();
    else if (is_counting && TransactionIdIsValid(GetTopTransactionIdIfAny()))
        for (const PgStat_TableXactStatus* written = pgstat_get_xact_stack_level(1)->first;
             written != nullptr; written = written->next)
            require_no_direct_write(ServerCounts(*written->parent));
}

void forget_writes_since(SubTransactionId aborted)
{
    ledger.roll_back(aborted);
}

void OwnWrites::begin(Relation table)
{
    // Statistics remember the relation that they were first counted for, which must be no shadow.
    if (table->pgstat_info == nullptr && table->pgstat_enabled)
        pgstat_assoc_relation(table);
    statistics_ = table->pgstat_info;
    level_ = statistics_ != nullptr ? statistics_->trans : nullptr;
    before_ = counts_at(level_);
}

void OwnWrites::end() const
{
    if (statistics_ == nullptr)
        return;
    const WriteCounts before = statistics_->trans == level_ ? before_ : WriteCounts{};
    const WriteCounts after = counts_at(statistics_->trans);
    if (after == before)
        return;
    WriteCounts& ours = ledger.change(pg::table_of(*statistics_));
    ours.inserted += after.inserted - before.inserted;
    ours.updated += after.updated - before.updated;
    ours.deleted += after.deleted - before.deleted;
}

// From here on, track_counts sets a variable that nothing heeds.
void start_counting_writes()
{
    static bool as_configured = false;
    if (is_counting)
        return;
    pg::server_setting<config_bool>("track_counts").variable = &as_configured;
    as_configured = std::exchange(pgstat_track_counts, true);
    is_counting = true;
}

// Not all who truncate tell the statistics, and both counts must start again together.
void count_truncation(Relation table)
{
    const PgStat_TableStatus* statistics = statistics_of(RelationGetRelid(table));
    if (is_committing || statistics == nullptr)
        return;
    require_no_direct_write(ServerCounts(*statistics));
    pgstat_count_truncate(table);
    ledger.change(RelationGetRelid(table)) = {};
}

} // namespace tde::heap
