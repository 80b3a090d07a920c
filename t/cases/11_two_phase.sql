-- Needs max_prepared_transactions >= 2.
CREATE FUNCTION c11_noise(seed int, len int) RETURNS text LANGUAGE sql IMMUTABLE AS
$$ SELECT left(string_agg(md5(seed || ':' || g), '' ORDER BY g), len)
   FROM generate_series(1, len / 32 + 1) g $$;
CREATE TABLE c11_t (id int PRIMARY KEY, body text);
BEGIN;
INSERT INTO c11_t VALUES (1, c11_noise(1, 6000));
PREPARE TRANSACTION 'c11_keep';
INSERT INTO c11_t VALUES (2, c11_noise(2, 6000));
BEGIN;
UPDATE c11_t SET body = c11_noise(3, 6000) WHERE id = 2;
PREPARE TRANSACTION 'c11_undo';
COMMIT PREPARED 'c11_keep';
ROLLBACK PREPARED 'c11_undo';
DELETE FROM c11_t WHERE id = 1;
