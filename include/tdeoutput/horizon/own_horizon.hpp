// A process can hold back the removal of dead rows with its own xmin, as a walsender does for its
// standby. We do so for standbys that cannot speak for themselves.
#pragma once

#include "tdeoutput/pg/server.hpp"

namespace tde::horizon {

// These three are for the launcher, between its transactions.

// A standby in a cascade reports only those of its own that have a slot or are connected. This adds
// one that has just left, and makes the slots' horizons last. It does nothing on a primary.
void speak_for_standbys();
// Reading a catalog prunes its full pages, which invalidates the slots of a standby that holds no
// horizon here. Without us nobody would have read it, so our workers and views must not prune.
void spare_all_catalogs();
void drop_own_horizon();

// The same for a session, within a statement. Returns the xmin to go back to.
TransactionId begin_sparing_catalogs();
void end_sparing_catalogs(TransactionId own_xmin);

template <typename Body>
auto sparing_catalogs(const Body& body)
{
    const TransactionId own_xmin = begin_sparing_catalogs();
    const auto result = body();
    end_sparing_catalogs(own_xmin);
    return result;
}

} // namespace tde::horizon
