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

// All actions for other plugins, whose filters we cannot know.
PublicationActions published_actions(const LogicalDecodingContext* context, Relation relation);

} // namespace tde::decode
