# ANALYZE leaves no value of an encrypted table in any file, and the planner expects what it would of
# a heap. The tables fit the sample, so the figures are exact.
use strict;
use warnings;

use Background qw(wait_until);
use Estimates qw(twin_node on_both estimates same_estimates files_with_marker);
use Nodes qw(new_standby);
use TdeHeap qw(fails_like);
use Test::More;

my $node = twin_node('statistics', conf => "wal_keep_size = 1GB\nautovacuum_naptime = 1");

# The indexes hold no marker. The statistics of "name" fill several envelopes.
on_both($node, <<'SQL');
CREATE TABLE t (id int PRIMARY KEY, gone int, name text, kind text, city int, zip int, tags text[],
                span int4range, words tsvector, doc json, skipped int, counted int);
ALTER TABLE t DROP gone, ALTER skipped SET STATISTICS 0, ALTER counted SET (n_distinct = 17),
              ALTER name SET STATISTICS 3000;
INSERT INTO t SELECT g, mark(g), CASE WHEN g % 11 > 0 THEN mark(g % 7 * (g % 3)) END, g % 20, g % 40,
                     ARRAY[mark(g % 5), mark(g % 50)], int4range(g, g + g % 90),
                     to_tsvector('simple', 'w' || g % 9 || ' v' || g % 200), '{}', g % 2, g % 300
    FROM generate_series(1, 3000) g;
ALTER TABLE t ADD later int DEFAULT 7;
CREATE INDEX by_expression ON t (city, (id % 13), length(name));
CREATE INDEX partial ON t ((id % 29)) WHERE city < 5;
CREATE STATISTICS pairs ON city, zip, kind FROM t;
CREATE STATISTICS with_expressions ON (id % 4), (id % 8), (kind || 'x') FROM t;
CREATE STATISTICS one_expression ON (zip * zip) FROM t;
CREATE STATISTICS no_values (dependencies) ON counted, later FROM t;

CREATE TABLE parted (id int, kind text, n int) PARTITION BY RANGE (id);
CREATE TABLE nested PARTITION OF parted FOR VALUES FROM (1) TO (2000) PARTITION BY RANGE (id);
CREATE TABLE first PARTITION OF nested FOR VALUES FROM (1) TO (1000);
CREATE TABLE second (n int, kind text, id int);
ALTER TABLE nested ATTACH PARTITION second DEFAULT;
CREATE TABLE unencrypted PARTITION OF parted DEFAULT USING heap;
INSERT INTO parted SELECT id, CASE WHEN id < 2000 THEN kind ELSE 'open' END, id / 700 FROM t;
CREATE STATISTICS of_parent ON kind, n FROM parted;

CREATE TABLE base (n int, kind text) USING heap;
CREATE TABLE heir (extra int) INHERITS (base);
INSERT INTO base SELECT g % 3, 'open' FROM generate_series(1, 100) g;
INSERT INTO heir SELECT city, kind FROM t;
CREATE MATERIALIZED VIEW summary AS SELECT id, kind FROM t;
CREATE UNIQUE INDEX ON summary (id);
SQL

my $queries = <<'SQL';
SELECT * FROM t WHERE kind = mark(0)
SELECT * FROM t WHERE kind IN (mark(1), mark(12), 'absent')
SELECT * FROM t WHERE name < mark(15)
SELECT * FROM t WHERE name LIKE mark(2) || '%'
SELECT * FROM t WHERE id BETWEEN 100 AND 777
SELECT * FROM t WHERE tags @> ARRAY[mark(3)]
SELECT * FROM t WHERE span && int4range(500, 900)
SELECT * FROM t WHERE words @@ 'w3'::tsquery
SELECT * FROM t WHERE later = 7
SELECT * FROM t WHERE id % 13 < 2
SELECT * FROM t WHERE length(name) = 11
SELECT * FROM t WHERE city = 3 AND zip = 23
SELECT * FROM t WHERE city = 3 AND zip = 24
SELECT * FROM t WHERE id % 4 = 1 AND id % 8 = 5
SELECT * FROM t WHERE kind || 'x' = mark(0) || 'x'
SELECT * FROM t WHERE zip * zip < 30
SELECT * FROM t a JOIN t b ON a.kind = b.kind WHERE b.id % 13 = 1
SELECT * FROM (SELECT kind FROM t OFFSET 0) s WHERE kind = mark(0)
SELECT * FROM parted WHERE kind = mark(0)
SELECT * FROM parted a JOIN t USING (kind)
SELECT * FROM nested a JOIN t USING (kind)
SELECT * FROM base JOIN t USING (kind)
SELECT * FROM summary WHERE kind = mark(0)
SQL
my $readable = <<'SQL';
SELECT * FROM t WHERE kind IS NULL AND doc IS NOT NULL
SELECT * FROM t WHERE skipped = 1
SELECT * FROM t WHERE id % 29 = 3 AND city < 5
SELECT DISTINCT counted FROM t
SELECT DISTINCT city, zip FROM t
SELECT DISTINCT kind, n FROM parted
SELECT * FROM ONLY base WHERE n = 1
SQL

