// The access method tde_heap: heap's routines, with those that see a row's content replaced.

#include "tdeoutput/heap/common.hpp"
#include "tdeoutput/heap/direct_writes.hpp"
#include "tdeoutput/heap/sampling.hpp"
#include "tdeoutput/indexes/amcheck.hpp"
#include "tdeoutput/indexes/of_table.hpp"
#include "tdeoutput/keys/relation_keys.hpp"
#include "tdeoutput/pg/preload.hpp"
#include "tdeoutput/policy/spills.hpp"

extern "C" {
#include "commands/vacuum.h"

TDE_SQL_FUNCTION(tdeoutput_heap_handler);
}

namespace tde::heap {
namespace {

// Every query asks for these, while VACUUM and DROP do not, and so work without the preload.
const TupleTableSlotOps* slot_callbacks(Relation relation)
{
    if (!IsBinaryUpgrade)
        pg::require_preloaded();
    indexes::require_protected_indexes(relation);
    policy::note_use_of_encrypted_table();
    return plain_heap().slot_callbacks(relation);
}

// Freezing needs no key, and must go on while the key service is away.
void vacuum(Relation relation, VacuumParams* parameters, BufferAccessStrategy strategy)
{
    VacuumParams own = *parameters;
    if (own.index_cleanup != VACOPTVALUE_DISABLED && !is_toast(relation) &&
        !indexes::can_vacuum_indexes(relation))
        own.index_cleanup = VACOPTVALUE_DISABLED;
    plain_heap().relation_vacuum(relation, &own, strategy);
}

// A TOAST table uses its owner's key, and pg_upgrade brings the old keys along with the files.
bool has_stored_key(Relation relation, char persistence)
{
    return !is_toast(relation) && persistence != RELPERSISTENCE_TEMP && !IsBinaryUpgrade;
}

void create_file(Relation relation, const pg::Locator* file, char persistence,
                 TransactionId* freeze_xid, MultiXactId* freeze_multi)
{
    if (!IsBinaryUpgrade)
        pg::require_preloaded();
    if (!is_toast(relation))
        count_truncation(relation);
    if (has_stored_key(relation, persistence)) {
        if (pg::file_id(*file) != pg::file_of(relation))
            statistics_events.on_truncate(relation);
        keys::create_key(relation, pg::file_id(*file));
    }
    (plain_heap().*pg::create_file_callback)(relation, file, persistence, freeze_xid, freeze_multi);
}

void empty_file(Relation relation)
{
    if (!is_toast(relation))
        count_truncation(relation);
    if (has_stored_key(relation, relation->rd_rel->relpersistence))
        statistics_events.on_truncate(relation);
    plain_heap().relation_nontransactional_truncate(relation);
}

void copy_file(Relation relation, const pg::Locator* file)
{
    if (has_stored_key(relation, relation->rd_rel->relpersistence))
        keys::move_keys(relation, pg::file_id(*file));
    plain_heap().relation_copy_data(relation, file);
}

TableAmRoutine make_routine()
{
    TableAmRoutine routine = plain_heap();
    routine.slot_callbacks = slot_callbacks;
    routine.*pg::create_file_callback = create_file;
    routine.relation_nontransactional_truncate = empty_file;
    routine.relation_copy_data = copy_file;
    routine.relation_vacuum = vacuum;
    add_reading(routine);
    add_writing(routine);
    add_toast_reading(routine);
    add_index_builds(routine);
    add_rewriting(routine);
    return routine;
}

} // namespace

} // namespace tde::heap

Datum tdeoutput_heap_handler([[maybe_unused]] PG_FUNCTION_ARGS)
{
    // A slot that loads us only now, to open this table, would take its rows for rows of NULLs.
    if (HistoricSnapshotActive())
        tde::pg::require_preloaded();
    tde::indexes::refuse_unwrapped_check();
    tde::heap::start_counting_writes();
    static const TableAmRoutine routine = tde::heap::make_routine();
    PG_RETURN_POINTER(&routine);
}
