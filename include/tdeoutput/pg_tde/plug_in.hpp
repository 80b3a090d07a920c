// All that the rest of the library knows of pg_tde. Only module.cpp calls it.
#pragma once

namespace tde::pg_tde {

// Registers the row formats, the check and the chore.
void plug_in();

void define_settings();

} // namespace tde::pg_tde
