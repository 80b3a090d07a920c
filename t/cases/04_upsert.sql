CREATE FUNCTION c04_noise(seed int, len int) RETURNS text LANGUAGE sql IMMUTABLE AS
$$ SELECT left(string_agg(md5(seed || ':' || g), '' ORDER BY g), len)
   FROM generate_series(1, len / 32 + 1) g $$;
CREATE TABLE c04_stock (sku int PRIMARY KEY, qty int, memo text);
INSERT INTO c04_stock VALUES (1, 1, 'small'), (2, 1, c04_noise(1, 6000)) ON CONFLICT DO NOTHING;
INSERT INTO c04_stock VALUES (2, 9, c04_noise(2, 6000)), (3, 1, c04_noise(3, 6000)) ON CONFLICT DO NOTHING;
INSERT INTO c04_stock VALUES (2, 4, 'unused'), (4, 1, NULL)
  ON CONFLICT (sku) DO UPDATE SET qty = c04_stock.qty + excluded.qty;
BEGIN;
INSERT INTO c04_stock VALUES (1, 0, c04_noise(4, 6000)) ON CONFLICT (sku) DO UPDATE SET memo = excluded.memo;
ROLLBACK;
INSERT INTO c04_stock VALUES (1, 0, c04_noise(5, 6000)) ON CONFLICT (sku) DO UPDATE SET memo = excluded.memo;
MERGE INTO c04_stock s USING (VALUES (3)) v(sku) ON s.sku = v.sku WHEN MATCHED THEN DELETE;
