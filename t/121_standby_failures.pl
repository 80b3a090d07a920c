# The same with physical slots, through a crash, a cascade, a delay and a promotion.
use strict;
use warnings;

use Background qw(wait_until);
use Files qw(private_folder);
use IPC::Run;
use Keys qw(is_erased drain);
use Nodes qw(new_standby major_version);
use Standbys qw($FEEDBACK slot_on keep_catalogs retire_a_key is_held_by decodes set_standby_timeout);
use TdeHeap qw(encrypted_node);
use Test::More;

my $primary = encrypted_node('primary', conf => "wal_keep_size = 200MB\n$FEEDBACK");
my $ERASED = "SELECT tde_heap.wait_for_erasure('0.2 s')";

sub add_slot {
    my ($node, $name) = @_;
    return $node->safe_psql('db', "SELECT pg_create_physical_replication_slot('$name', true)");
}

$primary->safe_psql('db', 'CREATE TABLE t (v text)');
add_slot($primary, 'archive');
my $copier = IPC::Run::start([ qw(pg_receivewal --no-loop --no-sync --slot=archive), '--dbname=' . $primary->connstr, '--directory=' . private_folder() ]);
retire_a_key($primary, 'archived');
ok(is_erased($primary, 'db'), 'a client that only copies WAL holds no key');
$copier->kill_kill;
wait_until($primary, 'db', 'SELECT NOT active FROM pg_replication_slots');
$primary->safe_psql('db', "SELECT pg_drop_replication_slot('archive')");

add_slot($primary, 'middle');
my $middle = new_standby('middle', $primary, conf => 'primary_slot_name = middle');
if (major_version($primary) < 16) {
    $middle->promote;
    retire_a_key($middle, 'promoted');
    ok(is_erased($middle, 'db'), 'where standbys cannot decode, a promotion delays nothing');
    done_testing();
    exit;
}

keep_catalogs($primary, $primary);

subtest 'a cascade' => sub {
    my $leaf = new_standby('leaf', $middle, conf => "primary_slot_name = ''");
    my $slot = slot_on($leaf, $primary);
    retire_a_key($primary, 'cascaded');
    is_held_by($primary, '^slot middle$', 'a slot at its end holds the key');
    $leaf->stop;

    retire_a_key($primary, 'leaf away');
    $primary->wait_for_catchup($middle);
    ok(!is_erased($primary, 'db', 4), 'also while that standby is away');
    $leaf->start;
    decodes($slot, $primary, $_) for 'cascaded', 'leaf away';
    set_standby_timeout($middle, 0);
    ok(drain($slot, 'db', $ERASED, $primary), 'until it has passed');
    $leaf->stop;
    retire_a_key($primary, 'leaf gone');
    ok(is_erased($primary, 'db'), 'and the middle lets go');
    set_standby_timeout($middle, '1d');
};

subtest 'a cascade whose middle crashes' => sub {
    add_slot($middle, 'twig');
    my $twig = new_standby('twig', $middle, conf => 'primary_slot_name = twig');
    my $slot = slot_on($twig, $primary);
    retire_a_key($primary, 'twig away');
    is_held_by($primary, '^slot middle$', 'a slot at its end holds the key');
    $twig->stop;
    $middle->stop('immediate');
    $middle->start;
    set_standby_timeout($primary, 0);
    is_held_by($primary, '^slot middle$', 'and the middle goes on saying so');
    ok(!is_erased($primary, 'db', 3), 'so the key stays');
    $twig->start;
    decodes($slot, $primary, 'twig away');
    $twig->stop;
    wait_until($middle, 'db', 'SELECT NOT active FROM pg_replication_slots');
    $middle->safe_psql('db', "SELECT pg_drop_replication_slot('twig')");
    ok(is_erased($primary, 'db'), 'until that standby has lost its physical slot');
    set_standby_timeout($primary, '1d');
};

add_slot($primary, 'sibling');
my $sibling = new_standby('sibling', $primary, conf => 'primary_slot_name = sibling');
my $slot = slot_on($sibling, $primary);

subtest 'a delayed standby, and a crash' => sub {
    $sibling->safe_psql('db', 'SELECT pg_wal_replay_pause()');
    retire_a_key($primary, 'delayed');
    is_held_by($primary, '^slot sibling$', 'what it has not replayed holds the key');
    $sibling->stop;
    $primary->stop('immediate');
    $primary->start;
    is($primary->safe_psql('db', "SELECT catalog_xmin FROM pg_replication_slots WHERE slot_name = 'sibling'"),
        '', 'control: the server has forgotten its horizon');
    is_held_by($primary, 'slot sibling \(not connected\)', 'but the key stays');
    $sibling->start;
    decodes($slot, $primary, 'delayed');
};

subtest 'a promotion' => sub {
    keep_catalogs($middle, $primary);
    $slot = slot_on($sibling, $primary);
    retire_a_key($primary, 'before');
    $primary->wait_for_catchup($_) for $middle, $sibling;
    $primary->stop;
    $middle->promote;
    retire_a_key($middle, 'after');
    is_held_by($middle, 'standby sibling.* \(may follow after the promotion\)', 'the new primary waits');
    $middle->stop('immediate');
    $middle->start;
    is_held_by($middle, 'standby sibling', 'across a crash too');

    add_slot($middle, 'sibling');
    $sibling->enable_streaming($middle);
    $sibling->reload;
    decodes($slot, $middle, $_) for 'before', 'after';
    is_held_by($middle, '^slot sibling$', 'until the sibling has come, whose slot takes over');
    set_standby_timeout($middle, 0);
    ok(!is_erased($middle, 'db', 2), 'the timeout ends no wait for a known horizon');
    ok(drain($slot, 'db', $ERASED, $middle), 'which only the consumer does');
};

done_testing();
