# A retired key leaves the disk as soon as no slot needs it, and never sooner.
use strict;
use warnings;

use Background qw(start_query wait_until);
use Keys qw(active_key wrappings_of copies_on_disk is_erased drain);
use Nodes qw(new_standby major_version);
use Slot;
use TdeHeap qw(encrypted_node fails_like create_samples contents);
use Test::More;

my $node = encrypted_node('erasing', conf => 'fsync = on');
my $ERASED = "SELECT tde_heap.wait_for_erasure('0.2 s')";
my $NONE_RETIRED = "SELECT count(*) = 0 FROM tde_heap.keys WHERE state = 'retired'";

sub sql { my ($sql) = @_; return $node->safe_psql('db', $sql) }

# Makes table t anew, and returns its key as stored.
sub new_table {
    sql('DROP TABLE IF EXISTS t; CREATE TABLE t (id int PRIMARY KEY, v text)');
    sql("INSERT INTO t VALUES (1, 'SECRET' || noise('t', 100))");
    return wrappings_of($node, 'db', active_key($node, 'db', 't'));
}

sub holders { return sql("SELECT DISTINCT needed_by FROM tde_heap.keys WHERE state = 'retired'") }

# A worker has been through the store once a key that nothing holds is gone.
sub let_a_worker_pass {
    my $key = sql("BEGIN; CREATE TABLE probe (); SELECT key_id FROM tde_heap.keys "
          . "WHERE relation = 'probe'::regclass; ROLLBACK");
    return wait_until($node, 'db', <<"SQL");
SELECT count(*) = 1 FROM heap_page_items(get_raw_page('tde_heap.key_store', 0))
    WHERE position(decode('${\ unpack 'H*', reverse pack 'H*', $key}' || repeat('00', 60), 'hex') IN t_data) > 0
SQL
}

create_samples($node, 'db');
sql('CREATE EXTENSION pageinspect');
my $samples = contents($node, 'db');

for my $command ('DROP TABLE t', 'TRUNCATE t', 'VACUUM FULL t', 'ALTER TABLE t ALTER id TYPE bigint',
    'ALTER TABLE t SET ACCESS METHOD heap', "SELECT tde_heap.rekey('t')")
{
    my @wrapped = new_table();
    my $key = active_key($node, 'db', 't');
    is(copies_on_disk($node, 'db', @wrapped), 1, 'a live key is in the file');
    sql($command);
    wait_until($node, 'db', "SELECT count(*) = 0 FROM tde_heap.keys WHERE key_id = '$key'");
    is(copies_on_disk($node, 'db', @wrapped), 0, "and gone, unasked, after $command");
}

subtest 'what is not final erases nothing' => sub {
    my @wrapped = new_table();
    sql('BEGIN; DROP TABLE t; ROLLBACK; BEGIN; SAVEPOINT s; TRUNCATE t; ROLLBACK TO s; COMMIT');
    sql("BEGIN; DROP TABLE t; PREPARE TRANSACTION 'drop'");
    $node->restart;
    let_a_worker_pass();
    ok(is_erased($node, 'db'), 'no key is retired');
    sql("ROLLBACK PREPARED 'drop'");
    is(sql('SELECT length(v) FROM t'), 3206, 'the table is read after a prepared DROP');

    sql("BEGIN; CREATE TABLE made AS TABLE t; DROP TABLE t; PREPARE TRANSACTION 'both'");
    let_a_worker_pass();
    sql("COMMIT PREPARED 'both'");
    wait_until($node, 'db', $NONE_RETIRED);
    is(copies_on_disk($node, 'db', @wrapped), 0, 'COMMIT PREPARED makes it final');
    is(sql('SELECT length(v) FROM made; DROP TABLE made'), 3206, 'and a prepared table has its key');
};

subtest 'every version goes' => sub {
    my @wrapped = new_table();
    my $key = active_key($node, 'db', 't');
    for my $name (qw(second third)) {
        sql("SELECT tde_heap.set_principal_key('$name'); VACUUM tde_heap.key_store");
        push @wrapped, wrappings_of($node, 'db', $key);
    }
    sql("BEGIN; SELECT tde_heap.set_principal_key('undone'); PREPARE TRANSACTION 'rotation'");
    push @wrapped, wrappings_of($node, 'db', $key);
    sql('DROP TABLE t');
    ok(!is_erased($node, 'db', 0.3), 'an open rotation puts erasure off');
    sql("ROLLBACK PREPARED 'rotation'");
    ok(is_erased($node, 'db'), 'until it ends');
    is(copies_on_disk($node, 'db', @wrapped), 0, 'no wrapping is left, in rows or in free space');
};

