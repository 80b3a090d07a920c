# docs/patroni.md with real Patronis: a backlog across a switchover, and the guards of a rotation.
# Each encrypted table has a heap twin, and the subscriber notes every change that it gets of either.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/../lib";

use Files qw(private_folder write_file);
use Keys qw(finish_rekeying is_erased);
use Nodes qw(new_node);
use Patroni qw(eventually says_yes await_query);
use PostgreSQL::Test::Utils;
use Test::More;

my $cluster = Patroni->new(qw(pg1 pg2 pg3));
my $page = $cluster->page;
my ($pg1, $pg2, $pg3) = map { $cluster->node($_) } qw(pg1 pg2 pg3);
my $subscriber = new_node('subscriber');
my @tables = qw(kept rekeyed rewritten truncated dropped);
my $rotate = $page->block('sh', 'Rotating the principal key');
my $destroy = $page->block('sh', 'Destroying the old key');

sub commands_for {
    my ($node, $heading) = @_;
    return $page->block('sh', $heading) =~ s/\bpg2\b/${\ $node->name}/gr;
}

sub stops_like {
    my ($commands, $reason, $name) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my ($is_done, $output) = $cluster->try_shell($commands);

    return like($is_done ? 'it went ahead' : $output, $reason, $name);
}

sub await_leader {
    my ($node) = @_;

    await_query($node, 'postgres', 'SELECT NOT pg_is_in_recovery()');
    eventually('Patroni lists the leader',
        sub { $cluster->shell('patronictl list --format tsv') =~ /\t${\ $node->name}\t\S+\tLeader\trunning/ });
    return;
}

# With its copy of the slot it has had its last restart.
sub await_replica {
    my ($node, $leader) = @_;

    await_query($leader, 'postgres', <<"SQL");
SELECT active AND catalog_xmin IS NOT NULL FROM pg_replication_slots WHERE slot_name = '${\ $node->name}'
SQL
    await_query($node, 'postgres', <<'SQL');
SELECT status = 'streaming' FROM pg_stat_wal_receiver, pg_replication_slots s WHERE s.slot_name = 'clinic'
SQL
    $leader->wait_for_catchup($node->name, 'replay', $leader->lsn('flush'));
    return;
}

sub on_twins {
    my ($node, $sql) = @_;
    return $node->safe_psql('clinic', join '', map { "SET search_path = $_; $sql;\n" } qw(secret plain));
}

# 20 inserts, 10 + 7 updates and 4 deletes in each table. Every body is stored out of line.
sub write_rows {
    my ($node, $first, @names) = @_;

    on_twins($node, join '', map { <<"SQL" } @names);
INSERT INTO $_ SELECT g, 0, (SELECT string_agg(md5(g || '$_' || i), '') FROM generate_series(1, 150) i)
    FROM generate_series($first, $first + 19) g;
UPDATE $_ SET visits = visits + 1 WHERE id BETWEEN $first AND $first + 9;
UPDATE $_ SET body = reverse(body) WHERE id BETWEEN $first + 5 AND $first + 11;
DELETE FROM $_ WHERE id BETWEEN $first + 10 AND $first + 13;
SQL
    return 41 * @names;
}

sub contents {
    my ($node, $schema) = @_;
    return $node->safe_psql('clinic', join '',
        map { "SELECT count(*), md5(string_agg(r::text, '' ORDER BY id)) FROM $schema.$_ r;" } @tables);
}

sub reads_all {
    my ($node, $name) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return is(contents($node, 'secret'), contents($node, 'plain'), $name);
}

# Row by row, since a statement visits the rows of the twins in different orders.
sub changes_of {
    my ($twin) = @_;
    return [ split /\n/, $subscriber->safe_psql('clinic',
        "SELECT relation, id, operation, hash FROM received WHERE twin = '$twin' ORDER BY relation, id, n") ];
}

