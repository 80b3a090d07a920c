// How the rows of one kind of encrypted table are opened. The decoder knows no more of any.
#pragma once

#include "tdeoutput/decode/replay/toast_values.hpp"

namespace tde::decode {

struct RowChange;
struct Stream;

// Each stream has an object of every format, which keeps that stream's keys.
class RowFormat {
public:
    RowFormat() = default;
    RowFormat(const RowFormat&) = delete;
    RowFormat& operator=(const RowFormat&) = delete;
    RowFormat(RowFormat&&) = delete;
    RowFormat& operator=(RowFormat&&) = delete;
    virtual ~RowFormat() = default;

    // These two return false with the reason in the stream's `failure`. Memory is the current
    // context's. The first decrypts both rows, and checks them so that the server's routines can
    // read them. The second decrypts in place, leaving the value as a heap table would store it.
    virtual bool open_rows(RowChange& change) = 0;
    virtual bool open_value(RowChange& change, int column, const varatt_external& pointer,
                            ToastValue& value) = 0;

    // Gets each record of its kind's resource manager, in the order of WAL.
    virtual void note_record(XLogReaderState* /*record*/) {}

    // Keys are found again on demand.
    virtual void wipe_keys() noexcept = 0;
};

struct FormatKind {
    const char* name;
    // As of the change, when it is called in decoding.
    bool (*recognizes)(const FormData_pg_class& table);
    // Core code: may throw, and must not call the server.
    std::unique_ptr<RowFormat> (*create)(Stream& stream);
    std::optional<RmgrId> resource_manager;
    // In every transaction of a preloaded server, for a format whose keys a commit may take away.
    void (*before_commit)() = nullptr;
};

extern const FormatKind tde_heap_format;

// While the library is loaded.
void add_format(const FormatKind& kind);
std::span<const FormatKind* const> format_kinds() noexcept;

// Its place among those. Nothing for a plain table.
std::optional<std::size_t> find_format(const FormData_pg_class& table);

} // namespace tde::decode
