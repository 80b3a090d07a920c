# A concurrent refresh makes its work tables with the access method that the view has once it is locked.

setup
{
    SET client_min_messages = warning;
    CREATE EXTENSION IF NOT EXISTS tde_heap CASCADE;
    SELECT tde_heap.set_principal_key('main');
    CREATE MATERIALIZED VIEW m USING heap AS
        SELECT current_setting('default_table_access_method') AS work_tables_use;
    CREATE UNIQUE INDEX ON m (work_tables_use);
}
teardown { DROP MATERIALIZED VIEW m; }

session owner
setup { BEGIN; }
step encrypt { ALTER MATERIALIZED VIEW m SET ACCESS METHOD tde_heap; }
step commit { COMMIT; }
step rollback { ROLLBACK; }

session refresher
step refresh { REFRESH MATERIALIZED VIEW CONCURRENTLY m; }
step read { TABLE m; }

permutation encrypt refresh commit read
permutation encrypt refresh rollback read
