# Transactions that are decoded before their end, and our own work in the background, stop no slot
# and send nothing of their own.
use strict;
use warnings;

use Formats qw(encrypted_formats);
use Keys qw(finish_rekeying);
use Slot;
use Test::More;
use Twins;

my %TWO_PHASE = (proto_version => 3, two_phase => 'on');

# With no row to compare with its index, other tables are asked about the key.
sub first_rows_of_a_table {
    my ($twins) = @_;

    $twins->run(<<'SQL');
CREATE TABLE other (id int PRIMARY KEY);
CREATE TABLE t (id int PRIMARY KEY);
CREATE TABLE witness (id int PRIMARY KEY);
INSERT INTO witness VALUES (1);
SQL
    $twins->new_slots(two_phase => 1);
    $twins->run("BEGIN; INSERT INTO t SELECT generate_series(1, 2000); PREPARE TRANSACTION 'first'");
    $twins->same_stream('the first rows of a table, prepared', %TWO_PHASE);
    $twins->same_stream('and streamed', %TWO_PHASE,
        applied => 1,
        streaming => 'on',
        settings => { logical_decoding_work_mem => '64kB' });
    $twins->run("ROLLBACK PREPARED 'first'");
    return;
}

# How much of such a transaction is sent is not defined, but its frame is.
sub rolled_back_savepoint {
    my ($twins, $statement, $table) = @_;

    $twins->new_slots(two_phase => 1);
    $twins->run(<<"SQL");
BEGIN;
SAVEPOINT a;
$statement;
INSERT INTO $table VALUES (1);
RELEASE a;
PREPARE TRANSACTION 'undone';
ROLLBACK PREPARED 'undone';
SELECT count(*) FROM pg_class WHERE relnatts > 0;
INSERT INTO other SELECT count(*) FROM other;
SQL
    for my $slot ($twins->encrypted_slots) {
        my ($lines, $stderr) = $slot->try_lines(%TWO_PHASE);
        my $kinds = join ' ', map { /^(\w+)/ } @{ $lines // [] };
        like($kinds, qr/\ABEGIN_PREPARE (?:(?:RELATION|TRUNCATE|INSERT) )*PREPARE ROLLBACK_PREPARED BEGIN RELATION INSERT COMMIT\z/,
            "$statement in a savepoint that is prepared and rolled back (" . $slot->name . ')')
          or diag($stderr);
    }
    return;
}

sub housekeeping {
    my ($twins) = @_;
    my ($node) = $twins->encrypted_nodes;
    my $database = $twins->database;
    my $holder = Slot->create($node, $database, 'pgoutput', name => 'holder');

    $node->safe_psql($database, <<'SQL');
SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE database = current_database() AND slot_name <> 'holder';
DO $$ BEGIN FOR i IN 1..600 LOOP TRUNCATE t; END LOOP; END $$;
SQL
    my $slot = Slot->create($node, $database, 'test_decoding');
    my %everything = ('skip-empty-xacts' => 0, consume => 1);
    my @heard;

    $node->safe_psql($database, "SELECT tde_heap.rekey('witness'); SELECT pg_drop_replication_slot('holder')");
    finish_rekeying($node, $database);
    until ($node->safe_psql($database, "SELECT tde_heap.wait_for_erasure('0.2 s')") eq 't') {
        push @heard, @{ $slot->lines(%everything) };
    }
    $node->safe_psql($database, 'SELECT pg_switch_wal()');
    push @heard, @{ $slot->lines(%everything) };
    is_deeply(\@heard, [], 'erasure and re-keying send not even an empty transaction');

    $node->safe_psql($database, 'CREATE TYPE control AS ENUM ()');
    is_deeply($slot->lines(%everything), [qw(BEGIN COMMIT)], 'control: DDL does');
    return;
}

for my $format (encrypted_formats()) {
    my $twins = Twins->new($format);

    first_rows_of_a_table($twins);
    rolled_back_savepoint($twins, 'TRUNCATE t', 't');
    rolled_back_savepoint($twins, 'CREATE TABLE made (id int)', 'made');
    rolled_back_savepoint($twins, 'CREATE TABLE plain (id int) USING heap', 'plain');
    housekeeping($twins) if $format eq 'tde_heap';
}

done_testing();
