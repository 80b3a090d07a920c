#include "tdeoutput/indexes/amcheck.hpp"

#include "tdeoutput/indexes/label.hpp"
#include "tdeoutput/indexes/routine.hpp"
#include "tdeoutput/pg/errors.hpp"
#include "tdeoutput/pg/preload.hpp"

#include <dlfcn.h>
#include <unistd.h>

extern "C" {
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
}

namespace tde::indexes {
namespace {

enum class Depth : std::uint8_t { none, siblings, parents };

Depth depth_of(Oid function)
{
    HeapTuple row = function >= FirstNormalObjectId
                        ? SearchSysCache1(PROCOID, ObjectIdGetDatum(function))
                        : nullptr;
    if (row == nullptr)
        return Depth::none;
    const auto* form = reinterpret_cast<const FormData_pg_proc*>(GETSTRUCT(row));
    const std::string_view name = NameStr(form->proname);
    Depth depth = Depth::none;
    if (form->prolang == ClanguageId && form->pronargs > 0 &&
        form->proargtypes.values[0] == REGCLASSOID)
        depth = name == "bt_index_check"          ? Depth::siblings
                : name == "bt_index_parent_check" ? Depth::parents
                                                  : Depth::none;
    ReleaseSysCache(row);
    return depth;
}

struct Check {
    Relation index;
    SealedIndex* sealed;
    IndexLabel label; // at the start
    Relation table;
    RowRecipient checker;
};

Check* current_check = nullptr;

// Those checks compare bytes, and a value has other bytes under another key.
[[noreturn]] void refuse_during_rekeying(Relation index)
{
    ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
            errmsg("index \"%s\" is being re-keyed", pg::qualified_name(index)),
            errdetail("Until that is done, only bt_index_check without heapallindexed works."),
            errhint("If the re-keying was cancelled, call tde_heap.rekey() again, or REINDEX."));
    pg_unreachable();
}

Datum run_disguised(PGFunction checker, FunctionCallInfo call, Relation index, Depth depth)
{
    SealedIndex* sealed = sealed_index_of(index);
    if (sealed == nullptr)
        return checker(call);
    Check check{index, sealed, read_label(index), nullptr, {}};
    if (depth == Depth::parents && check.label.keys().size() > 1)
        refuse_during_rekeying(index);
    sealed->keys().load();
    BuildIndexInfo(index); // caches what the server would look up by the operator families

    Check* outer_check = std::exchange(current_check, &check);
    const SealedIndex::Disguise own = sealed->disguise().put_on(index);
    PG_TRY();
    {
        checker(call);
    }
    PG_FINALLY();
    {
        own.put_on(index);
        current_check = outer_check;
    }
    PG_END_TRY();
    PG_RETURN_VOID();
}

// It takes amcheck's locks, in its order, and like it gives them up at once.
Datum run_check(PG_FUNCTION_ARGS)
{
    const auto checker = reinterpret_cast<PGFunction>(fcinfo->flinfo->fn_extra);
    const Oid index_oid = PG_GETARG_OID(0);
    const Oid table_oid = IndexGetRelation(index_oid, true);
    if (!OidIsValid(table_oid) || get_rel_relkind(table_oid) == RELKIND_PARTITIONED_TABLE)
        return checker(fcinfo);
    const Depth depth = depth_of(fcinfo->flinfo->fn_oid);
    const LOCKMODE lock = depth == Depth::parents ? ShareLock : AccessShareLock;
    Relation table = table_open(table_oid, lock);
    Relation index = index_open(index_oid, lock);
    const Datum result = run_disguised(checker, fcinfo, index, depth);
    index_close(index, lock);
    table_close(table, lock);
    return result;
}

void check_sealed_row(Relation index, ItemPointer position, Datum* values, bool* nulls,
                      bool is_alive, void* state)
{
    const Check& check = *static_cast<const Check*>(state);
    if (check.label.keys().empty())
        ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
                errmsg("index \"%s\" has never had an entry, but its table has rows for it",
                       pg::qualified_name(index)));
    IndexTuple entry = check.sealed->seal_entry(values, nulls, *position, check.table);
    pg::EntryValues sealed;
    index_deform_tuple(entry, RelationGetDescr(index), sealed.values.data(), sealed.nulls.data());
    check.checker.callback(index, position, sealed.values.data(), sealed.nulls.data(), is_alive,
                           check.checker.state);
    pfree(entry);
}

} // namespace

bool is_btree_check(Oid function)
{
    return depth_of(function) != Depth::none;
}

void wrap_btree_check(FmgrInfo* function)
{
    if (function->fn_addr != run_check)
        function->fn_extra = reinterpret_cast<void*>(std::exchange(function->fn_addr, run_check));
}

void refuse_unwrapped_check()
{
    if (!pg::is_preloaded && dlsym(RTLD_DEFAULT, "bt_index_check") != nullptr)
        pg::require_preloaded();
}

void run_amcheck(Relation index, Comparison comparison)
{
    static bool has_warned = false;
    const char* library = psprintf("%s/amcheck" DLSUFFIX, pkglib_path);
    if (access(library, F_OK) != 0) {
        if (!std::exchange(has_warned, true))
            ereport(WARNING, errmsg("the order and completeness of indexes are not checked"),
                    errhint("Install the server's contrib module amcheck."));
        return;
    }
    const auto checker = reinterpret_cast<PGFunction>(
        load_external_function(library, "bt_index_check", true, nullptr));
    auto* call = static_cast<FunctionCallInfo>(palloc0(SizeForFunctionCallInfo(2)));
    call->nargs = 2;
    call->args[0].value = ObjectIdGetDatum(RelationGetRelid(index));
    call->args[1].value = BoolGetDatum(comparison == Comparison::with_table);
    run_disguised(checker, call, index, Depth::siblings);
}

// amcheck has read the whole index by now.
std::optional<RowRecipient> sealing_for_check(Relation table, Relation index, RowRecipient checker)
{
    if (current_check == nullptr || current_check->index != index)
        return std::nullopt;
    const std::span<const KeyId> before = current_check->label.keys();
    const IndexLabel label = read_label(index);
    if (label.keys().size() > 1 || (!before.empty() && !std::ranges::equal(before, label.keys())))
        refuse_during_rekeying(index);
    if (!label.keys().empty())
        current_check->sealed->keys().prepare_to_compare(label.keys().front());
    current_check->label = label;
    current_check->table = table;
    current_check->checker = checker;
    return RowRecipient{check_sealed_row, current_check};
}

} // namespace tde::indexes
