// A stand-in for pg_tde 1.0.0-beta2, for tests only: it writes the same rows, TOAST values, key
// files and key records, and shares no code with the decoder that reads them. It takes no care of
// keys, and assumes a little-endian machine.
#include "table.hpp"

namespace stand_in {
namespace {

TableAmRoutine tuple_level_routine;
RmgrData key_records;
shmem_request_hook_type next_shmem_request = nullptr;

void request_shared_memory()
{
    if (next_shmem_request != nullptr)
        next_shmem_request();
    request_key_file_lock();
}

} // namespace

extern "C" {

PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init();
void _PG_init()
{
    if (!process_shared_preload_libraries_in_progress)
        elog(ERROR, "pg_tde must be in shared_preload_libraries");

    next_shmem_request = shmem_request_hook;
    shmem_request_hook = request_shared_memory;

    key_records.rm_name = "test_tdeheap_custom_rmgr";
    key_records.rm_redo = redo_record;
    key_records.rm_desc = [](StringInfo, XLogReaderState*) {};
    key_records.rm_identify = [](uint8) { return "KEY_RECORD"; };
    RegisterCustomRmgr(resource_manager, &key_records);
    watch_relation_keys();

    tuple_level_routine = heap();
    for (const auto install :
         {install_reading, install_writing, install_deleting, install_toast, install_maintenance})
        install(tuple_level_routine);
}

SQL_FUNCTION(pg_tdeam_basic_handler);
Datum pg_tdeam_basic_handler(FunctionCallInfo /*fcinfo*/)
{
    PG_RETURN_POINTER(&tuple_level_routine);
}

SQL_FUNCTION(pg_tdeam_handler);
Datum pg_tdeam_handler(FunctionCallInfo /*fcinfo*/)
{
    PG_RETURN_POINTER(&heap());
}
}

} // namespace stand_in
