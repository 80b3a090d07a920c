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

-- The library knows these by their expressions, and fills them itself.
SET LOCAL default_tablespace = '';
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
                                        'tde_heap.rekey_progress', 'tde_heap.rekeyings()')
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
