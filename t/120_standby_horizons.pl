# A slot on a standby loses no row to erasure, whatever the primary knows of it at the moment.
use strict;
use warnings;

use Background qw(wait_until);
use Keys qw(is_erased drain);
use Nodes qw(new_standby major_version);
use Standbys qw($FEEDBACK slot_on keep_catalogs retire_a_key is_held_by decodes set_standby_timeout);
use TdeHeap qw(encrypted_node);
use Test::More;

my $primary = encrypted_node('primary', conf => 'wal_keep_size = 200MB');
my $ERASED = "SELECT tde_heap.wait_for_erasure('0.2 s')";

sub crash { $primary->stop('immediate'); return $primary->start }

$primary->safe_psql('db', 'CREATE TABLE t (v text)');
$primary->backup('only_a_backup');
retire_a_key($primary, 'alone');
crash();
ok(is_erased($primary, 'db'), 'a server that never had a standby waits for none, after a crash too');

my $standby = new_standby('standby', $primary, conf => $FEEDBACK);
if (major_version($primary) < 16) {
    $primary->wait_for_catchup($standby);
    $standby->stop;
    retire_a_key($primary, 'away');
    ok(is_erased($primary, 'db'), 'nor does one whose standbys cannot decode');
    done_testing();
    exit;
}
keep_catalogs($primary, $primary);
my $slot = slot_on($standby, $primary);

subtest 'without a physical slot' => sub {
    retire_a_key($primary, 'connected');
    is_held_by($primary, '^standby standby at \S+$', "the walsender's horizon holds the key");
    decodes($slot, $primary, 'connected');
    ok(drain($slot, 'db', $ERASED, $primary), 'until the slot has passed');

    $standby->stop;
    retire_a_key($primary, 'away');
    is_held_by($primary, '^standby standby at \S+ \(not connected\)$', 'a standby that has left holds it');
    crash();
    is_held_by($primary, '\(not connected\)', 'across a crash too');
    $standby->start;
    decodes($slot, $primary, 'away');
    is_held_by($primary, '\(just reconnected\)', 'and while its own standbys may be on their way');
    ok(drain($slot, 'db', $ERASED, $primary), 'then erasure goes on by itself');
};

subtest 'without feedback' => sub {
    $standby->append_conf('postgresql.conf', 'hot_standby_feedback = off');
    $standby->reload;
    wait_until($primary, 'db', 'SELECT backend_xmin IS NULL FROM pg_stat_replication');
    retire_a_key($primary, 'silent');
    is_held_by($primary, '\(no hot_standby_feedback\)', 'the horizon is unknown');
    decodes($slot, $primary, 'silent');
    set_standby_timeout($primary, '1s');
    ok(is_erased($primary, 'db'), 'so the key waits for the timeout');
    $standby->stop;
    retire_a_key($primary, 'gone');
    ok(is_erased($primary, 'db'), 'which also ends the wait for a standby that never returns');
    set_standby_timeout($primary, '1d');
    crash();
    retire_a_key($primary, 'forgotten');
    ok(is_erased($primary, 'db'), 'for good');
};

subtest 'with a physical slot that is invalidated' => sub {
    $primary->safe_psql('db', "SELECT pg_create_physical_replication_slot('lagging', true)");
    my $lagging = new_standby('lagging', $primary, conf => "primary_slot_name = lagging\n$FEEDBACK");
    slot_on($lagging, $primary);
    retire_a_key($primary, 'in the archive');
    is_held_by($primary, '^slot lagging$', 'its horizon holds the key');
    $lagging->stop;
    $primary->append_conf('postgresql.conf', "wal_keep_size = 0\nmax_slot_wal_keep_size = 0");
    $primary->reload;
    $primary->safe_psql('db', 'INSERT INTO t VALUES (NULL); SELECT pg_switch_wal(); CHECKPOINT') for 1 .. 2;
    is($primary->safe_psql('db', "SELECT wal_status FROM pg_replication_slots WHERE slot_name = 'lagging'"),
        'lost', 'control: the server has given it up');
    is_held_by($primary, '^slot lagging \(not connected\)$', 'but its standby may catch up from the archive');
    $primary->safe_psql('db', "SELECT pg_drop_replication_slot('lagging')");
    ok(is_erased($primary, 'db'), 'until it is dropped');
};

done_testing();
