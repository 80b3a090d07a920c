#include "tdeoutput/heap/counting_scans.hpp"

#include "tdeoutput/heap/common.hpp"

extern "C" {
#include "optimizer/optimizer.h"
}

namespace tde::heap {
namespace {

bool reads_no_column(const Plan& plan)
{
    return !contain_var_clause(reinterpret_cast<Node*>(plan.targetlist)) &&
           !contain_var_clause(reinterpret_cast<Node*>(plan.qual));
}

// The planner has a scan pass on all columns, so only its parent shows that none is read.
bool only_counts(const Plan& plan)
{
    if (!IsA(&plan, Agg))
        return false;
    const auto& aggregation = reinterpret_cast<const Agg&>(plan);
    return aggregation.aggstrategy == AGG_PLAIN && aggregation.groupingSets == NIL &&
           reads_no_column(plan);
}

void mark_scans_below(PlanState* state)
{
    if (IsA(state, AppendState)) {
        const auto* append = castNode(AppendState, state);
        for (PlanState* child : std::span(append->appendplans, append->as_nplans))
            mark_scans_below(child);
    } else if (IsA(state, SeqScanState) && state->plan->qual == NIL &&
               (state->ps_ProjInfo == nullptr || reads_no_column(*state->plan))) {
        const ScanState& scan = castNode(SeqScanState, state)->ss;
        if (is_encrypted(scan.ss_currentRelation))
            scan.ss_ScanTupleSlot->tts_flags |= needs_no_column;
    }
}

} // namespace

// Only down the plan's left side, where such queries have their aggregate.
void mark_counting_scans(PlanState* state)
{
    for (; state != nullptr; state = outerPlanState(state))
        if (only_counts(*state->plan))
            mark_scans_below(outerPlanState(state));
}

} // namespace tde::heap
