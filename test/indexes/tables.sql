CREATE EXTENSION amcheck;
SELECT count(*) > 0 AS has_icu FROM pg_collation WHERE collprovider = 'i' AND collname = 'und-x-icu' \gset
\if :has_icu
CREATE COLLATION words (provider = icu, locale = 'und-u-ks-level2-kn', deterministic = false);
\else
CREATE COLLATION words FROM "POSIX";
\endif
CREATE TABLE t (id int PRIMARY KEY, few smallint, word text COLLATE words, amount numeric);
CREATE INDEX by_word ON t (word DESC NULLS LAST);
CREATE INDEX by_few ON t (few, amount DESC) INCLUDE (id);
CREATE INDEX by_expression ON t (length(word), id) WHERE few > 2;

CREATE FUNCTION word(seed int) RETURNS text LANGUAGE sql IMMUTABLE
    RETURN nullif(left(repeat(translate(md5((seed % 1500)::text), left('abc', seed % 7), 'ABC'), 8),
                       (ARRAY[0, 3, 7, 8, 30, 250])[seed % 6 + 1]), '');

CREATE FUNCTION compare(seed int) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    id int := seed % 4000;
    condition text := (ARRAY[
        format('id BETWEEN %s AND %s::bigint', id, id + seed % 700),
        format('id = ANY (%L::int[])', ARRAY(SELECT id + g * g FROM generate_series(-5, 30) g)),
        format('word > %L', word(seed)), format('word IN (%L, %L)', word(seed), word(id)), 'word IS NULL',
        format('few = %s AND amount <= %s', seed % 5, seed % 30), format('amount = %s', seed % 30),
        format('few IS NULL AND amount > %s', seed % 30), format('(few, amount) > (%s, 9)', seed % 5),
        format('few > 2 AND (length(word), id) < (30, %s)', id)])[seed / 7 % 10 + 1];
    query text := format('SELECT md5(string_agg(id || %L, %L ORDER BY id)) FROM t WHERE %s', '', ',', condition);
    scan text;
    answer text;
    answers text[];
    plan text;
BEGIN
    FOREACH scan IN ARRAY ARRAY['seqscan', 'indexscan', 'bitmapscan'] LOOP
        PERFORM set_config('enable_' || other, (other = scan)::text, true)
            FROM unnest(ARRAY['seqscan', 'indexscan', 'bitmapscan']) other;
        EXECUTE query INTO answer;
        answers := answers || coalesce(answer, 'none');
        EXECUTE 'EXPLAIN (FORMAT yaml) ' || query INTO plan;
        -- A snapshot from before a concurrent build may not use its index.
        ASSERT (plan ~ 'Index Name') = (scan <> 'seqscan') OR condition LIKE 'word%', plan;
    END LOOP;
    ASSERT answers[1] = ALL (answers), format('%s gives %s', condition, answers);
END $$;
