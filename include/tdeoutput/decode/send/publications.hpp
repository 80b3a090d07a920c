// Whether a slot's plugin is the server's own pgoutput, and where that may apply a row filter.
#pragma once

#include "tdeoutput/pg/server.hpp"

extern "C" {
#include "catalog/pg_publication.h"
#include "replication/pgoutput.h"
}

namespace tde::decode {

// From the server's library folder, whatever else has that name in dynamic_library_path.
void load_server_pgoutput(OutputPluginCallbacks* callbacks);

// Null unless every callback of the slot's plugin is that of the server's pgoutput.
const PGOutputData* server_pgoutput_options(const LogicalDecodingContext* context);

// A row filter is the one decision of pgoutput that its messages do not show. It keeps what it read
// under one transaction's snapshot for others, older ones too. So we look wherever it may have
// read, and forget nothing: whatever filter it holds, we have seen.
class SeenFilters {
public:
    // Call in each callback in which pgoutput may have decided anew about the table. Nothing if it
    // cannot have a filter for it. Otherwise, all that it may publish.
    std::optional<PublicationActions> look(const PGOutputData& options, Relation table,
                                           uint64 catalog_version);

private:
    void read_publications(const PGOutputData& options);

    std::map<Oid, PublicationActions> publications_; // that have had one of the slot's names
    std::optional<uint64> publications_version_;
    std::set<std::pair<Oid, Oid>> filters_; // table and publication
};

// pgoutput leaves a list of publications in the server's cache for each table, and before 17 the
// server searches such lists one by one. So we drop them, while every snapshot would read the same.
class CachedMemberships {
public:
    explicit CachedMemberships(const LogicalDecodingContext* context) noexcept
        : context_(context), changed_at_(context->slot->data.confirmed_flush)
    {
    }

    void note_change() { changed_at_ = std::max(changed_at_, context_->reader->EndRecPtr); }
    void note_new_table();

private:
    const LogicalDecodingContext* context_;
    XLogRecPtr changed_at_; // or earlier
    int count_ = 0;
};

} // namespace tde::decode
