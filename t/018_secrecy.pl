# Rows stay encrypted until they are sent: no plaintext reaches WAL, spill files or the log.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/lib";

use Background qw(wait_until);
use Files qw(files_containing);
use Formats qw(encrypted_formats);
use IPC::Run;
use Test::More;
use Twins;

my @markers = qw(ROW_MARKER TOAST_MARKER);

# Spill files last only while their transaction is open and a walsender is past its changes.
sub markers_in_spill_files {
    my ($slot, $database) = @_;
    my ($node, $name) = ($slot->node, $slot->name);
    my $receiver = IPC::Run::start(
        [
            'pg_recvlogical', '--dbname', $node->connstr($database),
            "--slot=$name", '--start', '--no-loop', '--file=/dev/null',
            '--option=proto_version=1', '--option=publication_names=pub'
        ]);

    wait_until($node, $database, <<"SQL");
SELECT sent_lsn >= '${\ $node->lsn('flush')}' FROM pg_stat_replication
    JOIN pg_replication_slots ON pid = active_pid WHERE slot_name = '$name'
SQL
    my @files = glob $node->data_dir . "/pg_replslot/$name/*.spill";
    cmp_ok(scalar @files, '>', 0, "$name on ${\ $node->name} has spilled");
    my @found = grep { files_containing($_, @files) } @markers;

    $receiver->kill_kill;
    wait_until($node, $database, 'SELECT NOT bool_or(active) FROM pg_replication_slots');
    return \@found;
}

sub markers_in {
    my @files = @_;
    return [ grep { files_containing($_, @files) } @markers ];
}

sub wal_files {
    my ($node) = @_;
    return glob $node->data_dir . '/pg_wal/0*';
}

for my $format (encrypted_formats()) {
    my $twins = Twins->new($format, conf => 'logical_decoding_work_mem = 64kB');
    my ($stock, $database) = ($twins->stock_node, $twins->database);

    $twins->run(<<'SQL');
CREATE TABLE t (id int PRIMARY KEY, small text, large text);
ALTER TABLE t ALTER large SET STORAGE EXTERNAL;
CREATE TABLE flusher (n int);
SQL
    $twins->new_slots;
    my @sessions = map { $_->background_psql($database) } $twins->nodes;
    $_->query_safe(<<'SQL') for @sessions;
BEGIN;
INSERT INTO t SELECT g, 'ROW_' || 'MARKER', g || repeat('TOAST_' || 'MARKER', 300)
    FROM generate_series(1, 100) g;
UPDATE t SET small = small || '!';
SQL
    $twins->run('INSERT INTO flusher VALUES (1)');

    is_deeply(markers_in(wal_files($stock)), \@markers, 'control: a heap has plaintext in WAL');
    is_deeply(markers_in(wal_files($_)), [], 'none is in the WAL of ' . $_->name)
      for $twins->encrypted_nodes;
    is_deeply(markers_in_spill_files($twins->stock_slot, $database),
        \@markers, 'control: a heap has plaintext in spill files');
    is_deeply(markers_in_spill_files($_, $database), [], 'none is in its spill files')
      for $twins->encrypted_slots;

    for my $session (@sessions) {
        $session->query_safe('COMMIT');
        $session->quit;
    }
    $twins->run('INSERT INTO flusher VALUES (2)');
    for my $slot ($twins->encrypted_slots) {
        my $lines = $slot->lines(settings => { log_min_messages => 'debug5' });
        ok((grep { /ROW_MARKER.*TOAST_MARKER/ } @{$lines}), 'the consumer gets plaintext');
        is_deeply(markers_in($slot->node->logfile), [], 'and the most talkative log has none');
    }
    $stock->psql($database, 'INSERT INTO t SELECT NULL, small, large FROM t');
    is_deeply(markers_in($stock->logfile), \@markers, 'control: a logged heap row is found');
}

done_testing();
