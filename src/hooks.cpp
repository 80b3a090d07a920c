#include "tdeoutput/hooks.hpp"

#include "tdeoutput/audit/standby_keys.hpp"
#include "tdeoutput/conversion/queue.hpp"
#include "tdeoutput/conversion/refresh.hpp"
#include "tdeoutput/conversion/status.hpp"
#include "tdeoutput/decode/capture/intercept.hpp"
#include "tdeoutput/decode/handler_lock.hpp"
#include "tdeoutput/decode/row_format.hpp"
#include "tdeoutput/decode/stats.hpp"
#include "tdeoutput/erasure/commands.hpp"
#include "tdeoutput/erasure/trash_chore.hpp"
#include "tdeoutput/heap/counting_scans.hpp"
#include "tdeoutput/heap/default_method.hpp"
#include "tdeoutput/heap/direct_writes.hpp"
#include "tdeoutput/heap/plaintext_files.hpp"
#include "tdeoutput/heap/sampling.hpp"
#include "tdeoutput/heap/work_tables.hpp"
#include "tdeoutput/horizon/standbys.hpp"
#include "tdeoutput/indexes/amcheck.hpp"
#include "tdeoutput/indexes/of_table.hpp"
#include "tdeoutput/indexes/plain_indexes.hpp"
#include "tdeoutput/indexes/routine.hpp"
#include "tdeoutput/jobs/board.hpp"
#include "tdeoutput/jobs/launcher.hpp"
#include "tdeoutput/jobs/requests.hpp"
#include "tdeoutput/keys/dumped_name.hpp"
#include "tdeoutput/keys/forgetting.hpp"
#include "tdeoutput/keys/guard.hpp"
#include "tdeoutput/keys/history.hpp"
#include "tdeoutput/keys/providers.hpp"
#include "tdeoutput/keys/relation_keys.hpp"
#include "tdeoutput/keys/shared_with_copies.hpp"
#include "tdeoutput/keys/store_truncation.hpp"
#include "tdeoutput/pg/preload.hpp"
#include "tdeoutput/policy/filtered_copies.hpp"
#include "tdeoutput/policy/new_tables.hpp"
#include "tdeoutput/policy/parent_marks.hpp"
#include "tdeoutput/policy/plain_data.hpp"
#include "tdeoutput/policy/requirement.hpp"
#include "tdeoutput/policy/spills.hpp"
#include "tdeoutput/rekeying/errors.hpp"
#include "tdeoutput/statistics/due.hpp"
#include "tdeoutput/statistics/plain_past.hpp"
#include "tdeoutput/statistics/planning.hpp"
#include "tdeoutput/statistics/resealing.hpp"
#include "tdeoutput/statistics/restore.hpp"

extern "C" {
#include "executor/executor.h"
#include "optimizer/plancat.h"
#include "optimizer/planner.h"
#include "storage/ipc.h"
}

