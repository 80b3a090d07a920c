// How the core reports trouble: exceptions inside, a plain value at its edge.
#pragma once

#include "tdeoutput/core/base/bytes.hpp"

#include <array>
#include <stdexcept>
#include <string>

namespace tde {

enum class Cause : std::uint8_t {
    key_missing,
    key_deleted, // in a way that its service can undo
    key_withdrawn,
    key_foreign,
    key_wrong,
    key_ambiguous,
    key_erased,
    source_unreadable,
    source_unwritable,
    source_damaged,
    file_unwritable,
    service_unavailable,
    service_untrusted,
    service_refused,
    service_malformed,
    cancelled,
    row_damaged,
    row_or_key_wrong, // nothing tells the two apart
    old_key_undetermined,
    unsupported,
    not_configured,
    bad_name,
    out_of_memory,
    internal,
};

// True only if no repair of a key source, a service or a setting can bring the row back.
constexpr bool row_is_lost(Cause cause) noexcept
{
    return cause == Cause::row_damaged || cause == Cause::key_erased ||
           cause == Cause::old_key_undetermined;
}

// `what()` is a sentence for an operator. It never holds key bytes or row contents.
class Error : public std::runtime_error {
public:
    Error(Cause cause, const std::string& detail) : std::runtime_error(detail), cause_(cause) {}
    [[nodiscard]] Cause cause() const noexcept { return cause_; }

private:
    Cause cause_;
};

// Trivially destructible, so that the server may longjmp over it.
struct Failure {
    Cause cause;
    std::array<char, 1400> detail;

    // Returns false, for `return failure.set(...)` in functions that report success.
    bool set(Cause new_cause, std::string_view text) noexcept;
    // Call only while handling an exception.
    void set_from_current_exception() noexcept;
};

// The only way from glue code into core code that may throw. `body` must not call the server.
template <typename Body>
bool attempt(Failure& failure, const Body& body) noexcept
{
    try {
        body();
        return true;
    } catch (...) {
        failure.set_from_current_exception();
        return false;
    }
}

// Text from a file or a user, in quotes, with whatever is not printable ASCII escaped. That keeps
// it on one log line and valid in every database encoding.
std::string in_quotes(std::string_view text);

} // namespace tde
