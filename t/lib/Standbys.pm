# Logical slots on standbys, and the retired keys that their primary keeps for them.
package Standbys;

use strict;
use warnings;

use Background qw(wait_until while_repeating);
use Exporter qw(import);
use Keys qw(is_erased);
use Slot;
use Test::More;

our @EXPORT_OK = qw($FEEDBACK slot_on keep_catalogs retire_a_key is_held_by decodes set_standby_timeout);

our $FEEDBACK = "hot_standby_feedback = on\nwal_receiver_status_interval = 1s\n";

sub slot_on {
    my ($standby, $primary) = @_;
    my $slot;

    while_repeating($primary, 'postgres', 'PERFORM pg_log_standby_snapshot()',
        sub { $slot = Slot->create($standby, 'db', 'pgoutput') });
    return $slot;
}

# Without feedback, a session that happens to prune a catalog would invalidate a standby's slot, on
# heap too. A slot of another database prevents that, and holds no key.
sub keep_catalogs {
    my ($node, $primary) = @_;

    while_repeating($primary, 'postgres', 'PERFORM pg_log_standby_snapshot()',
        sub { Slot->create($node, 'postgres', 'pgoutput') });
    return;
}

# Writes a row to table t, and retires the key that it is under.
sub retire_a_key {
    my ($primary, $value) = @_;
    return $primary->safe_psql('db', "INSERT INTO t VALUES ('$value'); TRUNCATE t");
}

# Passes if tde_heap.keys comes to give that reason, and a worker then leaves the keys alone.
sub is_held_by {
    my ($primary, $holder, $name) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my $retired = "FROM tde_heap.keys WHERE state = 'retired'";

    # Older keys that nobody needs must go first.
    wait_until($primary, 'db', "SELECT coalesce(bool_and(coalesce(needed_by, '') ~ '$holder'), true) $retired");
    my $count = $primary->safe_psql('db', "SELECT count(*) $retired");
    return ok(!is_erased($primary, 'db', 1.5) && $primary->safe_psql('db', "SELECT count(*) $retired") == $count, $name);
}

sub decodes {
    my ($slot, $primary, $value) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my $end = $primary->lsn('flush');

    wait_until($slot->node, 'db', "SELECT pg_last_wal_replay_lsn() >= '$end'");
    return is(scalar(grep { /^INSERT .*'$value'/ } @{ $slot->lines }), 1, "the slot decodes the row '$value'");
}

sub set_standby_timeout {
    my ($node, $value) = @_;

    $node->safe_psql('postgres', "ALTER SYSTEM SET tde_heap.standby_timeout = '$value'");
    return $node->reload;
}

1;
