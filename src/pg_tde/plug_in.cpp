#include "tdeoutput/pg_tde/plug_in.hpp"

#include "tdeoutput/pg/settings.hpp"
#include "tdeoutput/pg_tde/check.hpp"
#include "tdeoutput/pg_tde/freed_keys.hpp"
#include "tdeoutput/pg_tde/positions.hpp"

namespace tde::pg_tde {

void plug_in()
{
    decode::add_format(tuple_level_format);
    decode::add_format(alpha_format);
    monitor::add_table_check(check_tables);
    jobs::add(copies_chore);
}

void define_settings()
{
    pg::define_fast_path("tdeoutput.position_cache",
                         "Remembers each row's position instead of reading its WAL record again.",
                         &position_cache);
}

} // namespace tde::pg_tde