namespace tde {
namespace {

shmem_request_hook_type next_shmem_request = nullptr;
shmem_startup_hook_type next_shmem_startup = nullptr;
ProcessUtility_hook_type next_utility = nullptr;
object_access_hook_type next_object_access = nullptr;
needs_fmgr_hook_type next_wants_calls = nullptr;
fmgr_hook_type next_call = nullptr;
planner_hook_type next_planner = nullptr;
ExecutorStart_hook_type next_executor_start = nullptr;
get_relation_info_hook_type next_relation_info = nullptr;
get_relation_stats_hook_type next_relation_stats = nullptr;
get_index_stats_hook_type next_index_stats = nullptr;
emit_log_hook_type next_report = nullptr;

constexpr std::array areas{&keys::principal_keys_area, &keys::write_keys_area, &jobs::board_area,
                           &decode::stats_area, &keys::truncation_area};
// The server's spare memory has no room for these.
constexpr std::array preloaded_areas{&horizon::roster_area,  &rekeying::errors_area,
                                     &keys::forgetting_area, &audit::questions_area,
                                     &audit::answers_area,   &conversion::status_area};

// The outermost first. A command that the first skips takes no lock.
constexpr auto command_wrappers = std::to_array<pg::CommandWrapper>({
    conversion::skip_refresh,
    keys::guard_key_store,
    keys::name_key_of_template_copy,
    keys::part_template_copies,
    policy::spread_requirement,
    policy::mark_parent_like_encrypted_table,
    policy::refuse_new_uses_of_plain_tables,
    policy::watch_held_cursors,
    heap::guard_work_tables,
    heap::keep_extension_tables_plain,
    erasure::prepare_command,
    statistics::seal_after_conversion,
    statistics::finish_analyze_command,
    indexes::watch_rebuilds,
});

// Runs once every preloaded library is in, so their order does not matter.
void on_shmem_request()
{
    if (next_shmem_request != nullptr)
        next_shmem_request();
    indexes::confirm_takeover();
    decode::intercept_wal_records();
    for (const pg::SharedArea* area : areas)
        RequestAddinShmemSpace(CACHELINEALIGN(area->size()));
    for (const pg::SharedArea* area : preloaded_areas)
        RequestAddinShmemSpace(CACHELINEALIGN(area->size()));
}

void attach_shared_memory()
{
    for (const pg::SharedArea* area : areas)
        pg::attach(*area);
    keys::define_wait_event();
}

void on_shmem_startup()
{
    if (next_shmem_startup != nullptr)
        next_shmem_startup();
    attach_shared_memory();
    for (const pg::SharedArea* area : preloaded_areas)
        pg::attach(*area);
    if (!IsUnderPostmaster && !IsBinaryUpgrade)
        erasure::hold_files_that_recovery_resets();
}

void run_wrapped(std::span<const pg::CommandWrapper> wrappers, Node* statement, pg::RunCommand run)
{
    const auto run_rest = [&] { run_wrapped(wrappers.subspan(1), statement, run); };
    if (wrappers.empty())
        run();
    else
        wrappers.front()(statement, pg::RunCommand(&run_rest));
}

void on_utility(PlannedStmt* plan, const char* query, bool is_read_only_tree,
                ProcessUtilityContext context, ParamListInfo parameters,
                QueryEnvironment* environment, DestReceiver* receiver, QueryCompletion* completion)
{
    plan = policy::with_chosen_method(plan);
    const auto run = [&] {
        next_utility(plan, query, is_read_only_tree, context, parameters, environment, receiver,
                     completion);
    };
    run_wrapped(command_wrappers, plan->utilityStmt, pg::RunCommand(&run));
}

// The catalog caches do not show the event yet.
void on_object_access(ObjectAccessType event, Oid catalog, Oid object, int part, void* details)
{
    if (next_object_access != nullptr)
        next_object_access(event, catalog, object, part, details);
    if (event == OAT_FUNCTION_EXECUTE) {
        statistics::refuse_direct_restore(object);
        policy::note_decoding_function(object);
    }
    policy::refuse_large_objects(event, catalog, object);
    if (part == 0)
        policy::watch_leaving_partitions(event, catalog, object, details);
    if (catalog != RelationRelationId || part != 0)
        return;
    if (event == OAT_POST_CREATE) {
        policy::refuse_plain_table(object);
        indexes::refuse_new_plain_indexes(
            object, static_cast<const ObjectAccessPostCreate*>(details)->is_internal);
    }
    if (event == OAT_POST_ALTER || event == OAT_DROP)
        heap::settle_writes(object);
    if (event == OAT_DROP) {
        indexes::note_dropped_index(object);
        keys::guard_key_store_drop(object);
        keys::record_drop(object);
    }
}

bool wants_calls(Oid function)
{
    return indexes::is_btree_check(function) ||
           (next_wants_calls != nullptr && next_wants_calls(function));
}

// Also called for functions that we did not ask for.
void on_call(FmgrHookEventType event, FmgrInfo* function, Datum* state)
{
    if (next_call != nullptr)
        next_call(event, function, state);
    if (event == FHET_START && indexes::is_btree_check(function->fn_oid))
        indexes::wrap_btree_check(function);
}

PlannedStmt* on_planner(Query* query, const char* text, int options, ParamListInfo parameters)
{
    PlannedStmt* plan = nullptr;
    const auto run = [&] { plan = next_planner(query, text, options, parameters); };
    policy::refuse_filtered_copy(*query);
    statistics::redirect_restores(query);
    statistics::run_planner(pg::RunCommand(&run));
    return plan;
}

void on_executor_start(QueryDesc* query, int flags)
{
    next_executor_start(query, flags);
    heap::mark_counting_scans(query->planstate);
}

void on_relation_info(PlannerInfo* root, Oid table, bool is_parent, RelOptInfo* relation)
{
    if (next_relation_info != nullptr)
        next_relation_info(root, table, is_parent, relation);
    indexes::discount_labels(table, *relation);
    statistics::show_extended_statistics(*relation);
}

bool on_relation_stats(PlannerInfo* root, RangeTblEntry* table, AttrNumber column,
                       VariableStatData* result)
{
    return (next_relation_stats != nullptr && next_relation_stats(root, table, column, result)) ||
           statistics::find_for_column(root, *table, column, *result);
}

bool on_index_stats(PlannerInfo* root, Oid index, AttrNumber column, VariableStatData* result)
{
    return (next_index_stats != nullptr && next_index_stats(root, index, column, result)) ||
           statistics::find_for_index(root, index, column, *result);
}

void on_report(ErrorData* error)
{
    policy::explain_refused_spill(*error);
    if (next_report != nullptr)
        next_report(error);
}

void on_transaction(XactEvent event, void* /*argument*/)
{
    statistics::forget_due_tables(event);
    statistics::watch_catalog_rewrites(event);
    jobs::send_requests(event);
    heap::refuse_direct_writes(event);
    policy::settle_spills(event);
    keys::write_history(event);
    if (!pg::is_preloaded)
        return;
    if (event == XACT_EVENT_PRE_COMMIT)
        for (const decode::FormatKind* kind : decode::format_kinds())
            if (kind->before_commit != nullptr)
                kind->before_commit();
    decode::put_off_wait_for_consumers(event);
    heap::watch_dropped_files(event);
}

void on_subtransaction(SubXactEvent event, SubTransactionId id, SubTransactionId /*parent*/,
                       void* /*argument*/)
{
    if (event != SUBXACT_EVENT_ABORT_SUB)
        return;
    jobs::note_rolled_back_savepoint();
    heap::forget_writes_since(id);
    keys::forget_history_since(id);
    heap::watch_files_of_rolled_back_savepoint();
}

void on_resource_release(ResourceReleasePhase phase, bool /*is_commit*/, bool is_top_level,
                         void* /*argument*/)
{
    if (phase != RESOURCE_RELEASE_AFTER_LOCKS)
        return;
    heap::trash_dropped_files();
    if (is_top_level)
        decode::wait_for_consumers_if_put_off();
}

} // namespace

void install_startup_hooks()
{
    // pg_upgrade makes the initial forks of unlogged indexes, and opens none before its table.
    if (pg::is_preloaded || IsBinaryUpgrade)
        indexes::take_over_btrees();
    if (!pg::is_preloaded) {
        attach_shared_memory(); // first: if it fails, the load can be tried again
        decode::intercept_wal_records();
        return;
    }
    next_shmem_request = std::exchange(shmem_request_hook, on_shmem_request);
    next_shmem_startup = std::exchange(shmem_startup_hook, on_shmem_startup);
    if (!IsBinaryUpgrade) {
        horizon::listen_for_siblings();
        audit::listen_for_questions();
        keys::guard_replayed_truncations();
        jobs::register_launcher();
    }
}

void install_session_hooks()
{
    next_utility = ProcessUtility_hook != nullptr ? ProcessUtility_hook : standard_ProcessUtility;
    ProcessUtility_hook = on_utility;
    next_object_access = std::exchange(object_access_hook, on_object_access);
    next_wants_calls = std::exchange(needs_fmgr_hook, wants_calls);
    next_call = std::exchange(fmgr_hook, on_call);
    next_planner = planner_hook != nullptr ? planner_hook : standard_planner;
    planner_hook = on_planner;
    next_executor_start =
        ExecutorStart_hook != nullptr ? ExecutorStart_hook : standard_ExecutorStart;
    ExecutorStart_hook = on_executor_start;
    next_relation_info = std::exchange(get_relation_info_hook, on_relation_info);
    next_relation_stats = std::exchange(get_relation_stats_hook, on_relation_stats);
    next_index_stats = std::exchange(get_index_stats_hook, on_index_stats);
    next_report = std::exchange(emit_log_hook, on_report);
    heap::statistics_events = {statistics::note_analysis, statistics::forget_values};
    policy::any_awaits_encryption = conversion::any_awaits_encryption;
    RegisterXactCallback(on_transaction, nullptr);
    RegisterSubXactCallback(on_subtransaction, nullptr);
    if (pg::is_preloaded)
        RegisterResourceReleaseCallback(on_resource_release, nullptr);
    heap::accept_missing_default_method();
    policy::take_over_spill_limit();
}

} // namespace tde
