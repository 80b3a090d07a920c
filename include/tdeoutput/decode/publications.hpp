// Whether a slot sends a table's rows at all. Those that it does not are never decrypted, so they
// cannot stop it.
#pragma once

#include "tdeoutput/pg/server.hpp"

extern "C" {
#include "catalog/pg_publication.h"
#include "replication/pgoutput.h"
}

namespace tde::decode {

// Null unless the slot's plugin is pgoutput or tdeoutput.
const PGOutputData* pgoutput_options(const LogicalDecodingContext* context);

struct Publishing {
    PublicationActions actions; // all of them for other plugins, whose filters we cannot know
    // pgoutput sends each published row whole and under the table's own name.
    bool is_verbatim;
};

Publishing find_publishing(const LogicalDecodingContext* context, Relation relation);

} // namespace tde::decode
