# Our workers invalidate no slot by reading catalogs, and a server without siblings waits for none.
use strict;
use warnings;

use Background qw(wait_until);
use Keys qw(is_erased);
use Nodes qw(new_standby major_version);
use Standbys qw($FEEDBACK slot_on retire_a_key decodes);
use TdeHeap qw(encrypted_node);
use Test::More;

my $primary = encrypted_node('primary', conf => "log_min_messages = debug1\n$FEEDBACK");

# The later tables fill t's page of pg_class, so that whoever reads it prunes it.
$primary->safe_psql('db', 'CREATE TABLE t (v text);' . join '', map { "CREATE TABLE filler_$_ () USING heap;" } 1 .. 100);
$primary->safe_psql('db', "SELECT pg_create_physical_replication_slot('standby', true)");
my $standby = new_standby('standby', $primary, conf => 'primary_slot_name = standby');

if (major_version($primary) >= 16) {
    my $slot = slot_on($standby, $primary);
    wait_until($primary, 'postgres', 'SELECT catalog_xmin IS NOT NULL FROM pg_replication_slots');
    retire_a_key($primary, 'spared');
    $standby->stop;
    $primary->stop('immediate');

    # A visit to each of the four databases, and a second to ours.
    my $offset = -s $primary->logfile;
    $primary->start;
    $primary->wait_for_log(qr/(?:unregistering background worker "tde_heap worker".*){5}/s, $offset);
    $standby->start;
    decodes($slot, $primary, 'spared');

    $standby->stop;
    $primary->stop('immediate');
    $primary->append_conf('postgresql.conf', 'tde_heap.standby_timeout = 0');
    $primary->start;
    $primary->safe_psql('db', 'SELECT count(*) FROM pg_class');
    $primary->safe_psql('db', 'SELECT pg_switch_wal()');
    $standby->start;
    ok($standby->poll_query_until('db', 'SELECT conflicting FROM pg_replication_slots'),
        "control: a session's reading does invalidate it");
    $standby->safe_psql('db', "SELECT pg_drop_replication_slot('${\ $slot->name}')");
}

$primary->stop;
$standby->promote;
retire_a_key($standby, 'promoted');
ok(is_erased($standby, 'db'), 'the only standby erases as soon as it is promoted');

done_testing();
