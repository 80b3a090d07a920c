# Large, aborted and prepared transactions, in every protocol version, and through a walsender.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/lib";

use Formats qw(encrypted_formats);
use Nodes qw(major_version);
use Pgoutput qw(applied);
use Test::More;
use Twins qw(is_stream);

my %small_memory = (logical_decoding_work_mem => '64kB');

# Each part outgrows the small memory. So do single values, and single pages of COPY.
my $large_transactions = <<'SQL';
BEGIN;
INSERT INTO big SELECT g, 'row ' || g FROM generate_series(1, 700) g;
COPY big (id) FROM PROGRAM 'seq 1001 2000';
INSERT INTO big VALUES (-1, noise('huge', 3000)), (-2, repeat(noise('squeezed', 25), 500));
SAVEPOINT undone;
INSERT INTO big SELECT g, noise(g::text, 100) FROM generate_series(4001, 4050) g;
ROLLBACK TO undone;
INSERT INTO big SELECT g, noise(g::text, 100) FROM generate_series(5001, 5050) g
    ON CONFLICT DO NOTHING;
UPDATE big SET id = id + 10000 WHERE id BETWEEN 1 AND 500;
SELECT pg_logical_emit_message(true, 'app', 'within');
DELETE FROM big WHERE id BETWEEN 1001 AND 1600;
CREATE TABLE born (id int PRIMARY KEY, v text);
INSERT INTO born SELECT g, noise(g::text, 100) FROM generate_series(1, 30) g;
ALTER TABLE born ADD n int DEFAULT 7;
COPY born (id) FROM PROGRAM 'seq 101 900';
COMMIT;

BEGIN;
INSERT INTO big SELECT g, noise(g::text, 100) FROM generate_series(6001, 6050) g;
CREATE TABLE stillborn AS SELECT g, noise(g::text, 100) FROM generate_series(1, 50) g;
ROLLBACK;
INSERT INTO big VALUES (0, 'after the rollback');
SQL

sub slot_count {
    my ($slot, $counter) = @_;
    return $slot->node->safe_psql('postgres',
        "SELECT $counter FROM pg_stat_replication_slots WHERE slot_name = '${\ $slot->name}'");
}

sub streaming_options {
    my ($twins) = @_;
    my @options = map { { proto_version => $_, streaming => 'on' } } 2, 3;

    push @options, { proto_version => 4, streaming => 'parallel' }
      if major_version($twins->stock_node) >= 16;
    return @options;
}

sub spilled_and_streamed {
    my ($twins) = @_;

    $twins->new_slots;
    $twins->run($large_transactions);
    $twins->same_stream('spilled', settings => \%small_memory);
    for my $options (streaming_options($twins)) {
        $twins->same_stream(
            "streamed in protocol $options->{proto_version}", %{$options},
            messages => 'true',
            settings => \%small_memory,
            applied => 1);
    }
    $twins->same_stream(
        'streamed without the position cache',
        proto_version => 2,
        streaming => 'on',
        settings => { %small_memory, 'tdeoutput.position_cache' => 'off' },
        applied => 1);
    $twins->same_text('spilled', settings => \%small_memory);
    for my $slot ($twins->encrypted_slots) {
        cmp_ok(slot_count($slot, $_), '>', 0, "$_ of " . $slot->name)
          for qw(spill_txns stream_txns);
    }

    my %options = (%{ (streaming_options($twins))[-1] }, settings => \%small_memory);
    my $expected = applied($twins->expected(%options));
    for my $slot ($twins->encrypted_slots) {
        my ($lines, $stderr) = $slot->try_receive(%options);
        is_stream(applied($lines // []), $expected, 'streamed to pg_recvlogical') or diag($stderr);
        is_deeply($slot->lines, [], 'which has confirmed all of it');
    }
    return;
}

# A slot reads a transaction that is still open, again and again, while others commit in between.
sub interleaved {
    my ($twins) = @_;
    my %options = (proto_version => 2, streaming => 'on', settings => \%small_memory);
    my @sessions = map { $_->background_psql($twins->database) } $twins->nodes;

    $twins->new_slots;
    $_->query_safe('BEGIN') for @sessions;
    for my $first (20_000, 21_000, 22_000) {
        $_->query_safe("INSERT INTO big SELECT g, noise(g::text, 100) "
              . "FROM generate_series($first, $first + 30) g")
          for @sessions;
        $twins->run("INSERT INTO big VALUES (-$first, noise('between', 100))");
        $twins->same_stream('beside an open transaction', %options, applied => 1, consume => 1);
    }
    for my $session (@sessions) {
        $session->query_safe('COMMIT');
        $session->quit;
    }
    $twins->same_stream('which began before the confirmed position', %options, applied => 1);
    return;
}

sub two_phase {
    my ($twins) = @_;
    my %options = (proto_version => 3, two_phase => 'on');
    my $prepare = <<'SQL';
BEGIN;
INSERT INTO big SELECT g, noise(g::text, 100) FROM generate_series(30001, 30040) g;
UPDATE big SET id = 30000 WHERE id = 0;
CREATE TABLE prepared AS SELECT noise('prepared', 100);
PREPARE TRANSACTION 'kept';
BEGIN;
INSERT INTO big VALUES (31000, noise('undone', 100));
PREPARE TRANSACTION 'undone';
INSERT INTO big VALUES (32000, 'in between');
SQL

    $twins->new_slots(two_phase => 1);
    $twins->run($prepare);
    my $stream = $twins->same_stream('prepared transactions', %options);
    is(scalar(grep { /^PREPARE/ } @{$stream}), 2, 'both are sent before they end');
    $twins->same_text('prepared transactions');
    $twins->same_stream(
        'prepared transactions, streamed', %options,
        streaming => 'on',
        settings => \%small_memory,
        applied => 1,
        consume => 1);

    $twins->run("COMMIT PREPARED 'kept'; ROLLBACK PREPARED 'undone'");
    $twins->same_stream('their ends', %options);

    $twins->check('prepared transactions in a slot that waits for their ends', <<"SQL");
DROP TABLE prepared;
DELETE FROM big WHERE id >= 30000;
$prepare
ROLLBACK PREPARED 'undone';
COMMIT PREPARED 'kept';
SQL
    return;
}

for my $format (encrypted_formats()) {
    my $twins = Twins->new($format);
    $twins->run('CREATE TABLE big (id int PRIMARY KEY, v text)');
    spilled_and_streamed($twins);
    interleaved($twins);
    two_phase($twins);
}

done_testing();
