CREATE FUNCTION c05_noise(seed int, len int) RETURNS text LANGUAGE sql IMMUTABLE AS
$$ SELECT left(string_agg(md5(seed || ':' || g), '' ORDER BY g), len)
   FROM generate_series(1, len / 32 + 1) g $$;
CREATE TABLE c05_t (id int PRIMARY KEY, n int, body text);
ALTER TABLE c05_t REPLICA IDENTITY FULL;
INSERT INTO c05_t SELECT g, g, c05_noise(g, g * 400) FROM generate_series(20, 1, -1) g;
DELETE FROM c05_t WHERE id = 19;
VACUUM FULL c05_t;
UPDATE c05_t SET n = -1 WHERE id = 18;
CLUSTER c05_t USING c05_t_pkey;
UPDATE c05_t SET n = -2 WHERE id = 17;
BEGIN;
INSERT INTO c05_t VALUES (21, 21, c05_noise(21, 5000));
ALTER TABLE c05_t ALTER n TYPE bigint;
UPDATE c05_t SET n = 5000000000 WHERE id = 21;
COMMIT;
ALTER TABLE c05_t SET UNLOGGED;
INSERT INTO c05_t VALUES (22, 22, 'never published');
ALTER TABLE c05_t SET LOGGED;
DELETE FROM c05_t WHERE id = 22;