my $unanalyzed = estimates($node, 'plain', $queries);
on_both($node, 'ANALYZE');
my $expected = estimates($node, 'plain', $queries);
is_deeply([ grep { $unanalyzed->[$_] eq $expected->[$_] } keys @{$expected} ], [], 'control: statistics move each estimate');
same_estimates($node, $queries . $readable, 'after ANALYZE of the database');

sub same_answer {
    my ($sql, $name) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return is($node->safe_psql('db', $sql), $node->safe_psql('plain', $sql), $name);
}

my $public_figures = <<'SQL';
SELECT tablename, attname, inherited, null_frac, avg_width, n_distinct, round(correlation::numeric, 2) FROM pg_stats
    WHERE schemaname = 'public' ORDER BY 1, 2, 3;
SELECT relname, reltuples FROM pg_class WHERE relnamespace = 'public'::regnamespace ORDER BY 1;
SELECT statistics_name, n_distinct, dependencies FROM pg_stats_ext ORDER BY 1;
SELECT expr, null_frac, n_distinct FROM pg_stats_ext_exprs ORDER BY 1;
SQL
same_answer($public_figures, 'the views show what holds no value, and partial indexes have their size');
is($node->safe_psql('db', "SELECT count(*) FROM tdeoutput.check() WHERE finding ~ 'statistics'"), 0, 'check() finds nothing');

