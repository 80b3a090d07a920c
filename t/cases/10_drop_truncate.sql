CREATE FUNCTION c10_noise(seed int, len int) RETURNS text LANGUAGE sql IMMUTABLE AS
$$ SELECT left(string_agg(md5(seed || ':' || g), '' ORDER BY g), len)
   FROM generate_series(1, len / 32 + 1) g $$;
CREATE TABLE c10_t (id int PRIMARY KEY, body text);
INSERT INTO c10_t VALUES (1, c10_noise(1, 5000));
TRUNCATE c10_t;
INSERT INTO c10_t VALUES (2, c10_noise(2, 5000));
BEGIN; TRUNCATE c10_t; INSERT INTO c10_t VALUES (3, 'undone'); ROLLBACK;
BEGIN; DROP TABLE c10_t; ROLLBACK;
UPDATE c10_t SET body = body || '!';
DROP TABLE c10_t;
BEGIN;
CREATE TABLE c10_t (id int PRIMARY KEY, body text);
INSERT INTO c10_t VALUES (4, c10_noise(4, 5000));
TRUNCATE c10_t;  -- same transaction: the file is emptied in place and positions repeat
INSERT INTO c10_t VALUES (5, c10_noise(5, 5000));
DROP TABLE c10_t;
COMMIT;
CHECKPOINT;
