# What a table costs does not depend on how many keys the database has, or once had.
use strict;
use warnings;

use Background qw(start_query wait_until);
use PostgreSQL::Test::Utils;
use Slot;
use TdeHeap qw(encrypted_node);
use Test::More;

my $KEYS = 2500;
my $node = encrypted_node('many', conf => "full_page_writes = off\nallow_in_place_tablespaces = on");

sub sql { my ($sql) = @_; return $node->safe_psql('db', $sql) }

sql(<<'SQL');
CREATE EXTENSION amcheck;
CREATE TABLESPACE elsewhere LOCATION '';
CREATE EXTENSION pageinspect;
SELECT format('CREATE TABLE t%s (id int); CREATE TABLE plain%1$s (id int) USING heap', i) FROM generate_series(0, 49) i \gexec
CREATE TABLE kept AS SELECT 7 AS id;
CREATE FUNCTION run(command text) RETURNS void LANGUAGE plpgsql AS 'BEGIN EXECUTE command; END';
CREATE FUNCTION blocks(command text) RETURNS int LANGUAGE plpgsql AS $$
DECLARE plan json;
BEGIN
    EXECUTE format('EXPLAIN (ANALYZE, BUFFERS, FORMAT json) SELECT run(%L)', command) INTO plan;
    RETURN (plan #>> '{0,Plan,Shared Hit Blocks}')::int + (plan #>> '{0,Plan,Shared Read Blocks}')::int;
END $$;
CREATE PROCEDURE refill(name text, times int) LANGUAGE plpgsql AS $$ BEGIN
    FOR i IN 1 .. times LOOP
        EXECUTE format('TRUNCATE %s; INSERT INTO %1$s VALUES (1)', name || i % 50);
        COMMIT;
    END LOOP;
END $$;
SQL

my @COMMANDS = ('TABLE kept', 'INSERT INTO kept VALUES (8)', 'CREATE TABLE made (id int)', 'TRUNCATE kept',
    'ALTER TABLE kept SET TABLESPACE elsewhere', q{SELECT tde_heap.rekey('kept')});

# The least of three new sessions, since the first may have to rebuild the server's own caches.
sub blocks_of {
    my ($command, $before) = @_;
    $before //= '';
    my ($least) = sort { $a <=> $b } map { sql("BEGIN; $before; SELECT blocks(\$\$$command\$\$); ROLLBACK") } 1 .. 3;
    return $least;
}

# Beyond those for heap tables, whose catalog rows have as many versions.
sub blocks_to_decode_new_keys {
    my $twin = Slot->create($node, 'db', 'test_decoding', name => 'twin');
    sql("CALL refill('plain', 3)");
    my $middle = $node->lsn('insert');
    my $slot = Slot->create($node, 'db', 'test_decoding', name => 'recent');
    sql("CALL refill('t', 3)");
    is(scalar(grep { /INSERT/ } @{ $slot->lines }), 3, 'a slot decodes rows under new keys');
    my $blocks = blocks_of($slot->query) - blocks_of($twin->query(upto => $middle));
    sql("SELECT pg_drop_replication_slot('recent'), pg_drop_replication_slot('twin')");
    return $blocks;
}

sub private_memory {
    my ($pid) = @_;
    return (slurp_file("/proc/$pid/status") =~ /^RssAnon:\s*(\d+) kB/m)[0];
}

# Returns the WAL for each round, and the kB by which the session has grown after its first rounds.
sub refill {
    my ($table) = @_;
    my $session = $node->background_psql('db');
    my $pid = $session->query_safe('SELECT pg_backend_pid()');
    my $start = $node->lsn('insert');
    $session->query_safe("CALL refill('$table', 500)");
    my $memory = private_memory($pid);
    $session->query_safe("CALL refill('$table', $KEYS - 500)");
    my $growth = private_memory($pid) - $memory;
    $session->quit;

    # Offset 80 of a record is its state, and 6 is "retired", which a worker notes.
    wait_until($node, 'db', <<"SQL") if $table eq 't';
SELECT count(*) >= $KEYS FROM generate_series(0, pg_relation_size('tde_heap.key_store') / 8192 - 1) block,
    heap_page_items(get_raw_page('tde_heap.key_store', block)) WHERE get_byte(t_data, 1 + 80) = 6
SQL
    return (sql("SELECT (pg_current_wal_insert_lsn() - '$start') / $KEYS"), $growth);
}

my %few = map { $_ => blocks_of($_) } @COMMANDS;
my $few_to_decode = blocks_to_decode_new_keys();

my $stalled = Slot->create($node, 'db', 'test_decoding');
my ($heap_wal, $heap_growth) = refill('plain');
my ($wal, $growth) = refill('t');
note "WAL bytes: $wal ($heap_wal), kB of growth: $growth ($heap_growth)";
cmp_ok($wal, '<', 2 * $heap_wal, 'behind a stalled slot, TRUNCATE writes less than twice the WAL of heap');
cmp_ok($growth, '<', $heap_growth + 1024, 'and the session does not keep the keys that it has retired');

# A long name makes the records larger.
sql("SELECT tde_heap.set_principal_key(repeat('n', 255))");
my $store_blocks = sql("SELECT pg_relation_size('tde_heap.key_store') / 8192");
cmp_ok($store_blocks, '>', 100, 'control: the store is large');
cmp_ok(blocks_of($_), '<', $few{$_} + 50, "it is not read for: $_") for @COMMANDS;
cmp_ok(blocks_to_decode_new_keys(), '<', $few_to_decode + 80, 'nor by a slot that meets a new key');

my $unindex = 'DROP INDEX tde_heap.key_store_by_id, tde_heap.key_store_by_owner';
cmp_ok(blocks_of($_, $unindex), '>=', $store_blocks, "control: without the indexes, it is for: $_") for @COMMANDS;

subtest 'maintenance keeps the indexes whole' => sub {
    my $writer = start_query($node, 'db', "CALL refill('t', 300);");
    sql("REINDEX TABLE $_ tde_heap.key_store") for 'CONCURRENTLY', '';
    $writer->query_safe('SELECT');
    $writer->quit;
    is(sql(<<'SQL'), 2, 'each has every row');
SELECT count(bt_index_check(indexrelid, heapallindexed => true)) FROM pg_index WHERE indrelid = 'tde_heap.key_store'::regclass
SQL
    my $holder = $node->background_psql('db');
    $holder->query_safe('BEGIN; REINDEX TABLE tde_heap.key_store');
    is(sql("SET lock_timeout = '10s'; INSERT INTO t0 VALUES (1); SELECT sum(id) FROM t0"), 2, 'and no query waits for one');
    $holder->quit;
};

is(scalar(grep { /^table public[.]t\d+: INSERT/ } @{ $stalled->lines }), $KEYS + 304, 'the stalled slot has every key');

done_testing();
