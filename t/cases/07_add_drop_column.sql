CREATE FUNCTION c07_noise(seed int, len int) RETURNS text LANGUAGE sql IMMUTABLE AS
$$ SELECT left(string_agg(md5(seed || ':' || g), '' ORDER BY g), len)
   FROM generate_series(1, len / 32 + 1) g $$;
CREATE TABLE c07_t (gone text, id int PRIMARY KEY, kept text);
ALTER TABLE c07_t REPLICA IDENTITY FULL;
INSERT INTO c07_t (gone, id, kept) VALUES (c07_noise(1, 5000), 1, 'one'), ('g', 2, 'two');
BEGIN;
ALTER TABLE c07_t ADD flag boolean;
INSERT INTO c07_t (id, kept, flag) VALUES (3, 'three', true);
ALTER TABLE c07_t DROP gone;
UPDATE c07_t SET kept = 'uno' WHERE id = 1;
ALTER TABLE c07_t DROP flag;
DELETE FROM c07_t WHERE id = 3;
COMMIT;
ALTER TABLE c07_t RENAME kept TO label;
DELETE FROM c07_t WHERE id = 2;