subtest 'slots hold a key back, across a crash' => sub {
    my @wrapped = new_table();
    my $slot = Slot->create($node, 'db', 'pgoutput');
    Slot->create($node, 'postgres', 'pgoutput');
    sql("INSERT INTO t VALUES (2, 'late'); DROP TABLE t");
    $node->stop('immediate');
    $node->start;
    let_a_worker_pass();
    ok(!is_erased($node, 'db', 0.2), 'the wait times out');
    is(holders(), 'slot db_pgoutput', "the view names the slot, and not another database's");
    sql("SELECT tde_heap.set_principal_key('while held')");
    is(scalar(grep { /^INSERT .*late/ } @{ $slot->lines }), 1, 'which decodes the row');

    push @wrapped, wrappings_of($node, 'db', sql("SELECT key_id FROM tde_heap.keys WHERE state = 'retired'"));
    ok(drain($slot, 'db', $ERASED), 'the key goes once the slot has passed');
    is(copies_on_disk($node, 'db', @wrapped), 0, 'from the file too');
    $node->stop('immediate');
    $node->start;
    sql('CHECKPOINT');
    is(copies_on_disk($node, 'db', @wrapped), 0, 'redo does not bring it back');
    is_deeply([ grep { /^INSERT/ } @{ $slot->lines } ], [], 'and the slot does not ask for it');
    sql('SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots');
};

subtest 'a database that allows no connections' => sub {
    my $slot = Slot->create($node, 'db', 'pgoutput');
    my @wrapped = new_table();
    my $store = sql("SELECT pg_relation_filepath('tde_heap.key_store')");
    my $is_gone = sprintf q{SELECT position('\x%s' IN pg_read_binary_file('%s')) = 0},
      unpack('H*', $wrapped[0]), $store;
    sql('DROP TABLE t');
    let_a_worker_pass();
    $node->safe_psql('postgres', 'ALTER DATABASE db ALLOW_CONNECTIONS false');
    is($node->safe_psql('postgres', $is_gone), 'f', 'control: the slot holds the key');

    $node->safe_psql('postgres', "SELECT pg_drop_replication_slot('${\ $slot->name}')");
    ok($node->poll_query_until('postgres', $is_gone), 'it is erased all the same');
    $node->safe_psql('postgres', 'ALTER DATABASE db ALLOW_CONNECTIONS true');
};

subtest 'a standby' => sub {
    sql("SELECT pg_create_physical_replication_slot('standby')");
    my $standby = new_standby('standby', $node, conf => <<'CONF');
primary_slot_name = standby
hot_standby_feedback = on
wal_receiver_status_interval = 1s
fsync = off
CONF
    my @wrapped = new_table();
    $node->wait_for_catchup($standby);
    if (major_version($node) >= 16) {
        my $creator = start_query($standby, 'db',
            "SELECT FROM pg_create_logical_replication_slot('there', 'pgoutput');");
        wait_until($node, 'db', <<'SQL');
SELECT catalog_xmin IS NOT NULL FROM pg_replication_slots, pg_log_standby_snapshot()
SQL
        $creator->quit;
        my $slot = Slot->existing($standby, 'db', 'pgoutput', 'there');
        sql("INSERT INTO t VALUES (2, 'late'); DROP TABLE t");
        let_a_worker_pass();
        $node->wait_for_catchup($standby);
        is(holders(), 'slot standby', 'its slot holds the key, through the physical one');
        is(scalar(grep { /^INSERT .*late/ } @{ $slot->lines }), 1, 'and decodes the row');
        ok(drain($slot, 'db', $ERASED, $node), 'until it has passed');
    }
    else {
        sql('DROP TABLE t');
    }
    ok(is_erased($node, 'db'), 'a standby that keeps up holds nothing');
    $node->wait_for_catchup($standby);
    $standby->restart;
    is(copies_on_disk($standby, 'db', @wrapped), 0, 'and loses its copy too');
    wait_until($node, 'db', 'SELECT xmin IS NOT NULL FROM pg_replication_slots');
    $standby->stop;
};

sql('DROP TABLE IF EXISTS t');
is(contents($node, 'db'), $samples, 'the other tables are whole');

like(($node->psql('db', "BEGIN; DROP TABLE parted; SELECT tde_heap.wait_for_erasure('1 day')"))[2],
    qr/WARNING: .* not erased before it commits/, 'nobody waits for their own transaction');

# The standby has stopped, and its slot stays where it was.
sql('DROP TABLE documents, parted CASCADE');
is(holders(), 'slot standby', 'a standby that is away holds keys');
fails_like($node, 'db', 'DROP EXTENSION tde_heap CASCADE', qr/2BP01: .*slot standby/s, 'against DROP EXTENSION too');

done_testing();
