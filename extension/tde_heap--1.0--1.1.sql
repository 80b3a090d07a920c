\echo Use "ALTER EXTENSION tde_heap UPDATE" to load this file. \quit

CREATE FUNCTION tde_heap.recover_rows(relation regclass) RETURNS bigint
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'tde_heap_recover_rows';
REVOKE ALL ON FUNCTION tde_heap.recover_rows(regclass) FROM PUBLIC;

CREATE FUNCTION tde_heap.scrub_statistics() RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'tde_heap_scrub_statistics';
REVOKE ALL ON FUNCTION tde_heap.scrub_statistics() FROM PUBLIC;

-- The library calls this in place of pg_restore_attribute_stats(), whose privileges it checks.
CREATE FUNCTION tde_heap.restore_attribute_stats(VARIADIC "any") RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME', 'tde_heap_restore_attribute_stats';
GRANT EXECUTE ON FUNCTION tde_heap.restore_attribute_stats TO PUBLIC;

-- Release 1.0 left sampled values in the catalogs' files, also those of tables that are gone. This
-- row says so until tde_heap.scrub_statistics() has run.
INSERT INTO pg_catalog.pg_statistic
    SELECT 'tde_heap.key_store'::regclass, -100, false, 0, 0, 0,
           0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0
    WHERE pg_catalog.pg_relation_size('tde_heap.key_store') > 0 AND NOT EXISTS (
        SELECT FROM pg_catalog.pg_statistic WHERE starelid = 'tde_heap.key_store'::regclass);

CREATE FUNCTION tde_heap.forget_keys() RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'tde_heap_forget_keys';
REVOKE ALL ON FUNCTION tde_heap.forget_keys() FROM PUBLIC;

-- Like the key store, only the library reads and writes this, and no publication can include it.
SET LOCAL default_tablespace = '';
CREATE MATERIALIZED VIEW tde_heap.conversion_queue USING heap
    AS SELECT 0::oid AS relation, true AS encrypts, true AS allows_plain_indexes, 0 AS failures,
              pg_catalog.now() AS retry_at, 0::oid AS asked_by
       WHERE tde_heap.refuse_refresh() IS NULL
    WITH NO DATA;
COMMENT ON MATERIALIZED VIEW tde_heap.conversion_queue IS 'tables that await their conversion';

CREATE FUNCTION tde_heap.encrypt(relation regclass) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'tde_heap_encrypt';
CREATE FUNCTION tde_heap.decrypt(relation regclass) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'tde_heap_decrypt';
CREATE FUNCTION tde_heap.encrypt_all() RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME', 'tde_heap_encrypt_all';
CREATE FUNCTION tde_heap.encrypt_all(schema regnamespace) RETURNS bigint
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'tde_heap_encrypt_all';
CREATE FUNCTION tde_heap.decrypt_all() RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME', 'tde_heap_decrypt_all';
CREATE FUNCTION tde_heap.decrypt_all(schema regnamespace) RETURNS bigint
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'tde_heap_decrypt_all';
CREATE FUNCTION tde_heap.cancel_conversion(relation regclass) RETURNS boolean
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'tde_heap_cancel_conversion';

