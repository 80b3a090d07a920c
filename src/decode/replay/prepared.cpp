#include "tdeoutput/decode/replay/prepared.hpp"

extern "C" {
#include "storage/procarray.h"
}

namespace tde::decode {
namespace {

void on_begin_prepare(ReorderBuffer* reorder, ReorderBufferTXN* transaction)
{
    Stream& stream = Stream::of(reorder);
    dlist_iter place;
    dlist_foreach (place, &transaction->subtxns)
        dlist_container(ReorderBufferTXN, node, place.cur)->txn_flags |= pg::prepared_flag;
    stream.original.begin_prepare(reorder, transaction);
    stream.begun_prepare = transaction;
}

void on_prepare(ReorderBuffer* reorder, ReorderBufferTXN* transaction, XLogRecPtr lsn)
{
    Stream& stream = Stream::of(reorder);
    stream.begun_prepare = nullptr;
    stream.original.prepare(reorder, transaction, lsn);
}

} // namespace

void hook_prepared_transactions(Stream& stream)
{
    stream.context->reorder->begin_prepare = on_begin_prepare;
    stream.context->reorder->prepare = on_prepare;
}

void finish_prepare(Stream& stream)
{
    if (ReorderBufferTXN* transaction = stream.begun_prepare)
        on_prepare(stream.context->reorder, transaction, transaction->final_lsn);
}

void stop_if_rolled_back()
{
    if (TransactionIdIsValid(CheckXidAlive) && !TransactionIdIsInProgress(CheckXidAlive) &&
        !TransactionIdDidCommit(CheckXidAlive))
        ereport(ERROR, errcode(ERRCODE_TRANSACTION_ROLLBACK),
                errmsg("the transaction that is being decoded was rolled back"));
}

} // namespace tde::decode
