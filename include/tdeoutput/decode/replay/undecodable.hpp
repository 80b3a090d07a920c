// What becomes of a row that the plugin cannot get: it stops the slot, unless it is lost for good
// and tdeoutput.on_undecodable lets it go, or an operator has asked to skip it.
#pragma once

#include "tdeoutput/decode/replay/row_change.hpp"

namespace tde::decode {

struct Obstacle {
    int sqlstate;
    const char* message; // if it stops the slot
    const char* cause;
    const char* detail;
    const char* remedy;
    bool is_permanent;
};

// Each returns only if the row is to be dropped, which it logs and counts.
void stop_or_skip(const RowChange& change, const Obstacle& obstacle);
// For the stream's `failure`.
void stop_or_skip(const RowChange& change);

} // namespace tde::decode
