\echo Use "ALTER EXTENSION tdeoutput UPDATE" to load this file. \quit

CREATE FUNCTION tdeoutput.skip_undecodable(slot_name name, relation regclass DEFAULT NULL,
                                           up_to pg_lsn DEFAULT NULL, xid xid DEFAULT NULL)
    RETURNS pg_lsn
    LANGUAGE c AS 'MODULE_PATHNAME', 'tdeoutput_skip_undecodable';

CREATE FUNCTION tdeoutput.cancel_skip(slot_name name) RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME', 'tdeoutput_cancel_skip';

REVOKE ALL ON FUNCTION tdeoutput.skip_undecodable, tdeoutput.cancel_skip FROM PUBLIC;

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
                  FROM pg_namespace WHERE nspname = 'tdeoutput'
              UNION ALL
              SELECT tableoid, oid, 'TABLE', oid::regclass::text, relowner, relacl
                  FROM pg_class WHERE relnamespace = 'tdeoutput'::regnamespace
              UNION ALL
              SELECT tableoid, oid, 'ROUTINE', oid::regprocedure::text, proowner,
                     coalesce(proacl, acldefault('f', proowner))
                  FROM pg_proc WHERE pronamespace = 'tdeoutput'::regnamespace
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
                OR grantee = 'pg_monitor'::regrole AND privilege_type IN ('SELECT', 'EXECUTE')
                    AND member.name IN ('tdeoutput.stats', 'tdeoutput.slot_stats()',
                                        'tdeoutput."check"()')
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