CREATE FUNCTION tde_heap.conversions()
    RETURNS TABLE (relation regclass, target text, phase text, blocks_done bigint,
                   blocks_total bigint, last_error text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'tde_heap_conversions';
CREATE VIEW tde_heap.conversion_progress AS SELECT * FROM tde_heap.conversions();

REVOKE ALL ON FUNCTION tde_heap.encrypt, tde_heap.decrypt,
    tde_heap.encrypt_all(), tde_heap.encrypt_all(regnamespace), tde_heap.decrypt_all(),
    tde_heap.decrypt_all(regnamespace), tde_heap.cancel_conversion, tde_heap.conversions
    FROM PUBLIC;
REVOKE ALL ON tde_heap.conversion_queue, tde_heap.conversion_progress FROM PUBLIC;
GRANT EXECUTE ON FUNCTION tde_heap.conversions TO pg_monitor;
GRANT SELECT ON tde_heap.conversion_progress TO pg_monitor;

-- The library knows these by their expressions, and fills them itself.
CREATE INDEX key_store_by_id ON tde_heap.key_store (pg_catalog.substr(payload, 13, 8));
CREATE INDEX key_store_by_owner ON tde_heap.key_store (pg_catalog.substr(payload, 4, 8));

-- A dump carries the name of the database's principal key as this setting.
DO $$
DECLARE
    name text := (SELECT principal_key FROM tde_heap.stored_keys() LIMIT 1);
BEGIN
    IF name IS NOT NULL THEN
        EXECUTE format('ALTER DATABASE %I SET tde_heap.initial_principal_key = %L',
                       current_database(), name);
    END IF;
END $$;

-- The history of keys. It is kept as the key store is, so no publication can include it.
CREATE MATERIALIZED VIEW tde_heap.key_events USING heap WITH (vacuum_truncate = off)
    AS SELECT NULL::timestamptz AS event_time, NULL::text AS event, NULL::text AS key_kind,
              NULL::text AS key_id, NULL::text AS relation, NULL::text AS principal_key,
              NULL::text AS key_provider, NULL::text AS user_name
       FROM tde_heap.refuse_refresh() WITH NO DATA;
COMMENT ON MATERIALIZED VIEW tde_heap.key_events IS 'the rows behind tde_heap.key_history';

CREATE FUNCTION tde_heap.begin_history() RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'tde_heap_begin_history';
SELECT tde_heap.begin_history();
DROP FUNCTION tde_heap.begin_history();

CREATE FUNCTION tde_heap.recorded_events()
    RETURNS TABLE (event_time timestamptz, event text, key_kind text, key_id text, relation text,
                   principal_key text, key_provider text, user_name text)
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'tde_heap_recorded_events';

-- A crash may repeat an event. A key's table is gone by the time of its last ones.
CREATE VIEW tde_heap.key_history AS
    SELECT event_time, event, key_kind, key_id, coalesce(relation, first_relation) AS relation,
           principal_key, key_provider, user_name
    FROM (SELECT *, first_value(relation) OVER (PARTITION BY key_id ORDER BY event_time)
                        AS first_relation,
                 row_number() OVER (PARTITION BY key_id, event ORDER BY event_time) AS repetition
          FROM tde_heap.recorded_events()) e
    WHERE key_id IS NULL OR repetition = 1
    ORDER BY event_time;

CREATE FUNCTION tde_heap.principal_keys_needed(backup_start timestamptz,
                                               recovery_end timestamptz DEFAULT NULL)
    RETURNS TABLE (principal_key text, key_provider text, used_from timestamptz,
                   used_until timestamptz, destroyed_at timestamptz)
    LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    known_since timestamptz;
    had_key_before boolean;
    advice text := 'Release 1.0 kept none, and it survives neither a dump nor DROP EXTENSION. '
                   'If the database had a key before, restore the backup and read tde_heap.keys there.';
BEGIN
    SELECT coalesce(min(event_time), now()), bool_or(event = 'found') INTO known_since, had_key_before
        FROM tde_heap.recorded_events() WHERE event IN ('found', 'set', 'rotated');
    IF backup_start IS NULL OR recovery_end < backup_start THEN
        RAISE invalid_parameter_value USING MESSAGE = 'the period needs a start before its end';
    ELSIF backup_start < known_since AND (had_key_before OR (recovery_end >= known_since) IS NOT TRUE) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('the history of keys begins at %s', known_since), HINT = advice;
    ELSIF backup_start < known_since THEN
        RAISE WARNING 'the history of keys begins at %', known_since USING HINT = advice;
    END IF;
    RETURN QUERY
    WITH events AS (SELECT * FROM tde_heap.recorded_events() WHERE key_kind = 'principal'),
    turns AS (
        SELECT *, lead(event_time) OVER w AS next_time, lead(e.principal_key) OVER w AS next_key
        FROM events e WHERE event IN ('found', 'set', 'rotated') WINDOW w AS (ORDER BY event_time)
    ), uses AS (
        -- A prepared rotation was committed before anything that had to wait for it.
        SELECT t.*, CASE WHEN prepared_at IS NULL THEN next_time ELSE
            (SELECT min(e.event_time) FROM tde_heap.recorded_events() e
             WHERE e.event_time > prepared_at
                 AND (e.event = 'rotated' OR e.event = 'created' AND e.key_id IS NOT NULL
                      OR e.event = 'destroyed' AND (e.principal_key, e.key_provider)
                                                   = (t.principal_key, t.key_provider)))
            END AS replaced_at
        FROM turns t, LATERAL (SELECT min(p.event_time) AS prepared_at FROM events p
                               WHERE p.event = 'prepared' AND p.event_time > next_time
                                   AND p.principal_key = next_key) prepared
    )
    SELECT u.principal_key, u.key_provider, u.event_time, u.replaced_at,
           (SELECT min(d.event_time) FROM events d
            WHERE d.event = 'destroyed' AND d.event_time > u.event_time
                AND (d.principal_key, d.key_provider) = (u.principal_key, u.key_provider))
    FROM uses u
    WHERE tstzrange(u.event_time, u.replaced_at, '[]')
        && tstzrange(backup_start, coalesce(recovery_end, backup_start), '[]')
    ORDER BY u.event_time;
END $$;

-- For coverage. Extension tdeoutput may still be at 1.0, which lacks the second.
CREATE FUNCTION tde_heap.statistics_keys()
    RETURNS TABLE (key_id text, relation regclass, principal_key text)
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'tde_heap_statistics_keys';
CREATE FUNCTION tde_heap.index_is_sealed(index regclass) RETURNS boolean
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'tdeoutput_index_is_sealed';

CREATE FUNCTION tde_heap.covered_objects()
    RETURNS TABLE (object text, kind text, encrypted boolean, key_id text, principal_key text,
                   since timestamptz, remedy text, note text)
    LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off
AS $$
    WITH RECURSIVE dated AS (
        SELECT key_id, max(event_time) AS since FROM tde_heap.recorded_events()
        WHERE event IN ('created', 'encrypted', 're-keyed') GROUP BY key_id
    ), table_keys AS (
        SELECT relation::oid, max(key_id) FILTER (WHERE state = 'active') AS key_id,
               max(principal_key) AS principal_key, bool_or(state = 'superseded') AS has_older
        FROM tde_heap.stored_keys() WHERE relation IS NOT NULL GROUP BY relation
    ), tables AS (
        SELECT c.oid, c.oid::regclass::text AS name, relkind, relispartition,
               relpersistence = 't' AS is_temporary,
               relkind <> 'p' AND prosrc IS NOT DISTINCT FROM 'tdeoutput_heap_handler' AS is_ours,
               relkind <> 'p' AND prosrc IS NOT DISTINCT FROM 'pg_tdeam_basic_handler' AS is_pg_tde,
               CASE WHEN relpersistence = 't' OR relkind = 'f' THEN NULL
                    WHEN prosrc = 'pg_tdeam_basic_handler'
                    THEN format('ALTER TABLE %s SET ACCESS METHOD tde_heap', c.oid::regclass)
                    ELSE format('SELECT tde_heap.encrypt(%L)', c.oid::regclass) END AS conversion
        FROM pg_class c LEFT JOIN pg_am a ON a.oid = relam LEFT JOIN pg_proc p ON p.oid = amhandler
        -- initdb's objects have lower numbers.
        WHERE relkind IN ('r', 'm', 'p', 'f') AND c.oid >= 16384
            AND c.relrewrite = 0 AND c.oid NOT IN ('tde_heap.key_store'::regclass,
                'tde_heap.key_events'::regclass, 'tde_heap.conversion_queue'::regclass)
    ), with_plain_rows(oid) AS (
        SELECT oid FROM tables WHERE NOT is_ours AND relkind <> 'p'
        UNION SELECT inhparent FROM pg_inherits JOIN with_plain_rows ON inhrelid = oid
    ), statistics AS (
        -- A first slot of this kind holds a sealed row.
        SELECT coalesce(indrelid, starelid) AS relation, NULL AS name,
               bool_or(stakind1 = 21604) AS has_sealed,
               bool_or(num_nonnulls(stavalues1, stavalues2, stavalues3, stavalues4, stavalues5)
                       > (stakind1 = 21604)::int) AS has_plain
        FROM pg_statistic LEFT JOIN pg_index ON indexrelid = starelid GROUP BY 1
        UNION ALL
        SELECT stxrelid, format('%s.%I', stxnamespace::regnamespace, stxname),
               coalesce(bool_or(is_sealed), false),
               coalesce(bool_or(is_sealed IS NOT TRUE AND (stxdmcv IS NOT NULL OR has_values)), false)
        FROM pg_statistic_ext x LEFT JOIN pg_statistic_ext_data ON stxoid = x.oid,
            LATERAL (SELECT bool_or(stakind1 = 21604) AS is_sealed,
                            bool_or(num_nonnulls(stavalues1, stavalues2, stavalues3, stavalues4,
                                                 stavalues5) > 0) AS has_values
                     FROM unnest(stxdexpr)) e
        GROUP BY 1, 2
    ), objects(object, kind, encrypted, key_id, principal_key, remedy, note) AS (
        SELECT name,
               CASE WHEN is_temporary THEN 'temporary table' WHEN relkind = 'm' THEN 'materialized view'
                    WHEN relispartition THEN 'partition' ELSE 'table' END,
               is_ours OR is_pg_tde, key_id, principal_key,
               CASE WHEN NOT is_ours AND NOT is_pg_tde THEN conversion END,
               CASE WHEN is_pg_tde THEN 'pg_tde encrypts it.'
                    WHEN is_temporary AND is_ours THEN 'Its key is only in its session''s memory.'
                    WHEN is_temporary THEN 'Only its session can convert it.'
                    WHEN has_older THEN 'Until a re-keying is finished, part is under an older key.'
               END
        FROM tables LEFT JOIN table_keys ON relation = oid WHERE relkind IN ('r', 'm')

        UNION ALL
        SELECT indexrelid::regclass::text, 'index', is_sealed,
               CASE WHEN is_sealed THEN key_id END, CASE WHEN is_sealed THEN principal_key END,
               CASE WHEN is_sealed IS NOT FALSE OR is_temporary THEN NULL
                    WHEN NOT is_btree AND indisexclusion THEN
                        (SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname)
                         FROM pg_constraint WHERE conindid = root AND contype = 'x')
                    WHEN NOT is_btree THEN format('DROP INDEX %s', root)
                    WHEN NOT is_ours THEN conversion
                    ELSE format('REINDEX INDEX %s%s',
                                CASE WHEN NOT indisexclusion THEN 'CONCURRENTLY ' END,
                                indexrelid::regclass) END,
               CASE WHEN NOT is_btree THEN 'Only B-trees can be sealed.'
                    WHEN is_sealed IS NULL AND NOT indisready THEN 'It has not been built.'
                    WHEN is_sealed IS NULL THEN 'This session has no access to its file.' END
        FROM tables t JOIN pg_index ON indrelid = t.oid JOIN pg_class i ON i.oid = indexrelid
            JOIN pg_am a ON a.oid = i.relam LEFT JOIN table_keys ON relation = t.oid,
            LATERAL (SELECT amhandler = 'bthandler'::regproc AS is_btree,
                            CASE WHEN is_ours THEN tde_heap.index_is_sealed(indexrelid)
                                 ELSE false END AS is_sealed,
                            coalesce(CASE WHEN i.relispartition THEN pg_partition_root(indexrelid) END,
                                     indexrelid::regclass) AS root
                     OFFSET 0) examined
        WHERE i.relkind = 'i'

        UNION ALL
        SELECT coalesce(s.name, t.name),
               CASE WHEN s.name IS NULL THEN 'column statistics' ELSE 'statistics' END, is_sealed,
               CASE WHEN is_sealed THEN key_id END, CASE WHEN is_sealed THEN principal_key END,
               CASE WHEN is_sealed OR is_temporary THEN NULL
                    WHEN p.oid IS NULL OR is_ours THEN 'SELECT tde_heap.scrub_statistics()'
                    ELSE conversion END,
               CASE WHEN t.relkind = 'f' THEN 'The statistics of a foreign table cannot be sealed.' END
        FROM statistics s JOIN tables t ON t.oid = s.relation
            LEFT JOIN with_plain_rows p ON p.oid = t.oid
            LEFT JOIN (SELECT DISTINCT ON (relation) * FROM tde_heap.statistics_keys()) k
                ON k.relation = t.oid,
            LATERAL (SELECT NOT has_plain AND (has_sealed OR is_ours OR p.oid IS NULL) AS is_sealed) e

        UNION ALL
        SELECT 'pg_catalog.pg_statistic', 'old statistics', false, NULL, NULL,
               'SELECT tde_heap.scrub_statistics()',
               'Its files may hold values from before a conversion, or from release 1.0.'
        WHERE EXISTS (SELECT FROM pg_statistic
                      WHERE starelid = 'tde_heap.key_store'::regclass AND staattnum <= -100)

        UNION ALL
        SELECT 'pg_catalog.pg_largeobject', 'large objects', false, NULL, NULL, NULL,
               format('There are %s. Move them to bytea columns with lo_get(), and unlink them.',
                      count(*))
        FROM pg_largeobject_metadata HAVING count(*) > 0
    )
    SELECT object, kind, encrypted, key_id, principal_key, since, remedy, note
    FROM objects LEFT JOIN dated USING (key_id)
