# Native subscribers carry on across a promotion, from a slot on the standby and from a failover slot.
use strict;
use warnings;

use Background qw(wait_until while_repeating);
use Docs;
use Formats qw(encrypted_formats format_node create_database run_sql);
use Halfway qw(await_erasure);
use Keyrings qw(keyring_setting copy_keyring);
use Nodes qw(new_standby);
use PostgreSQL::Test::Utils;
use Replicas qw(same_rows);
use Test::More;

my ($major) = (run_command([qw(postgres --version)]))[0] =~ /(\d+)/;
plan skip_all => 'standbys have logical slots from 16 on' if $major < 16;
my $has_failover_slots = $major >= 17;

# The journal has no key, so a row that is sent twice shows.
my $tables = <<'SQL';
CREATE TABLE accounts (id int PRIMARY KEY, balance int, note text);
CREATE TABLE journal (stage text, id int, note text);
SQL

# Each format has a database of its name. Every pg_tde row is looked up in WAL.
my $primary = format_node(
    'primary', 'pg_tde',
    preload => ['tdeoutput'],
    conf => keyring_setting('primary') . "tdeoutput.position_cache = off\nhot_standby_feedback = on");
my $subscriber = format_node('subscriber', 'heap', conf => <<'CONF');
max_logical_replication_workers = 10
max_worker_processes = 16
wal_receiver_status_interval = 1s
CONF
my ($standby, @subscriptions);

sub start_standby {
    for my $format (encrypted_formats()) {
        create_database($primary, $format, $format);
        $primary->safe_psql($format, $tables);
    }
    $primary->safe_psql('postgres', <<'SQL');
CREATE EXTENSION tdeoutput;
SELECT pg_create_physical_replication_slot('standby', true);
SQL
    copy_keyring('primary', 'standby');
    my $conf = keyring_setting('standby') . "primary_slot_name = 'standby'\n";
    $standby = new_standby('standby', $primary, conf => $conf);
    return if !$has_failover_slots;

    my $page = Docs->new('failover', 'host=old.example' => $primary->connstr);
    $primary->append_conf('postgresql.conf', $page->block('ini', 'A failover slot', 1));
    $standby->append_conf('postgresql.conf', $page->block('ini', 'A failover slot', 2));
    $_->reload for $primary, $standby;
    return;
}

# Each subscription has a database and a slot of its name.
sub subscribe {
    my ($name, $format, $publisher, $options) = @_;

    $subscriber->safe_psql('postgres', "CREATE DATABASE $name STRATEGY file_copy");
    $subscriber->safe_psql($name, <<"SQL");
$tables
CREATE SUBSCRIPTION $name CONNECTION '${\ $publisher->connstr} dbname=$format' PUBLICATION pub
    WITH (copy_data = false, $options);
SQL
    push @subscriptions, { name => $name, format => $format, publisher => $publisher };
    return;
}

# A slot on a standby, or its copy there, waits for the primary to log its running transactions.
sub subscribe_all {
    while_repeating(
        $primary,
        'postgres',
        'PERFORM pg_log_standby_snapshot(), pg_sleep(0.05)',
        sub {
            for my $format (encrypted_formats()) {
                subscribe("${format}_$_", $format, $standby, 'enabled') for qw(live lagging);
                next if !$has_failover_slots;
                subscribe("${format}_failover", $format, $primary, 'failover');
            }
            # A reload wakes the worker that copies slots, whose naps grow.
            wait_until($standby, 'postgres', <<"SQL");
SELECT count(*) = ${\ scalar @subscriptions} AND pg_reload_conf()
    FROM pg_replication_slots WHERE NOT temporary
SQL
        });
    return;
}

sub alter {
    my ($kind, $action) = @_;

    for my $subscription (grep { $_->{name} =~ /_$kind$/ } @subscriptions) {
        my ($name, $format) = @{$subscription}{qw(name format)};
        $subscriber->safe_psql($name, "ALTER SUBSCRIPTION $name " . $action =~ s/:format/$format/r);
    }
    return;
}

