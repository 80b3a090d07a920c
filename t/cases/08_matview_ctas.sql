CREATE FUNCTION c08_noise(seed int, len int) RETURNS text LANGUAGE sql IMMUTABLE AS
$$ SELECT left(string_agg(md5(seed || ':' || g), '' ORDER BY g), len)
   FROM generate_series(1, len / 32 + 1) g $$;
CREATE TABLE c08_src (id int PRIMARY KEY, body text);
INSERT INTO c08_src VALUES (1, 'tiny'), (2, c08_noise(1, 6000));
CREATE TABLE c08_copy AS SELECT * FROM c08_src ORDER BY id;
CREATE MATERIALIZED VIEW c08_mv AS SELECT * FROM c08_src;
CREATE UNIQUE INDEX ON c08_mv (id);
UPDATE c08_src SET body = c08_noise(2, 6000) WHERE id = 1;
REFRESH MATERIALIZED VIEW CONCURRENTLY c08_mv;
REFRESH MATERIALIZED VIEW c08_mv;
CREATE TEMP TABLE c08_tmp AS SELECT id + 10 AS id, body FROM c08_src;
INSERT INTO c08_copy SELECT * FROM c08_tmp ORDER BY id;
DROP TABLE c08_tmp;
DROP MATERIALIZED VIEW c08_mv;
