# Index scans agree with sequential ones beside random writes, vacuums, re-keyings and crashes.
# TDEOUTPUT_SEED and TDEOUTPUT_ROUNDS make another or a longer run.
use strict;
use warnings;

use Background qw(wait_until);
use Indexes qw(check_btrees);
use IPC::Run;
use Keys qw(finish_rekeying is_erased);
use Nodes qw(new_standby);
use PostgreSQL::Test::Utils;
use TdeHeap qw(encrypted_node);
use Test::More;

my $seed = $ENV{TDEOUTPUT_SEED} // 1;
my $node = encrypted_node('random', conf => <<'CONF');
wal_consistency_checking = btree
tde_heap.standby_timeout = 0
tde_heap.rekey_rate = 4MB
wal_keep_size = 1GB
CONF
my $standby = new_standby('standby', $node, conf => 'max_standby_streaming_delay = -1');
$node->safe_psql('db', slurp_file('test/indexes/tables.sql'));

sub clients {
    my ($server, $transactions, @scripts) = @_;
    return [
        qw(pgbench --no-vacuum --client=4), "--transactions=$transactions", '--random-seed=' . $seed++,
        (map { "--file=test/indexes/$_" } @scripts), $server->connstr('db')
    ];
}

my @MIX = qw(write.sql@6 compare.sql@3 maintain.sql@1);
for my $round (1 .. $ENV{TDEOUTPUT_ROUNDS} // 2) {
    $node->command_ok(clients($node, 60, @MIX), "round $round: all answers agree");

    my $start = $node->safe_psql('db', 'SELECT txid_current()');
    my $victims = IPC::Run::start(clients($node, 1e6, @MIX), '&>', \my $output);
    wait_until($node, 'db', "SELECT txid_current() > $start + 100");
    $node->stop('immediate');
    $victims->finish;
    unlike($output, qr/ERROR/, 'also up to a crash');
    $node->start;

    finish_rekeying($node, 'db');
    is(check_btrees($node, 't'), 4, 'after which the indexes are whole');
    $node->wait_for_catchup($standby);
    $standby->command_ok(clients($standby, 5, 'compare.sql'), 'and the standby agrees');
}

ok(is_erased($node, 'db'), 'the old keys are erased');
$node->restart;
is(check_btrees($node, 't'), 4, 'and no entry needed one');

done_testing();
