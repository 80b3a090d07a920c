CREATE FUNCTION c06_noise(seed int, len int) RETURNS text LANGUAGE sql IMMUTABLE AS
$$ SELECT left(string_agg(md5(seed || ':' || g), '' ORDER BY g), len)
   FROM generate_series(1, len / 32 + 1) g $$;
CREATE TABLE c06_t (id int PRIMARY KEY, n int, body text);
INSERT INTO c06_t VALUES (1, 0, c06_noise(1, 20000));
UPDATE c06_t SET n = 1;
DELETE FROM c06_t;
VACUUM c06_t;
INSERT INTO c06_t VALUES (1, 2, c06_noise(2, 20000));
