# The key of sealed statistics follows re-keying, truncation and dropping, and its absence costs only
# the estimates.
use strict;
use warnings;

use Background qw(wait_until while_repeating);
use Estimates qw(twin_node on_both estimates same_estimates);
use Files qw(write_file);
use Keys qw(wrappings_of copies_on_disk is_erased finish_rekeying);
use PostgreSQL::Test::Utils;
use TdeHeap qw(keyring_path);
use Test::More;

my $node = twin_node('keys');

sub sql { my ($sql) = @_; return $node->safe_psql('db', $sql) }

on_both($node, <<'SQL');
CREATE TABLE parted (id int, kind text) PARTITION BY RANGE (id);
CREATE TABLE t PARTITION OF parted FOR VALUES FROM (1) TO (1000);
CREATE TABLE unencrypted PARTITION OF parted DEFAULT USING heap;
CREATE INDEX by_expression ON t ((id % 13));
CREATE STATISTICS pairs ON kind, (id % 7) FROM t;
SQL
my $fill = 'INSERT INTO parted SELECT g, mark(g % 7 * (g % 2)) FROM generate_series(1, 1500) g; ANALYZE parted';
my $queries = <<'SQL';
SELECT * FROM t WHERE kind = mark(0)
SELECT * FROM t WHERE id % 13 < 2
SELECT * FROM t WHERE kind = mark(3) AND id % 7 = 3
SELECT * FROM parted a JOIN parted b USING (kind)
SQL
on_both($node, $fill);

# The ids in the envelopes of a table, its index and its statistics object.
sub keys_of {
    my ($table) = @_;
    my $ids = sql(<<"SQL");
SELECT DISTINCT substr(stavalues1::text, 8, 16)
FROM (SELECT s.* FROM pg_statistic s LEFT JOIN pg_index ON indexrelid = starelid
          WHERE coalesce(indrelid, starelid) = '$table'::regclass
      UNION ALL
      SELECT s.* FROM pg_statistic_ext x JOIN pg_statistic_ext_data ON stxoid = x.oid, unnest(stxdexpr) s
          WHERE stxrelid = '$table'::regclass) s
WHERE stakind1 = 21604
SQL
    return join ' ', map { unpack 'H*', reverse pack 'H*', $_ } split /\n/, $ids;
}

sub erases_keys {
    my ($command, @tables) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my @wrappings = map { wrappings_of($node, 'db', keys_of($_)) } @tables;

    sql($command);
    finish_rekeying($node, 'db');
    return ok(is_erased($node, 'db') && copies_on_disk($node, 'db', @wrappings) == 0,
        "$command erases the key of @tables");
}

my $first = keys_of('t');
like($first, qr/\A\w{16}\z/, "one key seals a table's statistics");
isnt(keys_of('parted'), $first, "and another its parent's");
is(keys_of('unencrypted'), '', 'a plain partition has none');
is(sql('SELECT count(*) FROM tde_heap.keys'), 1, "the view lists the table's key alone");

sql(<<'SQL');
ANALYZE t;
VACUUM FULL t;
SELECT tde_heap.set_principal_key('second');
BEGIN; SELECT tde_heap.rekey('parted'); TRUNCATE parted; ROLLBACK;
SQL
ok(is_erased($node, 'db') && keys_of('t') eq $first, 'it outlasts ANALYZE, a rewrite, a rotation and a rollback');
same_estimates($node, $queries, 'and so do the estimates');

erases_keys("SELECT tde_heap.rekey('t')", 't');
erases_keys("SELECT tde_heap.rekey('parted'), tde_heap.rekey('parted')", 't', 'parted');
erases_keys('ANALYZE parted (id)', 'parted');

my $busy = $node->background_psql('db');
my $held = keys_of('t');
$busy->query_safe('BEGIN; LOCK t IN SHARE UPDATE EXCLUSIVE MODE');
is(sql("SELECT tde_heap.rekey('t')") . keys_of('t'), $held, 'rekey() does not wait for the lock of ANALYZE');
my @held = wrappings_of($node, 'db', $held);
$busy->quit;
wait_until($node, 'db', <<"SQL");
SELECT bool_and(stavalues1::text !~ '${\ unpack 'H*', reverse pack 'H*', $held}') FROM pg_statistic WHERE stakind1 = 21604
SQL
finish_rekeying($node, 'db');
ok(is_erased($node, 'db') && !copies_on_disk($node, 'db', @held), 'a worker replaces the key later');
same_estimates($node, $queries, 'the estimates stay');

