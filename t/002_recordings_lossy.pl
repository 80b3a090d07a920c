# Database "lossy", which the real pg_tde wrote, has four rows that cannot be decoded. Each stops a
# slot that wants it with the right error, until the operator skips it.
use strict;
use warnings;

use Pgoutput qw(applied);
use Recording qw(set_ups start_recording recorded_slots as_twin);
use Test::More;
use Twins qw(is_stream);
use Undecodable qw(follow_hints);

local $ENV{PGUSER} = 'postgres';

my $LSN = qr{[0-9A-F]+/[0-9A-F]+};
my %SKIP = (settings => { 'tdeoutput.on_undecodable' => 'skip' });

# In the order of the WAL: table, SQLSTATE and cause.
my @LOST = (
    [ 'shifted', '0A000', 'its old key is not determined' ],
    [ 'shifted', '0A000', 'its old key is not determined' ],
    [ 'absent', '0A000', 'its old key is not determined' ],
    [ 'lost_key', '42704', 'its key is missing' ],
);

# The twins of those rows, as pgoutput and test_decoding show them.
my $LOST_TWIN = qr/\bUPDATE\b|lost_key N\('1'|lost_key: INSERT: id\[integer\]:1 /;

sub publication {
    my ($slot, $name) = @_;
    return () if $slot->plugin eq 'test_decoding';
    return (publication_names => $name, proto_version => 3);
}

sub changes {
    my ($slot, $schema, $lines) = @_;
    $lines = applied($lines) if $slot->plugin ne 'test_decoding';
    return as_twin($schema, [ grep { /^\w+ $schema\./ } @{$lines} ]);
}

# Returns the positions of the skipped rows.
sub check_skip {
    my ($slot) = @_;
    like(($slot->try_lines(publication($slot, 'pub_enc'), %SKIP))[1], qr/ERROR: .*"enc[.]lost_key"/,
        'the setting does not skip a key that a backup may have');
    my ($enc, $stderr) = follow_hints($slot, publication($slot, 'pub_enc'), %SKIP);
    my ($plain) = $slot->try_lines(publication($slot, 'pub_plain'), %SKIP);
    my @warnings = $stderr =~ /\bWARNING: +\w{5}: (.*)/mg;
    my @twins = @{ changes($slot, 'plain', $plain) };

    is_deeply(
        [ map { s/ at $LSN:/:/r } @warnings ],
        [ map { qq{skipped a row of table "enc.$_->[0]": $_->[2]} } @LOST ],
        'skip warns once for each lost row') or diag $stderr;
    is(scalar(grep { /$LOST_TWIN/ } @twins), scalar @LOST, 'each lost row has a twin');
    is_stream(changes($slot, 'enc', $enc // []), [ grep { !/$LOST_TWIN/ } @twins ],
        'skip sends every other row');
    $slot->node->safe_psql('lossy', "SELECT tdeoutput.cancel_skip('${\ $slot->name}')");
    return map { / at ($LSN):/ } @warnings;
}

sub check_error {
    my ($slot, $lost, $lsn) = @_;
    my ($table, $sqlstate, $cause) = @{$lost};
    my $message = qq{could not decode a row of table "enc.$table" at $lsn: $cause};
    my $before = $slot->confirmed_lsn;
    my (undef, $stderr) = $slot->try_lines(publication($slot, 'pub_enc'), consume => 1);

    like($stderr, qr/ERROR: +$sqlstate: \Q$message\E\nDETAIL: .+\nHINT: .+/, "$table: $cause");
    is($slot->confirmed_lsn, $before, "$table: the slot stays where it was");

    # pg_recvlogical may confirm the transactions before the row, but the row must come again.
    for my $attempt (qw(first second)) {
        (undef, $stderr) = $slot->try_receive(publication($slot, 'pub_enc'));
        like($stderr, qr/ERROR: +\Q$message\E/, "$table: it stops the $attempt walsender");
    }
    return;
}

# Moves the slot to the start of the transaction that follows the row's: that of its twin.
sub step_over {
    my ($slot, $lsn) = @_;
    return $slot->node->safe_psql('lossy', <<"SQL");
SELECT pg_replication_slot_advance('${\ $slot->name}', min(lsn)) FROM twin_positions
WHERE lsn > '$lsn'
SQL
}

sub check_slot {
    my ($slot) = @_;

    if ($slot->plugin ne 'test_decoding') {
        my $plain = $slot->lines(publication($slot, 'pub_plain'));
        is(@{ changes($slot, 'plain', $plain) }, 8, 'pub_plain passes whole, with no warning');
    }
    my @positions = check_skip($slot);
    for my $index (0 .. $#positions) {
        check_error($slot, $LOST[$index], $positions[$index]);
        step_over($slot, $positions[$index]);
    }
    my $rest = $slot->lines(publication($slot, 'pub_enc'));
    return is(@{ changes($slot, 'enc', $rest) }, 1, 'past the lost rows, the last row arrives');
}

for my $set_up (set_ups()) {
    my ($preload, @kinds) = @{$set_up};
    my $node = start_recording($preload);

    $node->safe_psql('lossy', <<'SQL');
CREATE UNLOGGED TABLE twin_positions USING heap AS
SELECT lsn FROM pg_logical_slot_peek_binary_changes('lossy_tdeoutput', NULL, NULL,
    'proto_version', '1', 'publication_names', 'pub_plain')
SQL
    subtest $_->name . " with $preload preloaded", \&check_slot, $_
      for recorded_slots($node, 'lossy', @kinds);
    $node->stop;
}

done_testing();