subtest 'privileges' => sub {
    $node->safe_psql('postgres', 'CREATE ROLE reader');
    on_both($node, <<'SQL');
CREATE FUNCTION leaky(a int, b int) RETURNS bool LANGUAGE plpgsql AS 'BEGIN RETURN a < b; END';
CREATE OPERATOR <<< (FUNCTION = leaky, LEFTARG = int, RIGHTARG = int, RESTRICT = scalarltsel);
CREATE VIEW open_view AS TABLE t;
CREATE TABLE guarded AS SELECT id, city FROM t;
ALTER TABLE guarded ENABLE ROW LEVEL SECURITY;
CREATE POLICY everything ON guarded USING (id > 0);
ANALYZE guarded;
GRANT SELECT (id, city) ON t TO reader;
GRANT SELECT ON open_view, guarded, parted TO reader;
SQL
    my $leaky = <<'SQL';
SELECT id FROM t WHERE city <<< 1
SELECT id FROM t WHERE (id % 13) <<< 1
SELECT id FROM t WHERE (id % 4) <<< 1
SELECT id FROM open_view WHERE (id % 13) <<< 1
SELECT t.id FROM t, open_view v WHERE (v.id % 13) <<< 1 AND (t.id % 13) <<< 2
SELECT id FROM guarded WHERE city <<< 1
SELECT id FROM parted WHERE n <<< 1
SQL
    my ($owner, $reader) = map { estimates($node, 'plain', "SET ROLE $_\n$leaky") } qw(NONE reader);
    is(scalar(grep { $owner->[$_] ne $reader->[$_] } keys @{$owner}), 4, 'control: some are withheld');
    same_estimates($node, "SET ROLE $_\n$leaky", "role $_ gets what it would of a heap") for qw(NONE reader);

    on_both($node, <<'SQL');
CREATE TABLE owned AS SELECT 1 AS n;
ALTER TABLE owned OWNER TO reader;
CREATE FUNCTION who(int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF current_user <> 'reader' THEN RAISE 'run as %', current_user; END IF;
    RETURN 10 / $1;
END $$;
CREATE STATISTICS as_owner ON who(n) FROM owned;
SQL
    is($node->psql('db', 'ANALYZE owned'), 0, "expressions run as the table's owner");
    on_both($node, 'INSERT INTO owned VALUES (0)');
    fails_like($node, 'db', 'ANALYZE owned', qr/22012/, 'and their errors are those of ANALYZE');
    on_both($node, 'DROP TABLE owned');
};

my $change = 'UPDATE t SET kind = mark(0), city = 3 WHERE id % 17 = ';
my $round = 0;
for my $command (
    'ANALYZE t (kind, id)', 'VACUUM ANALYZE t', 'ANALYZE t (city, zip, kind), parted (n), base',
    'BEGIN; ANALYZE t; SAVEPOINT s; DELETE FROM t; ANALYZE t; ROLLBACK TO s; COMMIT; VACUUM t',
    'DO $$ BEGIN ANALYZE t; ANALYZE t; END $$',
    "BEGIN; ANALYZE t; PREPARE TRANSACTION 'p'; COMMIT PREPARED 'p'",
    'REFRESH MATERIALIZED VIEW CONCURRENTLY summary; ANALYZE t, summary',
    'ANALYZE t; REINDEX TABLE CONCURRENTLY t; VACUUM FULL t, pg_statistic, pg_statistic_ext_data')
{
    on_both($node, $change . $round++ . "; $command");
    same_estimates($node, $queries . $readable, $command);
}

my $temporary = <<'SQL';
CREATE TEMP TABLE scratch AS SELECT kind FROM t;
BEGIN;
ANALYZE scratch;
EXPLAIN SELECT * FROM scratch WHERE kind = mark(0);
SQL
my ($ours, $heaps) = map { $node->safe_psql($_, $temporary) =~ /rows=(\d+)/ } qw(db plain);
is($ours, $heaps, 'a temporary table, within the transaction');

subtest 'autovacuum' => sub {
    on_both($node, <<'SQL');
CREATE TABLE automatic AS SELECT kind FROM t;
CREATE TABLE automatic_heir () INHERITS (automatic);
INSERT INTO automatic_heir SELECT name FROM t;
SQL
    $node->safe_psql('postgres', 'ALTER SYSTEM SET autovacuum = on; SELECT pg_reload_conf()');
    wait_until($node, $_, "SELECT count(*) = 3 FROM pg_stats WHERE tablename ~ '^automatic'") for qw(db plain);
    $node->safe_psql('postgres', 'ALTER SYSTEM RESET autovacuum; SELECT pg_reload_conf()');
    wait_until($node, 'postgres', "SELECT count(*) = 0 FROM pg_stat_activity WHERE backend_type ~ 'autovacuum'");
    same_estimates($node, <<'SQL', 'analyzes a table and its tree');
SELECT * FROM ONLY automatic WHERE kind = mark(0)
SELECT * FROM automatic a JOIN automatic b USING (kind)
SQL
};

subtest 'a table that is larger than the sample' => sub {
    $node->safe_psql('db', <<'SQL');
CREATE TABLE large AS SELECT g AS id, g % 4 = 0 AS quarter FROM generate_series(1, 200000) g;
SET default_statistics_target = 5;
ANALYZE large;
SQL
    my ($quarter, $half) = map { /rows=(\d+)/ }
      @{ estimates($node, 'db', "SELECT FROM large WHERE quarter\nSELECT FROM large WHERE id < 100000") };
    cmp_ok(abs($quarter - 50_000), '<', 15_000, 'has a fair share of each value');
    cmp_ok(abs($half - 100_000), '<', 15_000, 'and of each part');
    is($node->safe_psql('db', "SELECT correlation FROM pg_stats WHERE (tablename, attname) = ('large', 'id')"), 1, 'in order');
};

# postgres_fdw fails a transaction that uses it after its own callback for the commit.
subtest 'foreign tables' => sub {
    $node->safe_psql($_, <<"SQL") for qw(db plain);
CREATE EXTENSION postgres_fdw;
CREATE SERVER itself FOREIGN DATA WRAPPER postgres_fdw
    OPTIONS (host '${\ $node->host}', port '${\ $node->port}', dbname '$_');
CREATE USER MAPPING FOR CURRENT_USER SERVER itself;
CREATE TABLE remote USING heap AS SELECT 2 AS shard, 'open' || g % 3 AS kind FROM generate_series(1, 90) g;
CREATE TABLE sharded (shard int, kind text) PARTITION BY LIST (shard);
CREATE TABLE near PARTITION OF sharded FOR VALUES IN (1);
CREATE FOREIGN TABLE far PARTITION OF sharded DEFAULT SERVER itself OPTIONS (table_name 'remote');
INSERT INTO near SELECT 1, kind FROM t WHERE id < 200;
ANALYZE sharded;
SQL
    same_estimates($node, 'SELECT * FROM sharded a JOIN sharded b USING (kind)', 'a partition is sampled');

    $node->safe_psql('db', <<'SQL');
CREATE FUNCTION try_to_close() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    ours refcursor = '<tde_heap analyze>';
BEGIN
    CLOSE ours;
EXCEPTION WHEN invalid_cursor_state THEN
END $$;
CREATE FUNCTION ask(int) RETURNS bigint LANGUAGE sql IMMUTABLE
    AS 'SELECT public.try_to_close(); SELECT count(*) FROM public.far';
CREATE TABLE asking AS SELECT 1 AS n;
CREATE STATISTICS asked ON ask(n) FROM asking;
SQL
    is($node->safe_psql('db', "VACUUM ANALYZE asking; SELECT n_distinct FROM pg_stats_ext_exprs WHERE tablename = 'asking'"),
        -1, 'an expression may read one, and cannot close the portal that runs it');
    $node->safe_psql('db', 'DROP TABLE asking');
};

on_both($node, 'ANALYZE');
my $standby = new_standby('standby', $node);
same_estimates($standby, $queries, 'on a standby');

for my $folder (qw(base pg_wal)) {
    ok(@{ files_with_marker($node, 'plain', $folder) }, "control: heap's values are in $folder");
    is_deeply(files_with_marker($node, 'db', $folder), [], 'and no others');
}
for my $catalog (qw(pg_statistic pg_statistic_ext_data)) {
    my $path = "SELECT pg_relation_filepath('$catalog')";
    ok(@{ files_with_marker($node, 'plain', $node->safe_psql('plain', $path)) }, "control: also in $catalog");
}

done_testing();