subtest 'without the principal key' => sub {
    my $keyring = keyring_path($node);
    my $saved = slurp_file($keyring);

    write_file($keyring, '');
    $node->restart;
    my ($lacking, $expected) = map { estimates($node, $_, $queries) } qw(db plain);
    is_deeply([ grep { $lacking->[$_] eq $expected->[$_] } keys @{$expected} ], [], 'plans have other estimates');
    is(sql('SELECT count(*) FROM parted a JOIN parted b USING (id, kind) WHERE id >= 1000 AND b.id >= 1000'),
        501, 'a query of plain rows runs');
    my ($status, undef, $stderr) = $node->psql('db', 'ANALYZE t, unencrypted');
    is($status, 0, 'ANALYZE goes on');
    like($stderr, qr/WARNING:  could not analyze table "public.t"/, 'with a warning');
    write_file($keyring, $saved);
    same_estimates($node, $queries, 'and has left the statistics');
};

subtest 'planning during ANALYZE' => sub {
    my $rounds = while_repeating($node, 'db', 'ANALYZE t', sub { sql(<<'SQL') });
DO $$ BEGIN
    FOR i IN 1..1500 LOOP
        EXECUTE 'EXPLAIN SELECT * FROM t WHERE kind = mark(3) AND id % 7 = 3';
        COMMIT;
    END LOOP;
END $$
SQL
    cmp_ok($rounds, '>', 0, 'no plan fails');

    sql(<<'SQL');
CREATE FUNCTION failing() RETURNS text LANGUAGE plpgsql STABLE AS 'BEGIN RAISE EXCEPTION ''no''; END';
SQL
    my (undef, $stdout, $stderr) = $node->psql('db', <<'SQL', on_error_stop => 0);
EXPLAIN SELECT * FROM t WHERE kind = failing() AND id % 7 = 3;
EXPLAIN SELECT * FROM t WHERE kind = mark(3) AND id % 7 = 3;
SQL
    like($stderr, qr/\A[^\n]*ERROR:  no\nCONTEXT:[^\n]*\z/, 'an error in the planner is the only message');
    like(estimates($node, 'plain', $queries)->[2], qr/\Q${\ ($stdout =~ m{(rows=\d+)})[0]} /, 'and the next plan is right');
};

erases_keys('TRUNCATE t', 't');
is(keys_of('t'), '', 'and takes the samples');
is(sql("SELECT n_distinct FROM pg_stats WHERE (tablename, attname) = ('t', 'kind')"), 7, 'but not the counts');
sql($fill);
erases_keys('TRUNCATE parted', 't', 'parted');
is(keys_of('parted'), '', "with the parent's samples");
sql("INSERT INTO t VALUES (3, mark(3))");
is(sql('SELECT id FROM t WHERE kind = mark(3) AND id % 7 = 3'), 3, 'the planner does without them');

sql("TRUNCATE t; $fill; CREATE TABLE back AS TABLE t; ANALYZE back");
erases_keys('DROP TABLE parted', 't', 'parted');

subtest 'a cancelled autovacuum' => sub {
    my $holder = $node->background_psql('db');
    $holder->query_safe(<<'SQL');
CREATE FUNCTION paused(n int) RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT pg_advisory_xact_lock_shared(1); SELECT n';
CREATE TABLE busy AS SELECT generate_series(1, 200) AS n;
CREATE INDEX ON busy (paused(n));
SELECT pg_advisory_lock(1), pg_stat_force_next_flush();
SQL
    $node->append_conf('postgresql.conf', "autovacuum = on\nautovacuum_naptime = 1");
    $node->reload;
    wait_until($node, 'db', "SELECT pg_cancel_backend(pid) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted");
    $holder->quit;
    ok($node->poll_query_until('db', "SELECT count(*) = 1 FROM pg_stats WHERE tablename = 'busy'"), 'comes back');

    my $keyring = keyring_path($node);
    $node->append_conf('postgresql.conf', 'autovacuum = off');
    $node->restart;
    sql('INSERT INTO busy TABLE busy');
    rename $keyring, "$keyring.away" or BAIL_OUT("could not move the keyring: $!");
    $node->append_conf('postgresql.conf', 'autovacuum = on');
    $node->restart;
    $node->wait_for_log(qr/could not analyze table "public.busy"/);
    rename "$keyring.away", $keyring or BAIL_OUT("could not move the keyring: $!");
    ok($node->poll_query_until('db', "SELECT n_distinct = -0.5 FROM pg_stats WHERE tablename = 'busy'"),
        'and so does one that lacked the key');
    $node->append_conf('postgresql.conf', 'autovacuum = off');
    $node->restart;
    sql('DROP TABLE busy');
};

sql('ALTER TABLE back SET ACCESS METHOD heap; VACUUM back; ALTER DATABASE db RESET default_table_access_method');
like(estimates($node, 'db', 'SELECT * FROM back WHERE kind = mark(0)')->[0], qr/rows=570 /,
    'a table that is plain again keeps its estimates');
is_erased($node, 'db') or BAIL_OUT('keys stay');
sql('DROP EXTENSION tde_heap');
is(sql('SELECT count(*) FROM back WHERE kind = mark(0)'), 570, 'and can be read without the extension');

done_testing();