# The heap twin is always written last.
sub has_received {
    my ($count, $name) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;

    await_query($subscriber, 'clinic', "SELECT count(*) >= $count FROM received WHERE twin = 'plain'");
    my $changes = changes_of('secret');
    is_deeply($changes, changes_of('plain'), $name);
    return is(scalar @{$changes}, $count, 'none is lost or repeated');
}

sub principal_key {
    my ($node) = @_;
    return $node->safe_psql('clinic', 'SELECT DISTINCT principal_key FROM tde_heap.keys');
}

sub keyring {
    my ($node) = @_;
    return slurp_file($cluster->folder($node) . '/keyring');
}

sub names_in_keyring {
    my ($node) = @_;
    return join ' ', keyring($node) =~ /^\w{64} (.+)$/mg;
}

sub holders_of_retired_keys {
    my ($node) = @_;
    return $node->safe_psql('clinic', "SELECT DISTINCT needed_by FROM tde_heap.keys WHERE state = 'retired'");
}

# Without a value, the setting is Patroni's again.
sub override_setting {
    my ($node, $name, $value) = @_;
    my $before = $node->safe_psql('postgres', "SHOW $name");

    $node->safe_psql('postgres',
        'ALTER SYSTEM ' . (defined $value ? "SET $name = '$value'" : "RESET $name") . '; SELECT pg_reload_conf()');
    await_query($node, 'postgres', "SELECT current_setting('$name') <> '$before'");
    return;
}

# Patroni copies the slot's file. If that is behind the slot, it restarts a node that lacks the WAL
# between them over and over, so this has the position saved.
sub stall_consumer {
    my ($leader) = @_;
    my $slot = "FROM pg_replication_slots WHERE slot_name = 'clinic'";

    $subscriber->safe_psql('clinic', 'ALTER SUBSCRIPTION clinic DISABLE');
    await_query($leader, 'postgres', "SELECT NOT active $slot");
    $leader->safe_psql('clinic',
        "SELECT pg_replication_slot_advance('clinic', confirmed_flush_lsn) $slot; CHECKPOINT");
    return;
}

# Patroni would resume it.
sub pause_replay {
    my ($node) = @_;

    $cluster->signal($node, 'STOP');
    $node->safe_psql('postgres', 'SELECT pg_wal_replay_pause()');
    await_query($node, 'postgres', "SELECT pg_get_wal_replay_pause_state() = 'paused'");
    return;
}

sub resume_replay {
    my ($node) = @_;

    $node->safe_psql('postgres', 'SELECT pg_wal_replay_resume()');
    $cluster->signal($node, 'CONT');
    return;
}

# Logs the running transactions, by which a slot moves its horizons, until the query is true.
sub checkpoint_until {
    my ($node, $query) = @_;
    eventually($query, sub { $node->safe_psql('clinic', "CHECKPOINT; $query") eq 't' });
    return;
}

my $written = 0;

