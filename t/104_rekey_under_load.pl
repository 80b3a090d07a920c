# Readers, writers, a standby and a subscriber beside re-keyings; then a crash and a failover.
use strict;
use warnings;

use Background qw(wait_until while_repeating);
use IPC::Run;
use Keys qw(active_key is_erased keys_on_pages finish_rekeying set_rate);
use Nodes qw(new_standby);
use PostgreSQL::Test::Utils;
use TdeHeap qw(encrypted_node contents run_clients);
use Test::More;

my $primary = encrypted_node('primary', conf => <<'CONF');
wal_consistency_checking = all
tde_heap.rekey_rate = 0
tde_heap.standby_timeout = 0
CONF
my $subscriber = encrypted_node('subscriber', conf => 'wal_receiver_status_interval = 1s');
my $READ = 'SELECT 1 / (count(*) = 300 AND bool_and(digest = md5(v)))::int FROM t';

$_->safe_psql('db', <<'SQL') for $primary, $subscriber;
CREATE TABLE t (id int PRIMARY KEY, v text, digest text, n int);
ALTER TABLE t REPLICA IDENTITY FULL;
SQL
$primary->safe_psql('db', <<'SQL');
CREATE EXTENSION pageinspect;
INSERT INTO t SELECT g, v, md5(v), 0 FROM generate_series(1, 300) g, noise(g::text, 1 + g % 3 * 60) v;
SQL
$subscriber->safe_psql('db', "CREATE SUBSCRIPTION copy CONNECTION '${\ $primary->connstr} dbname=db' PUBLICATION pub");
$subscriber->wait_for_subscription_sync($primary, 'copy', 'db');
my $standby = new_standby('standby', $primary, conf => 'max_standby_streaming_delay = -1');

my %keys_seen;
while_repeating(
    $primary, 'db',
    "PERFORM tde_heap.rekey('t'), pg_sleep(0.02)",
    sub {
        my $script = PostgreSQL::Test::Utils::tempdir() . '/read.sql';
        append_to_file($script, $READ);
        my $complaints = '';
        my $readers = IPC::Run::start([ qw(pgbench --no-vacuum --time=600 --rate=50), "--file=$script", $standby->connstr('db') ], '2>', \$complaints);
        while (keys %keys_seen < 4) {
            run_clients(
                $primary, 'db', 'no client fails', ['--transactions=40'],
                read => $READ,
                keep_value => "\\set id random(1, 300)\nUPDATE t SET n = n + 1 WHERE id = :id;",
                new_value => "\\set id random(1, 300)\nUPDATE t SET v = reverse(v), digest = md5(reverse(v)) WHERE id = :id;");
            $keys_seen{ active_key($primary, 'db', 't') } = 1;
        }
        $readers->kill_kill;
        is($complaints, '', 'nor does a reader on the standby');
    });
finish_rekeying($primary, 'db');
$primary->wait_for_catchup($_) for $standby, 'copy';
my $rows = contents($primary, 'db');
is(contents($_, 'db'), $rows, $_->name . ' is equal') for $standby, $subscriber;
ok(is_erased($primary, 'db'), 'a running subscription lets the old keys go');
$subscriber->safe_psql('db', 'DROP SUBSCRIPTION copy');

my $DONE = 'SELECT blocks_done FROM tde_heap.rekey_progress';
my $old_key = active_key($primary, 'db', 't');
set_rate($_, rekey => '40kB') for $primary, $standby;
$primary->safe_psql('db', "SELECT tde_heap.rekey('t')");
wait_until($primary, 'db', "SELECT ($DONE) > 4");
my $done = $primary->safe_psql('db', "$DONE; CHECKPOINT");
$primary->stop('immediate');
$primary->start;
cmp_ok($primary->safe_psql('db', $DONE), '>=', $done, 'a crash keeps the progress');
wait_until($standby, 'db', "SELECT ($DONE) > $done + 2");

$primary->stop('immediate');
$standby->promote;
cmp_ok($standby->safe_psql('db', $DONE), '>', $done + 2, 'and so does a failover');
set_rate($standby, rekey => 0);
finish_rekeying($standby, 'db');
ok(is_erased($standby, 'db'), 'the new primary finishes, and erases');
unlike(keys_on_pages($standby, 'db', 't'), qr/$old_key| /, 'one new key is left');
is(contents($standby, 'db'), $rows, 'which reads every row');

done_testing();
