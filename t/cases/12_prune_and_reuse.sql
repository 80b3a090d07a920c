CREATE FUNCTION c12_noise(seed int, len int) RETURNS text LANGUAGE sql IMMUTABLE AS
$$ SELECT left(string_agg(md5(seed || ':' || g), '' ORDER BY g), len)
   FROM generate_series(1, len / 32 + 1) g $$;
CREATE TABLE c12_t (id int PRIMARY KEY, n int, body text);
ALTER TABLE c12_t REPLICA IDENTITY FULL;
INSERT INTO c12_t VALUES (1, 0, repeat('A', 64));
DELETE FROM c12_t;
VACUUM c12_t;
INSERT INTO c12_t VALUES (1, 0, repeat('B', 64));  -- lands on the first row's position
INSERT INTO c12_t SELECT g, 0, c12_noise(g, g * 120) FROM generate_series(2, 10) g;
DO $$ BEGIN FOR i IN 1..200 LOOP
  UPDATE c12_t SET n = i, body = c12_noise(i, 1 + i * 37 % 1800) WHERE id = 1 + i % 10;
  COMMIT;
END LOOP; END $$;
VACUUM c12_t;
CREATE TABLE c12_seen (id int PRIMARY KEY, digest text);
INSERT INTO c12_seen SELECT id, md5(body) FROM c12_t ORDER BY id;