subtest 'setting up' => sub {
    $cluster->start($pg1);
    await_leader($pg1);
    $page->sql($pg1, 'postgres', 'The first node');
    $cluster->shell(commands_for($pg2, 'Adding a node'));
    $cluster->start($pg2);
    await_query($pg2, 'postgres', "SELECT status = 'streaming' FROM pg_stat_wal_receiver");
    $cluster->shell($page->block('sh', 'A permanent slot'));
    await_query($pg1, 'postgres',
        "SELECT confirmed_flush_lsn IS NOT NULL FROM pg_replication_slots WHERE slot_name = 'clinic'");

    $subscriber->safe_psql('postgres', 'CREATE DATABASE clinic');
    my $create = join '', map { "CREATE TABLE $_ (id int PRIMARY KEY, visits int, body text);" } @tables;
    $_->safe_psql('clinic', 'CREATE SCHEMA secret; CREATE SCHEMA plain') for $pg1, $subscriber;
    $pg1->safe_psql('clinic', "SET search_path = secret; SET default_table_access_method = tde_heap; $create");
    $pg1->safe_psql('clinic', "SET search_path = plain; $create");
    $subscriber->safe_psql('clinic', "SET search_path = $_; $create") for qw(secret plain);
    $subscriber->safe_psql('clinic', <<'SQL');
CREATE TABLE received (n serial, twin text, relation text, id int, operation text, hash text);
CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO public.received
        VALUES (DEFAULT, TG_TABLE_SCHEMA, TG_TABLE_NAME, coalesce(NEW.id, OLD.id), TG_OP, md5(concat(OLD, NEW)));
    RETURN NULL;
END $$;
SELECT format('CREATE TRIGGER note AFTER INSERT OR UPDATE OR DELETE ON %1$I.%2$I
                   FOR EACH ROW EXECUTE FUNCTION note();
               ALTER TABLE %1$I.%2$I ENABLE ALWAYS TRIGGER note', schemaname, tablename)
    FROM pg_tables WHERE schemaname IN ('secret', 'plain') \gexec
SQL
    $page->sql($subscriber, 'clinic', 'A subscriber');
    await_query($subscriber, 'clinic', "SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel");
    $written += write_rows($pg1, 100, @tables);
    has_received($written, 'the subscriber follows the permanent slot');
    is($pg1->safe_psql('clinic', 'SELECT count(*) FROM tde_heap.keys'), scalar @tables, 'of encrypted tables');
    my $toast = "SELECT pg_relation_size(reltoastrelid) FROM pg_class WHERE oid = 'secret.kept'::regclass";
    cmp_ok($pg1->safe_psql('clinic', $toast), '>', 0, 'with TOAST values');
    await_replica($pg2, $pg1);
    reads_all($pg2, 'an added node reads them');
};

subtest 'a backlog whose keys are retired' => sub {
    stall_consumer($pg1);
    $written += write_rows($pg1, 200, @tables);
    on_twins($pg1, 'DROP TABLE dropped; TRUNCATE truncated; VACUUM FULL rewritten');
    $pg1->safe_psql('clinic', "SELECT tde_heap.rekey('secret.rekeyed')");
    finish_rekeying($pg1, 'clinic');
    @tables = grep { $_ ne 'dropped' } @tables;
    $written += write_rows($pg1, 300, @tables);
    await_query($pg1, 'clinic', "SELECT count(*) = 4 FROM tde_heap.keys WHERE state = 'retired'");
    like(holders_of_retired_keys($pg1), qr/\bslot clinic\b/, 'the slot holds them');
};

subtest 'a rotation waits for every node' => sub {
    override_setting($pg2, 'tde_heap.keyring_file', '../etc/stale');
    write_file($cluster->folder($pg2) . '/stale', keyring($pg2));
    stops_like($rotate, qr/stopped: pg2 lacks a key/, 'it stops for one that does not get the new key');
    reads_all($pg2, 'which goes on reading');
    override_setting($pg2, 'tde_heap.keyring_file');

    pause_replay($pg2);
    stops_like("PATIENCE=0 $rotate", qr/stopped: pg2 lags/, 'for one that lags');
    resume_replay($pg2);

    write_file($cluster->list_of_nodes, "pg1\n");
    stops_like($rotate, qr/stopped: pg2 is not in/, 'for one that is not on the list');
    write_file($cluster->list_of_nodes, "pg1\npg2\n");

    $cluster->stop($pg2);
    stops_like($rotate, qr/stopped: a query failed on pg2/, 'and for one that is down');
    is(principal_key($pg1), 'main', 'none of these has rotated the database');
    $cluster->start($pg2);
    await_replica($pg2, $pg1);

    pause_replay($pg2);
    $pg1->safe_psql('clinic', "SELECT tde_heap.set_principal_key('2027')");
    stops_like("PATIENCE=0 $destroy", qr/stopped: pg2 lags/, 'a key is not destroyed before all have left it');
    is(names_in_keyring($pg1), 'main 2027', 'and stays in the keyring');
    $pg1->safe_psql('clinic', "SELECT tde_heap.set_principal_key('main')");
    resume_replay($pg2);

    $cluster->shell("$rotate\n$destroy");
    is(principal_key($pg2), '2027', 'with all nodes there, it goes ahead');
    is(names_in_keyring($_), '2027', $_->name . ' has the new key alone') for $pg1, $pg2;
    $pg2->safe_psql('clinic', 'SELECT tde_heap.forget_keys()');
    reads_all($pg2, 'and the replica reads with it');
};

subtest 'a node that is added behind the backlog' => sub {
    $cluster->shell(commands_for($pg3, 'Adding a node'));
    $cluster->start($pg3);
    await_replica($pg3, $pg1);
    reads_all($pg3, 'reads with the new key');
    eventually('Patroni trusts the copy', sub { $pg3->log_contains('slot clinic is safe to be used') });
    stops_like(commands_for($pg3, 'Switchover'), qr/stopped: pg3 lacks the WAL of slot clinic/, 'is no candidate');
    like(($pg3->psql('clinic', "SELECT pg_replication_slot_advance('clinic', pg_last_wal_replay_lsn())"))[2],
        qr/WAL segment \S+ has already been removed/, 'since its copy cannot be read');
};

subtest 'a switchover' => sub {
    my $switchover = $page->block('sh', 'Switchover');

    override_setting($pg2, 'tde_heap.keyring_file', '../etc/stale');
    stops_like($switchover, qr/stopped: pg2 lacks a key/, 'stops if the candidate lacks the key');
    override_setting($pg2, 'tde_heap.keyring_file');
    $pg1->safe_psql('clinic', "SELECT pg_create_logical_replication_slot('undeclared', 'pgoutput')");
    stops_like($switchover, qr/stopped: pg2 has no copy of slot undeclared/, 'or a slot');
    $pg1->safe_psql('clinic', "SELECT pg_drop_replication_slot('undeclared')");

    $cluster->shell($switchover);
    await_leader($pg2);
    $written += write_rows($pg2, 400, @tables);
    await_replica($_, $pg2) for $pg1, $pg3;
    reads_all($pg1, 'the old leader rejoins and reads');
    like(holders_of_retired_keys($pg2), qr/\bslot clinic\b/, 'the new one holds the retired keys');

    # The copy on pg1 stays where it is.
    $cluster->signal($pg1, 'STOP');
    $subscriber->safe_psql('clinic', 'ALTER SUBSCRIPTION clinic ENABLE');
    has_received($written, 'the subscriber gets the backlog');
    is(contents($subscriber, 'secret'), contents($pg2, 'plain'), 'and has the rows of the leader');
};

subtest 'erasure waits for the copies of a slot' => sub {
    checkpoint_until($pg2,
        "SELECT count(*) = 0 FROM tde_heap.keys WHERE needed_by ~ 'slot (clinic|pg3)'");
    ok(!is_erased($pg2, 'clinic', 1), 'the keys stay after the consumer has passed');
    like(holders_of_retired_keys($pg2), qr/^slot pg1\b/, 'for the node whose copy has not');
    $cluster->signal($pg1, 'CONT');
    checkpoint_until($pg2, "SELECT count(*) = 0 FROM tde_heap.keys WHERE state = 'retired'");
    ok(is_erased($pg2, 'clinic'), 'they go once Patroni has moved that');

    # Then pg3 has a copy that it can read, and is restarted no more.
    my $has_passed = sprintf "SELECT restart_lsn > '%s' FROM pg_replication_slots WHERE slot_name = 'clinic'",
      $pg2->lsn('flush');
    eventually(
        'the copy on pg3 is past its base backup',
        sub {
            $pg2->safe_psql('clinic', 'SELECT pg_current_xact_id(); CHECKPOINT');
            says_yes($pg3, 'postgres', $has_passed);
        });
};

subtest 'a failover in the middle of a rotation' => sub {
    my $rotate_again = $rotate =~ s/2027/2028/r;

    stall_consumer($pg2);
    $written += write_rows($pg2, 500, @tables);

    # The replicas never see this end, and hold its locks until a promotion.
    my $session = $pg2->background_psql('clinic');
    $session->query_safe('BEGIN; TRUNCATE secret.kept');
    $pg2->safe_psql('postgres', 'CHECKPOINT');
    await_replica($_, $pg2) for $pg1, $pg3;
    $cluster->stop($_) for $pg3, $pg1;    # in this order, pg1 has the most WAL

    # The leader has made the key, and ends before it copies the keyring.
    $pg2->safe_psql('key_probe', "SELECT tde_heap.set_principal_key('2028')");
    $session->quit;
    $cluster->stop($pg2);
    my $abandoned = keyring($pg2);

    my $offset = -s $pg3->logfile;
    write_file($cluster->folder($pg3) . '/keyring', '');
    $cluster->start($pg3);
    $pg3->wait_for_log(qr/Promotion cancelled because the pre-promote script failed/, $offset);
    ok($pg3->log_contains(qr/^clinic: .*2027/m, $offset), 'a node without the key names it');
    is($pg3->safe_psql('postgres', 'SELECT pg_is_in_recovery()'), 't', 'and is not promoted');
    isnt($pg3->safe_psql('postgres', "SELECT count(*) FROM pg_locks WHERE mode = 'AccessExclusiveLock'"),
        0, 'the check has not waited for the locks of the lost leader');

    $cluster->start($pg1);
    await_leader($pg1);
    $offset = -s $pg2->logfile;
    $cluster->start($pg2);
    await_replica($_, $pg1) for $pg2, $pg3;
    ok($pg2->log_contains(qr/pg_rewind exit code=0/, $offset), 'the old leader is rewound');

    $cluster->shell($rotate_again);
    is(principal_key($pg1), '2028', 'the rotation can be run again');
    isnt(keyring($pg2), $abandoned, 'and replaces the key of the abandoned timeline');
    $written += write_rows($pg1, 600, @tables);
    await_replica($_, $pg1) for $pg2, $pg3;
    reads_all($_, $_->name . ' reads') for $pg1, $pg2, $pg3;
    $subscriber->safe_psql('clinic', 'ALTER SUBSCRIPTION clinic ENABLE');
    has_received($written, 'the backlog has survived this too');
};

# A folder stands for the service, and a link to it for a node's credential.
subtest 'a shared key service' => sub {
    my $service = private_folder();
    my $cipher = 'openssl enc -aes-256-cbc -pbkdf2 -pass file:../etc/service/$TDE_HEAP_KEY_NAME';
    my $rotate_there = 'KEYRING= ' . $rotate =~ s/2027/2029/r;
    my $admit = sub { symlink $service, $cluster->folder($_[0]) . '/service' or BAIL_OUT("could not link: $!") };

    write_file("$service/2029", "the key of the service\n");
    $admit->($_) for $pg1, $pg2;
    $cluster->shell("patronictl edit-config --force --pg tde_heap.key_provider=command "
          . "--pg 'tde_heap.wrap_command=$cipher' --pg 'tde_heap.unwrap_command=$cipher -d'");
    await_query($_, 'postgres', "SELECT current_setting('tde_heap.key_provider') = 'command'") for $pg1, $pg2, $pg3;
    stops_like($rotate_there, qr/stopped: pg3 lacks a key/, 'a rotation stops for a node without a credential');
    is(principal_key($pg1), '2028', 'and leaves the database as it is');

    $admit->($pg3);
    $cluster->shell($rotate_there);
    await_query($pg3, 'clinic', "SELECT bool_and(key_provider = 'command') FROM tde_heap.keys");
    $pg3->safe_psql('clinic', 'SELECT tde_heap.forget_keys()');
    reads_all($pg3, 'with one, the node reads through the service');
};

done_testing();
