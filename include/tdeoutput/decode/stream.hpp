// Our state for one decoding context. A backend may decode many times, and an error skips the
// plugin's shutdown callback, so the context's memory owns it.
#pragma once

#include "tdeoutput/decode/capture/old_keys.hpp"
#include "tdeoutput/decode/capture/row_packs.hpp"
#include "tdeoutput/decode/replay/toast_values.hpp"
#include "tdeoutput/decode/send/publications.hpp"
#include "tdeoutput/decode/stats.hpp"
#include "tdeoutput/decode/tables.hpp"

namespace tde::decode {

struct Replay;

struct Stream {
    Stream(LogicalDecodingContext* context, SlotStats* stats);
    Stream(const Stream&) = delete;
    Stream& operator=(const Stream&) = delete;
    Stream(Stream&&) = delete;
    Stream& operator=(Stream&&) = delete;
    ~Stream();

    // Null if the context has none yet.
    static Stream* find(const LogicalDecodingContext* context);
    static Stream& of(const ReorderBuffer* reorder)
    {
        return *find(static_cast<const LogicalDecodingContext*>(reorder->private_data));
    }
    static Stream& create(LogicalDecodingContext* context);

    // Call at the start of each callback, and leave_callback at its normal end.
    void enter_callback()
    {
        if (replay == nullptr)
            begin_replay();
        is_in_callback = true;
    }
    void leave_callback() { is_in_callback = false; }
    void begin_replay();
    void wipe_keys() noexcept;
    [[nodiscard]] const char* pack_prefix() const { return &message_prefix[1]; }

    LogicalDecodingContext* context;
    ReorderBuffer original; // for its callbacks, which lead to the plugin
    MessagePrefix message_prefix{};
    MemoryContext row_memory = nullptr; // reset after each change
    PackWriter packs;

    const PGOutputData* pgoutput = nullptr; // null for any other plugin
    OutputPluginCallbacks pgoutput_callbacks{};
    bool knows_begin_flag = false;
    SeenFilters filters;
    CachedMemberships memberships;
    Sending* question = nullptr; // if set, the next change callback only answers it

    SlotStats& stats;
    std::unordered_set<Oid> logged_tables; // whose decryption the server log has
    TableCache::Formats formats;           // in the order of format_kinds()
    TableCache tables;
    OldKeys old_keys;
    ReorderBufferTXN* begun_prepare = nullptr; // whose PREPARE the plugin has yet to get

    // A replay is one pass over a transaction, or over a streamed block of one. A value and its
    // row always share a replay.
    Replay* replay = nullptr;

    uint64 replay_number = 0;
    bool replay_has_sent_row = false;
    PendingValues values;
    bool is_in_callback = false;

    Failure failure{}; // why the current row cannot be decoded
    Stream* older;     // in the list of live streams
};

} // namespace tde::decode
