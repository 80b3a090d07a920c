#include "tdeoutput/policy/filtered_copies.hpp"

#include "tdeoutput/pg/errors.hpp"

namespace tde::policy {
namespace {

// The table in pglogical.table_data_filtered(row type, table, replication sets).
Oid filtered_table(const RangeTblEntry& source)
{
    if (source.rtekind != RTE_FUNCTION)
        return InvalidOid;
    Node* expression = linitial_node(RangeTblFunction, source.functions)->funcexpr;
    if (!IsA(expression, FuncExpr))
        return InvalidOid;
    const FuncExpr* call = castNode(FuncExpr, expression);
    if (list_length(call->args) != 3 || !IsA(lsecond(call->args), Const))
        return InvalidOid;
    const Const* table = lsecond_node(Const, call->args);
    if (table->consttype != REGCLASSOID || table->constisnull ||
        get_func_namespace(call->funcid) != get_namespace_oid("pglogical", true) ||
        get_func_name(call->funcid) != std::string_view("table_data_filtered"))
        return InvalidOid;
    return DatumGetObjectId(table->constvalue);
}

} // namespace

void refuse_filtered_copy(const Query& query)
{
    if (list_length(query.rtable) != 1)
        return;
    const Oid id = filtered_table(*linitial_node(RangeTblEntry, query.rtable));
    Relation table = OidIsValid(id) ? try_relation_open(id, AccessShareLock) : nullptr;
    if (table == nullptr)
        return;
    if (table->rd_tableam != nullptr && table->rd_tableam != GetHeapamTableAmRoutine())
        ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
                errmsg("pglogical cannot copy table \"%s\" through a row filter",
                       pg::qualified_name(table)),
                errdetail("It reads with heap's own routines, which do not decrypt."),
                errhint("Add the table to its replication sets without a row filter, or use a "
                        "publication with WHERE."));
    relation_close(table, AccessShareLock);
}

} // namespace tde::policy
