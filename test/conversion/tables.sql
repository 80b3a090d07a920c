-- Each change goes to a table and to its twin, which stays a heap, in one transaction.
CREATE TABLE keyed (id int PRIMARY KEY, place int UNIQUE, v text, n int NOT NULL DEFAULT 0);
CREATE TABLE keyless (id int, v text);
ALTER TABLE keyless REPLICA IDENTITY FULL;
CREATE INDEX ON keyed (n) WHERE id % 2 = 0;
CREATE TABLE keyed_twin (LIKE keyed INCLUDING ALL);
CREATE TABLE keyless_twin (LIKE keyless);
ALTER TABLE keyless_twin REPLICA IDENTITY FULL;

CREATE PROCEDURE both_do(statement text) LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE replace(statement, '@', '');
    EXECUTE replace(statement, '@', '_twin');
END $$;

-- Writers of one id take turns, so that both tables see them in the same order.
CREATE PROCEDURE write(id int, kind int, salt int) LANGUAGE plpgsql AS $$
DECLARE
    v text := format('noise(%L, %s)', salt, CASE WHEN salt % 8 = 0 THEN 120 ELSE 1 END);
BEGIN
    PERFORM pg_advisory_xact_lock_shared(0), pg_advisory_xact_lock(id);
    CALL both_do(format((ARRAY[
        'INSERT INTO keyed@ AS k VALUES (%1$s, %1$s, %2$s) ON CONFLICT (id) DO UPDATE SET v = excluded.v',
        'UPDATE keyed@ SET n = n + 1 WHERE id = %1$s',
        'UPDATE keyed@ SET place = -place WHERE id = %1$s',
        'DELETE FROM keyed@ WHERE id = %1$s; INSERT INTO keyed@ VALUES (%1$s, %1$s, %2$s)',
        'DELETE FROM keyed@ WHERE id = %1$s',
        'SELECT FROM keyed@ WHERE id = %1$s FOR KEY SHARE',
        'INSERT INTO keyless@ VALUES (%1$s, %2$s), (%1$s, %2$s)',
        'UPDATE keyless@ SET v = reverse(v) WHERE id = %1$s',
        'DELETE FROM keyless@ WHERE id = %1$s'])[kind], id, v));
    BEGIN
        EXECUTE format('UPDATE keyed SET v = %s WHERE id = %s', v, id);
        RAISE assert_failure;
    EXCEPTION WHEN assert_failure THEN
    END;
END $$;

-- The subscriber has the column "extra" all along, and ignores it.
CREATE PROCEDURE alter_tables(kind int) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(0);
    CALL both_do((ARRAY[
        'ALTER TABLE keyed@ ADD IF NOT EXISTS extra int DEFAULT 7',
        'ALTER TABLE keyed@ DROP IF EXISTS extra',
        'CREATE INDEX IF NOT EXISTS by_length@ ON keyed@ (length(v))',
        'DROP INDEX IF EXISTS by_length@',
        'CLUSTER keyed@ USING keyed@_pkey',
        'REINDEX TABLE keyed@',
        'TRUNCATE keyless@'])[kind]);
END $$;

-- Fails unless the caller's snapshot shows the same rows in each table and its twin.
CREATE PROCEDURE compare() LANGUAGE plpgsql AS $$
BEGIN
    ASSERT (SELECT sum(hashtext((id, place, v, n)::text)) FROM keyed WHERE id > 0) IS NOT DISTINCT FROM
           (SELECT sum(hashtext((id, place, v, n)::text)) FROM keyed_twin), 'keyed differs';
    ASSERT (SELECT sum(hashtext(r::text)) FROM keyless r) IS NOT DISTINCT FROM
           (SELECT sum(hashtext(r::text)) FROM keyless_twin r), 'keyless differs';
END $$;
