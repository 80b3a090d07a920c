# No transaction commits that wrote to an encrypted table past its access method. All others do.
use strict;
use warnings;

use DirectWrites qw(node_with_direct_writes direct);
use Files qw(files_containing table_file);
use Keys qw(finish_rekeying);
use Slot;
use TdeHeap qw(fails_like contents);
use Test::More;

my $node = node_with_direct_writes('written');
my $refusal = qr/0A000: encrypted table "public\.t" was written without its access method/;
my $values = "9, 'SEC' || 'RET'";
my $insert = direct(insert => 't', $values);
my $ours = "INSERT INTO t SELECT g, 'ours' FROM generate_series(10, 20) g;";

sub sql { my ($sql) = @_; return $node->safe_psql('db', $sql) }

sql(<<'SQL');
DROP PUBLICATION pub;
CREATE TABLE t (id int PRIMARY KEY, v text);
INSERT INTO t VALUES (1, 'first'), (2, 'second');
CREATE TABLE plain (id int, v text) USING heap;
INSERT INTO plain TABLE t;
SQL
# heap's own assertion takes the key of a sealed row for null, before we can refuse.
sql('ALTER TABLE t REPLICA IDENTITY FULL') if sql('SHOW debug_assertions') eq 'on';
my $rows = contents($node, 'db');
my $slot = Slot->create($node, 'db', 'test_decoding');

my %deeds = (insert => 'inserted', multi_insert => 'inserted', update => 'updated', delete => 'deleted');
for my $routine (sort keys %deeds) {
    fails_like($node, 'db', direct($routine, 't', $values),
        qr/$refusal\nDETAIL:  An extension $deeds{$routine} rows/, "heap_$routine is refused");
}

my %disguises = (
    'among our own writes' => "$ours $insert DELETE FROM t WHERE id = 10; COMMIT",
    'in a prepared transaction' => "$insert PREPARE TRANSACTION 'p'",
    'in a released savepoint' => "SAVEPOINT a; SAVEPOINT b; $insert RELEASE a; COMMIT",
    'after ours were rolled back' => "SAVEPOINT a; $ours ROLLBACK TO a; $insert COMMIT",
    'after a truncation' => "$ours TRUNCATE t; $insert COMMIT",
    'after two' => "TRUNCATE t; $ours TRUNCATE t; $insert COMMIT",
    'before a truncation' => "$insert TRUNCATE t; COMMIT",
    'before a truncation that is rolled back' => "SAVEPOINT a; TRUNCATE t; $ours ROLLBACK TO a; $insert COMMIT",
    'before a drop' => "$insert DROP TABLE t; COMMIT",
    'before a conversion' => direct(delete => 't', $values) . 'ALTER TABLE t SET ACCESS METHOD heap; COMMIT',
    'in a table made at run time' => "DROP TABLE t; CREATE TABLE t (id int, v text); $insert COMMIT",
    'with track_counts off' => "SET track_counts = off; $insert COMMIT",
    'with track_counts turned off later' => "$ours SET track_counts = off; $insert COMMIT",
);
fails_like($node, 'db', "BEGIN; $disguises{$_}", $refusal, "also $_") for sort keys %disguises;

is(contents($node, 'db'), $rows, 'the tables are as they were');
sql("INSERT INTO t VALUES (3, 'third')");
is_deeply($slot->lines, [ 'BEGIN', "table public.t: INSERT: id[integer]:3 v[text]:'third'", 'COMMIT' ],
    'and the slot goes on');

$slot->lines(consume => 1);
sql("INSERT INTO t VALUES (4, 'before')");
fails_like($node, 'db', $insert =~ s/;/ FROM generate_series(1, 3000);/r, $refusal, 'a large transaction is refused');
sql("INSERT INTO t VALUES (5, 'after')");
my ($streamed, $complaint) = $slot->try_lines('stream-changes' => 1, settings => { logical_decoding_work_mem => '64kB' });
like($complaint . "@{ $streamed // [] }", qr/\ABEGIN.*'before'.*'after'/, 'and does not stop a slot that streams it');

sub secret_files { sql('CHECKPOINT'); return files_containing('SECRET', table_file($node, 'db', 't')) }

for my $rewrite ('VACUUM FULL t', 'SET enable_sort = off; CLUSTER t USING t_pkey') {
    fails_like($node, 'db', direct($_, 't', "$values || noise('x', 200)") , $refusal) for qw(insert update);
    fails_like($node, 'db', $insert, $refusal);
    sql("SELECT tde_heap.rekey('t')");
    finish_rekeying($node, 'db');
    is(secret_files(), 1, 'refused rows, which stop no re-keying, lie dead in the file');
    sql($rewrite);
    is(secret_files(), 0, "until $rewrite");
}

