#include "tdeoutput/jobs/schedule.hpp"

namespace tde::jobs {
namespace {

Database* database_at(const pairingheap_node* place)
{
    char* address = reinterpret_cast<char*>(const_cast<pairingheap_node*>(place));
    return reinterpret_cast<Database*>(address - offsetof(Database, place));
}

// The server's heap has the greatest on top.
int compare_urgency(const pairingheap_node* one, const pairingheap_node* other, void* /*argument*/)
{
    const TimestampTz due = database_at(one)->due;
    const TimestampTz other_due = database_at(other)->due;
    return static_cast<int>(due < other_due) - static_cast<int>(due > other_due);
}

} // namespace

Schedule::Schedule() : by_due_(pairingheap_allocate(compare_urgency, nullptr))
{
    HASHCTL layout{};
    layout.keysize = sizeof(Oid);
    layout.entrysize = sizeof(Database);
    by_oid_ = hash_create("tde_heap databases", 16, &layout, HASH_ELEM | HASH_BLOBS);
}

Database* Schedule::find(Oid oid)
{
    return static_cast<Database*>(hash_search(by_oid_, &oid, HASH_FIND, nullptr));
}

Database& Schedule::find_or_add(Oid oid, TimestampTz due_if_new)
{
    bool is_known = false;
    auto& database = *static_cast<Database*>(hash_search(by_oid_, &oid, HASH_ENTER, &is_known));
    if (!is_known) {
        database = {.oid = oid, .due = due_if_new};
        pairingheap_add(by_due_, &database.place);
    }
    return database;
}

void Schedule::remove(Database& database)
{
    pairingheap_remove(by_due_, &database.place);
    hash_search(by_oid_, &database.oid, HASH_REMOVE, nullptr);
}

void Schedule::set_due(Database& database, TimestampTz due)
{
    pairingheap_remove(by_due_, &database.place);
    database.due = due;
    pairingheap_add(by_due_, &database.place);
}

Database* Schedule::most_overdue()
{
    return pairingheap_is_empty(by_due_) ? nullptr : database_at(pairingheap_first(by_due_));
}

} // namespace tde::jobs
