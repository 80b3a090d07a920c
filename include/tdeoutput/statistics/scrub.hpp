#pragma once

namespace tde::statistics {

// tde_heap.scrub_statistics(). It locks both catalogs until the transaction ends.
void scrub();

} // namespace tde::statistics