my $upsert = "INSERT INTO t SELECT g, 'up' FROM generate_series(1, 30) g ON CONFLICT (id) DO UPDATE SET v = 'again';";
my $all_kinds = "$upsert UPDATE t SET v = noise(v, 200) WHERE id < 9; DELETE FROM t WHERE id > 5;";
my %legitimate = (
    'a direct write that is rolled back' => "$all_kinds SAVEPOINT a; $insert ROLLBACK TO a;",
    'direct writes to heap' => $all_kinds . join('', map { direct($_, 'plain', $values) } qw(insert update)),
    savepoints => "$all_kinds SAVEPOINT a; SAVEPOINT b; $all_kinds RELEASE b; $all_kinds SAVEPOINT c;"
      . "TRUNCATE t; $all_kinds ROLLBACK TO c; $all_kinds RELEASE a; $all_kinds",
    truncations => "$all_kinds TRUNCATE t; $all_kinds SAVEPOINT a; SAVEPOINT b; TRUNCATE t; $ours RELEASE a;"
      . "$all_kinds TRUNCATE t; COPY t (id) FROM PROGRAM 'seq 3000' (FREEZE);",
    rewrites => "$all_kinds CLUSTER t USING t_pkey; $all_kinds ALTER TABLE t ALTER id TYPE bigint; $all_kinds",
    conversions => "$all_kinds ALTER TABLE t SET ACCESS METHOD heap; $all_kinds SAVEPOINT a; $all_kinds"
      . "ALTER TABLE t SET ACCESS METHOD tde_heap; RELEASE a; $all_kinds",
    'a conversion as the first use' => 'CREATE TABLE u USING heap AS TABLE plain; UPDATE u SET v = v;'
      . 'ALTER TABLE u SET ACCESS METHOD tde_heap;',
    refreshes => "CREATE MATERIALIZED VIEW m AS TABLE t; CREATE UNIQUE INDEX ON m (id); $ours"
      . "REFRESH MATERIALIZED VIEW m; $all_kinds REFRESH MATERIALIZED VIEW CONCURRENTLY m; REFRESH MATERIALIZED VIEW m;",
    "an extension's refresh" => direct(count_refresh => 't', $values) . $all_kinds,
    'temporary tables' => 'CREATE TEMP TABLE a ON COMMIT DELETE ROWS AS TABLE t; CREATE TEMP TABLE b ON COMMIT DROP AS TABLE t;',
    'track_counts off' => "$all_kinds SET track_counts = off; $all_kinds RESET track_counts; $all_kinds",
    'parallel workers' => "$all_kinds SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0;"
      . 'SET min_parallel_table_scan_size = 0; CREATE TABLE copied AS SELECT * FROM t;',
    'a prepared transaction' => "$all_kinds PREPARE TRANSACTION 'p'; COMMIT PREPARED 'p'; BEGIN; $all_kinds",
);
for my $name (sort keys %legitimate) {
    sql('DROP MATERIALIZED VIEW IF EXISTS m; DELETE FROM t WHERE id > 5');
    my (undef, undef, $errors) = $node->psql('db', "BEGIN; $legitimate{$name} COMMIT");
    is($errors, '', "no harm comes of $name");
}

for my $case ([ 'm', 'CREATE MATERIALIZED VIEW m AS TABLE t;' ],
    [ 'm', 'CREATE MATERIALIZED VIEW m AS TABLE t; REFRESH MATERIALIZED VIEW m;' ],
    [ 'n', 'CREATE TABLE n (LIKE t); INSERT INTO n (id) SELECT generate_series(1, 2000);' . direct(count_refresh => 'n', $values) ])
{
    my ($table, $before) = @{$case};
    sql('DROP MATERIALIZED VIEW IF EXISTS m');
    like(($node->psql('db', "BEGIN; $before" . direct(insert => $table, $values) . 'COMMIT'))[2],
        qr/"public.$table" was written without its access method/, 'a counted truncation hides no direct write');
}

# The index's expression makes the conflict between the check for one and the insertion.
is(sql(<<'SQL'), '1|1', 'nor of an upsert that loses its race');
CREATE TABLE raced (id int);
CREATE SEQUENCE calls;
CREATE FUNCTION rival() RETURNS void LANGUAGE sql AS 'INSERT INTO raced VALUES (1)';
CREATE FUNCTION racing(id int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
    IF nextval('calls') = 2 THEN PERFORM rival(); END IF;
    RETURN id;
END $$;
CREATE UNIQUE INDEX ON raced (racing(id));
BEGIN;
INSERT INTO raced VALUES (1) ON CONFLICT DO NOTHING;
SELECT count(*), pg_stat_get_xact_tuples_deleted('raced'::regclass) FROM raced;
COMMIT;
SQL

done_testing();
