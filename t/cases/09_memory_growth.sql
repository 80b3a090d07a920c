CREATE FUNCTION c09_noise(seed int, len int) RETURNS text LANGUAGE sql IMMUTABLE AS
$$ SELECT left(string_agg(md5(seed || ':' || g), '' ORDER BY g), len)
   FROM generate_series(1, len / 32 + 1) g $$;
CREATE TABLE c09_kept (id int PRIMARY KEY, body text);
CREATE TABLE c09_other (id int PRIMARY KEY, body text);
DO $$ BEGIN FOR i IN 1..300 LOOP
  INSERT INTO c09_other VALUES (i, c09_noise(i, 4000));
  INSERT INTO c09_kept VALUES (i, c09_noise(-i, 4000));
  IF i % 2 = 0 THEN ROLLBACK; ELSE COMMIT; END IF;
END LOOP; END $$;