$$;
CREATE VIEW tde_heap.coverage AS SELECT * FROM tde_heap.covered_objects();

CREATE FUNCTION tde_heap.verify(relation regclass, descendants boolean DEFAULT true)
    RETURNS TABLE (table_name regclass, object regclass, kind text, block bigint, item integer,
                   row_ctid tid, detail text, remedy text)
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'tde_heap_verify';

-- A transaction for each table, so that no snapshot holds back VACUUM for the whole run. A
-- procedure that commits can have no SET clause.
CREATE PROCEDURE tde_heap.verify_database() LANGUAGE plpgsql
AS $$
DECLARE
    tables pg_catalog.oid[];
    member pg_catalog.oid;
    finding pg_catalog.record;
    damaged bigint := 0;
    missing bigint := 0;
BEGIN
    SET LOCAL search_path = pg_catalog, pg_temp;
    tables := ARRAY(
        SELECT c.oid FROM pg_class c JOIN pg_am a ON a.oid = relam JOIN pg_proc p ON p.oid = amhandler
        WHERE prosrc = 'tdeoutput_heap_handler' AND relkind IN ('r', 'm') AND relpersistence <> 't'
            AND relrewrite = 0 -- a conversion's copy shows no one moment of its table
        ORDER BY 1);
    FOREACH member IN ARRAY tables LOOP
        BEGIN
            FOR finding IN SELECT * FROM tde_heap.verify(member, descendants => false) LOOP
                RAISE WARNING '%: %', concat_ws(', ', finding.object, finding.kind,
                    'block ' || finding.block, 'item ' || finding.item), finding.detail;
                missing := missing + (finding.kind = 'key')::int;
                damaged := damaged + (finding.kind <> 'key')::int;
            END LOOP;
        EXCEPTION WHEN OTHERS THEN
            -- Unless it was dropped or decrypted meanwhile.
            IF SQLSTATE <> '42809' AND EXISTS (SELECT FROM pg_class WHERE oid = member) THEN
                RAISE WARNING '%: %', member::regclass, SQLERRM;
                missing := missing + 1;
            END IF;
        END;
        COMMIT;
        SET LOCAL search_path = pg_catalog, pg_temp;
    END LOOP;
    IF damaged > 0 THEN
        RAISE data_corrupted USING MESSAGE = format('verification found damage: %s items', damaged);
    ELSIF missing > 0 THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('verification is incomplete: %s keys or tables are unavailable',
                             missing);
    END IF;
    RAISE NOTICE 'verified % encrypted tables', cardinality(tables);