sub writes {
    my ($stage) = @_;
    return <<"SQL";
INSERT INTO accounts SELECT g, 0, noise(g::text, 100) FROM generate_series(${stage}01, ${stage}20) g;
UPDATE accounts SET balance = balance + 1 WHERE id IN (${stage}01, ${stage}02);
UPDATE accounts SET id = -id WHERE id = ${stage}03;
DELETE FROM accounts WHERE id = ${stage}04;
INSERT INTO journal VALUES ($stage, 0, noise('$stage', 100));
COPY journal (id) FROM PROGRAM 'seq ${stage}01 ${stage}20';
SQL
}

sub run_on {
    my ($node, $sql) = @_;

    run_sql($node, $_, $_, $sql =~ s/:format/$_/gr) for encrypted_formats();
    return;
}

sub are_equal {
    my ($kinds, $source, $label) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my $end = $source->lsn('flush');

    for my $subscription (grep { $_->{name} =~ /_(?:$kinds)$/ } @subscriptions) {
        my ($name, $format, $publisher) = @{$subscription}{qw(name format publisher)};
        $publisher->wait_for_catchup($name, 'replay', $end);
        same_rows([ $subscriber, $name ], [ $source, $format ], $_, "$name: $_ $label")
          for qw(accounts journal);
    }
    return;
}

sub live_walsenders {
    return $standby->safe_psql('postgres',
        "SELECT active_pid FROM pg_replication_slots WHERE slot_name ~ 'live' ORDER BY slot_name");
}

# Rows that the standby never gets must not reach a subscriber either.
sub write_what_will_be_lost {
    $standby->safe_psql('postgres', <<'SQL');
ALTER SYSTEM SET primary_conninfo = '';
ALTER SYSTEM SET sync_replication_slots = off;
SELECT pg_reload_conf();
SQL
    wait_until($primary, 'postgres',
        "SELECT NOT active FROM pg_replication_slots WHERE slot_name = 'standby'");
    run_on($primary, writes(9));
    wait_until($primary, 'postgres', <<'SQL');
SELECT count(*) = 2 FROM pg_stat_activity WHERE wait_event = 'WaitForStandbyConfirmation'
SQL
    return;
}

start_standby();
subscribe_all();
run_on($primary, writes(1));
are_equal('live|lagging|failover', $primary, 'before the promotion');

# The prepared transactions have their rows in an older segment of the old timeline.
alter('lagging', 'DISABLE');
run_on($primary, writes(2) . 'VACUUM FULL accounts;' . writes(3));
run_on($primary, 'BEGIN;' . writes(4) . "PREPARE TRANSACTION ':format';");
$primary->safe_psql('tde_heap', "SELECT pg_switch_wal(), tde_heap.rekey('journal')");
wait_until($primary, 'tde_heap', 'SELECT count(*) = 0 FROM tde_heap.rekey_progress');
is($primary->safe_psql('tde_heap', "SELECT tde_heap.wait_for_erasure('1 s')"),
    'f', 'the primary keeps the keys that slots on the standby need');
run_on($primary, writes(5));
$primary->wait_for_catchup($standby);
are_equal('live|failover', $primary, 'up to the promotion');
my $walsenders = live_walsenders();

write_what_will_be_lost() if $has_failover_slots;
$primary->stop('immediate');
$standby->promote;
$standby->safe_psql('postgres', 'SELECT tdeoutput.reset_stats()');

# Slots that have yet to reach the rewrite must look for pg_tde's old key on the new timeline.
run_on($standby, writes(6) . "COMMIT PREPARED ':format'; SELECT pg_switch_wal();");
run_on($standby, writes(7) . ':rotate; VACUUM FULL journal;' . writes(8));

alter('lagging', 'ENABLE');
alter('failover', "CONNECTION '${\ $standby->connstr} dbname=:format'");
$_->{publisher} = $standby for @subscriptions;
are_equal('live|lagging|failover', $standby, 'after the promotion');
is(live_walsenders(), $walsenders, 'walsenders that were running have crossed the switch');
is( $standby->safe_psql('postgres', <<'SQL'), 't|t', 'rows were looked up in WAL, with no error');
SELECT bool_and(wal_lookups > 0) FILTER (WHERE slot_name ~ 'pg_tde'), count(last_error) = 0
    FROM tdeoutput.stats
SQL
await_erasure($standby, 'tde_heap');

done_testing();
