# What must hold for any row that cannot be decoded.
package Undecodable;

use strict;
use warnings;

use Exporter qw(import);
use Test::More;
use Twins qw(is_stream);

our @EXPORT_OK = qw(is_undecodable follow_hints);

# is_undecodable(twins, name, ...) checks the slots of $twins, whose database has the publication
# "others" of the tables that can be decoded. The named arguments:
#   table, sqlstate, cause   what the error says; the cause is a pattern
#   lost                     a pattern for the twins' lines that cannot be decoded
#   secret                   text of those rows, which no message may hold
#   is_permanent             true if tdeoutput.on_undecodable may drop them
sub is_undecodable {
    my ($twins, $name, %case) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;

    return subtest $name => sub {
        my $expected = $twins->expected;
        my @lost = grep { /$case{lost}/ } @{$expected};
        my $kept = _changes([ grep { !/$case{lost}/ } @{$expected} ]);

        $twins->same_stream('a publication without the table', publication_names => 'others');
        for my $slot ($twins->encrypted_slots) {
            my $stopped_at = _check_error($slot, %case);
            my @skipped_at = _check_skip($slot, $kept, %case);
            is(scalar @skipped_at, scalar @lost, 'with a warning for each row left out');
            is($stopped_at, $skipped_at[0], 'the first of which is where the error was');
        }
    };
}

# Reads the slot, and runs the call in each error that stops it. Returns what try_lines does at last.
sub follow_hints {
    my ($slot, %options) = @_;
    my %called;

    while (1) {
        my ($lines, $stderr) = $slot->try_lines(%options);
        my ($call) = $stderr =~ /^HINT: .*: (SELECT tdeoutput[.]skip_undecodable.*)$/m;
        return ($lines, $stderr) if !$call || $called{$call}++;
        $slot->node->safe_psql($slot->database, "CREATE EXTENSION IF NOT EXISTS tdeoutput; $call");
    }
    return;
}

sub _changes {
    my ($lines) = @_;
    return [ grep { /^(?:INSERT|UPDATE|DELETE) / } @{$lines} ];
}

sub _row_and_cause {
    my (%case) = @_;
    return qr{a row of table "public\.$case{table}" at (\w+/\w+): (?:$case{cause})$}m;
}

# Returns the LSN in the error.
sub _check_error {
    my ($slot, %case) = @_;
    my $row_and_cause = _row_and_cause(%case);
    my $before = $slot->confirmed_lsn;
    my ($lines, $stderr) = $slot->try_lines(consume => 1);

    like($stderr, qr/ERROR:  $case{sqlstate}: could not decode $row_and_cause/,
        $slot->name . ' on ' . $slot->node->name . ' stops');
    like($stderr, qr/^DETAIL:  \S.*^HINT:  \S/ms, 'with a detail and a remedy');
    unlike($stderr, qr/$case{secret}/, 'without the row');
    is($slot->confirmed_lsn, $before, 'and stays where it was');
    return ($stderr =~ $row_and_cause)[0] // 'no error';
}

# Returns the LSNs in the warnings.
sub _check_skip {
    my ($slot, $kept, %case) = @_;
    my $row_and_cause = _row_and_cause(%case);
    my ($lines, $stderr) = $slot->try_lines(settings => { 'tdeoutput.on_undecodable' => 'skip' });

    if (!$case{is_permanent}) {
        like($stderr, qr/\A[^\n]*ERROR:  $case{sqlstate}/, 'the setting skips nothing that may come back');
        ($lines, $stderr) = follow_hints($slot);
        $slot->node->safe_psql($slot->database, "SELECT tdeoutput.cancel_skip('${\ $slot->name}')");
    }
    is_stream(_changes($lines // []), $kept, 'skipping sends all other rows') or diag($stderr);
    unlike($stderr, qr/$case{secret}/, 'and shows none');
    return $stderr =~ /WARNING:  \w{5}: skipped $row_and_cause/g;
}

1;