END $$;

REVOKE ALL ON ROUTINE tde_heap.recorded_events, tde_heap.principal_keys_needed,
    tde_heap.statistics_keys, tde_heap.index_is_sealed, tde_heap.covered_objects, tde_heap.verify,
    tde_heap.verify_database FROM PUBLIC;
REVOKE ALL ON tde_heap.key_events FROM PUBLIC;
-- None shows any part of a key, or any value of a row.
GRANT EXECUTE ON FUNCTION tde_heap.recorded_events, tde_heap.principal_keys_needed,
    tde_heap.covered_objects TO pg_monitor;
GRANT SELECT ON tde_heap.key_history, tde_heap.coverage TO pg_monitor;

-- ALTER DEFAULT PRIVILEGES gives rights on whatever a script makes. Those are among an object's
-- initial privileges, where a later GRANT is not, and are taken back here. This must come last, and
-- nothing above may GRANT or REVOKE on an older object: that makes all its privileges initial.
DO $$
DECLARE
    member record;
    stray record;
    intended aclitem[];
BEGIN
    FOR member IN
        SELECT catalog, o.oid, kind, name, owner, acl, coalesce(initprivs, acl) AS initial
        FROM (SELECT tableoid, oid, 'SCHEMA', nspname::text, nspowner, nspacl
                  FROM pg_namespace WHERE nspname = 'tde_heap'
              UNION ALL
              SELECT tableoid, oid, 'TABLE', oid::regclass::text, relowner, relacl
                  FROM pg_class WHERE relnamespace = 'tde_heap'::regnamespace
              UNION ALL
              SELECT tableoid, oid, 'ROUTINE', oid::regprocedure::text, proowner,
                     coalesce(proacl, acldefault('f', proowner))
                  FROM pg_proc WHERE pronamespace = 'tde_heap'::regnamespace
             ) o(catalog, oid, kind, name, owner, acl)
            JOIN pg_depend ON (classid, objid, deptype) = (catalog, o.oid, 'e')
            LEFT JOIN pg_init_privs i ON (classoid, objoid, i.objsubid) = (catalog, o.oid, 0)
    LOOP
        intended := ARRAY(
            SELECT CASE WHEN grantee = grantor THEN item
                        ELSE makeaclitem(grantee, grantor, privilege_type, false) END
            FROM unnest(member.initial) item, aclexplode(ARRAY[item])
            WHERE grantee = grantor
                OR grantee = 0 AND member.kind = 'SCHEMA' AND privilege_type = 'USAGE'
                OR grantee = 0 AND member.name = 'tde_heap.restore_attribute_stats("any")'
                OR grantee = 'pg_monitor'::regrole AND privilege_type IN ('SELECT', 'EXECUTE')
                    AND member.name IN ('tde_heap.keys', 'tde_heap.stored_keys()',
                                        'tde_heap.conversion_progress', 'tde_heap.conversions()',
                                        'tde_heap.rekey_progress', 'tde_heap.rekeyings()')
                OR grantee = 'pg_monitor'::regrole AND privilege_type IN ('SELECT', 'EXECUTE')
                    AND split_part(member.name, '(', 1) IN (
                        'tde_heap.key_history', 'tde_heap.recorded_events', 'tde_heap.coverage',
                        'tde_heap.covered_objects', 'tde_heap.principal_keys_needed')
            GROUP BY 1);
        FOR stray IN
            SELECT grantee, privilege_type,
                   intended @> makeaclitem(grantee, given.grantor, privilege_type, false) AS stays
            FROM aclexplode(member.acl) held
                JOIN aclexplode(member.initial) given USING (grantee, privilege_type)
            WHERE grantee NOT IN (member.owner, given.grantor) AND held.grantor = member.owner
                AND held.is_grantable <= given.is_grantable
        LOOP
            EXECUTE format('REVOKE %s %s ON %s %s FROM %s CASCADE',
                           CASE WHEN stray.stays THEN 'GRANT OPTION FOR' END,
                           stray.privilege_type, member.kind, member.name,
                           coalesce(nullif(stray.grantee, 0)::regrole::text, 'PUBLIC'));
        END LOOP;

        -- REVOKE has made the explicit grants initial too, and pg_dump would leave them out.
        UPDATE pg_init_privs SET initprivs = intended
            WHERE (classoid, objoid, objsubid) = (member.catalog, member.oid, 0);
        DELETE FROM pg_shdepend
            WHERE (classid, objid, objsubid, deptype) = (member.catalog, member.oid, 0, 'i')
                AND dbid = (SELECT oid FROM pg_database WHERE datname = current_database())
                AND refobjid <> member.owner;
    END LOOP;
END $$;
