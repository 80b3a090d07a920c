// What the server's one converter is doing.
#pragma once

#include "tdeoutput/pg/shared_memory.hpp"

namespace tde::conversion {

// Only with the preload.
extern const pg::SharedArea status_area;

enum class Phase : std::uint8_t { copying, building_indexes, catching_up, waiting_for_lock };

struct Status {
    int pid; // 0 if there is no converter
    Oid database;
    Oid table;
    Phase phase;
    BlockNumber blocks_done;
    BlockNumber blocks_total;
};

Status read_status();

// False if another process is the converter.
bool try_become_converter(Oid database);
void resign_as_converter();

void report_table(Oid table);
void report_phase(Phase phase);
void report_blocks(BlockNumber done, BlockNumber total);

const char* name_of(Phase phase);

} // namespace tde::conversion
