#include "tdeoutput/pg/errors.hpp"

extern "C" {
#include "mb/pg_wchar.h"
}

namespace tde::pg {
namespace {

struct Wording {
    int sqlstate;
    const char* cause;
    const char* remedy;
};

Wording wording_of(Cause cause)
{
    switch (cause) {
    case Cause::key_missing:
        return {ERRCODE_UNDEFINED_OBJECT, "its key is missing",
                "Restore the key to its provider or key files from a backup."};
    case Cause::key_deleted:
        return {ERRCODE_UNDEFINED_OBJECT, "its key is missing",
                "Bring it back with \"vault kv undelete\"."};
    case Cause::key_withdrawn:
        return {ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, "the principal key is withdrawn",
                "Run tde_heap.set_principal_key() with another name."};
    case Cause::key_foreign:
        return {ERRCODE_INSUFFICIENT_PRIVILEGE, "it is not this cluster's alone",
                "If no server needs it, destroy it with the key service's own tools."};
    case Cause::key_wrong:
        return {ERRCODE_DATA_CORRUPTED, "its key is wrong",
                "Restore the keyring and key files that this database was written with."};
    case Cause::key_ambiguous:
        return {ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, "its key cannot be identified",
                "Restore key files from before the table was dropped or rewritten, on a copy of "
                "this server, and decode there."};
    case Cause::key_erased:
        return {ERRCODE_UNDEFINED_OBJECT, "its key was erased",
                "Only a backup from before that time has the key."};
    case Cause::source_unreadable:
        return {ERRCODE_IO_ERROR, "a key source is unreadable",
                "Put the file in place and make it readable by the server's user."};
    case Cause::source_unwritable:
        return {ERRCODE_IO_ERROR, "the keyring is not writable",
                "The keyring's directory must exist and be writable by the server's user."};
    case Cause::source_damaged:
        return {ERRCODE_DATA_CORRUPTED, "a key source is damaged", "Restore it from a backup."};
    case Cause::file_unwritable:
        return {ERRCODE_IO_ERROR, "a file could not be written",
                "Check the free space and the permissions of the data directory."};
    case Cause::service_unavailable:
        return {ERRCODE_CONNECTION_FAILURE, "its key service is unavailable",
                "Bring the key service back, or unseal it. Consumers resume when they reconnect."};
    case Cause::service_untrusted:
        return {ERRCODE_SQLCLIENT_UNABLE_TO_ESTABLISH_SQLCONNECTION,
                "TLS with its key service failed",
                "Check the provider's CA file and client certificate, and that the service's "
                "certificate names the host that we call."};
    case Cause::service_refused:
        return {ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION, "its key service denied access",
                "Renew the provider's token or certificate, or allow it to read and create keys."};
    case Cause::service_malformed:
        return {ERRCODE_PROTOCOL_VIOLATION, "its key service sent a malformed reply",
                "Check that the provider's address leads to the key service, and what is stored "
                "there under this name."};
    case Cause::cancelled:
        return {ERRCODE_QUERY_CANCELED, "the call to its key service was cancelled", "Try again."};
    case Cause::row_damaged:
    case Cause::row_or_key_wrong:
        return {ERRCODE_DATA_CORRUPTED, "the row is damaged or its key is wrong",
                "Check that the keys are the ones that this database was written with; if they "
                "are, restore the data from a backup."};
    case Cause::old_key_undetermined:
        return {ERRCODE_FEATURE_NOT_SUPPORTED, "its old key is not determined",
                "For later updates, give the table a key of fixed-length columns that only "
                "fixed-length NOT NULL columns precede, or REPLICA IDENTITY FULL if it has no "
                "TOAST values."};
    case Cause::unsupported:
        return {ERRCODE_FEATURE_NOT_SUPPORTED, "its format is not supported",
                "Use a release of tdeoutput that reads this format."};
    case Cause::not_configured:
        return {ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
                "its key provider is not configured properly",
                "Correct the provider's settings and reload. A keyring belongs outside the data "
                "directory."};
    case Cause::bad_name:
        return {ERRCODE_INVALID_PARAMETER_VALUE, "the name is not valid", "Choose another name."};
    case Cause::out_of_memory:
        return {ERRCODE_OUT_OF_MEMORY, "out of memory", "Free some memory and try again."};
    case Cause::internal:
        break;
    }
    return {ERRCODE_INTERNAL_ERROR, "internal error", "Check the server's OpenSSL configuration."};
}

} // namespace

int sqlstate_of(Cause cause)
{
    return wording_of(cause).sqlstate;
}

const char* usual_remedy(Cause cause)
{
    return wording_of(cause).remedy;
}

const char* describe(Cause cause)
{
    return wording_of(cause).cause;
}

void report(int level, const Failure& failure, const char* what, const char* remedy)
{
    if (failure.cause == Cause::cancelled)
        CHECK_FOR_INTERRUPTS(); // the server knows why
    const Wording wording = wording_of(failure.cause);
    ereport(level, errcode(wording.sqlstate), errmsg("%s: %s", what, wording.cause),
            errdetail("%s", failure.detail.data()),
            errhint("%s", remedy != nullptr ? remedy : wording.remedy));
}

void raise(const Failure& failure, const char* what)
{
    report(ERROR, failure, what);
    pg_unreachable();
}

const char* printable_path(const char* path)
{
    auto* text = static_cast<char*>(palloc0(MAXPGPATH));
    run_core("could not name a file", [&] { in_quotes(path).copy(text, MAXPGPATH - 1); });
    return text;
}

void copy_clipped(const char* text, std::span<char> field)
{
    memcpy(field.data(), text,
           pg_mbcliplen(text, static_cast<int>(strlen(text)), static_cast<int>(field.size() - 1)));
}

const char* qualified_name(Relation relation)
{
    return psprintf("%s.%s", get_namespace_name(RelationGetNamespace(relation)),
                    RelationGetRelationName(relation));
}

} // namespace tde::pg
