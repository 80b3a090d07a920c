# A standby with a keyring file of its own, which falls behind the primary's.
use strict;
use warnings;

use Background qw(while_repeating);
use Docs;
use Keyrings qw(own_keyring keyring_setting copy_keyring);
use Nodes qw(new_standby major_version);
use PostgreSQL::Test::Utils;
use Slot;
use TdeHeap qw(encrypted_node fails_like create_samples change_samples contents);
use Test::More;

my $primary = encrypted_node('primary', conf => keyring_setting('primary'));
create_samples($primary, 'db');
my $standby =
  new_standby('standby', $primary, conf => keyring_setting('standby') . 'hot_standby_feedback = on');
my $started = $standby->safe_psql('db', 'SELECT pg_postmaster_start_time()');

sub on_primary {
    my ($sql) = @_;

    $primary->safe_psql('db', $sql);
    $primary->wait_for_catchup($standby);
    return;
}

sub missing_keys { return Docs->new('failover')->sql($standby, 'db', 'Standbys') }

sub lacks {
    my ($key) = @_;
    return qr/42704: .*Principal key "$key" is not in keyring "\Q${\ own_keyring('standby')}\E"/s;
}

sub without_a_keyring {
    change_samples($primary, 'db');
    $primary->wait_for_catchup($standby);
    fails_like(
        $standby, 'db', 'TABLE documents',
        qr/58030: .*\Q${\ own_keyring('standby')}\E.*Principal key "main"/s,
        'a standby without a keyring replays, and a query names the file and the key');
    like(missing_keys(), qr/main/, 'check() names the key');
    ok(!-e own_keyring('standby'), 'it makes no keyring of its own accord');
    copy_keyring('primary', 'standby');
    is(contents($standby, 'db'), contents($primary, 'db'), 'a copy of the keyring is all it needs');
    is(missing_keys(), '', 'as check() confirms');

    my $session = $primary->background_psql('db');
    $session->query_safe('BEGIN; TRUNCATE documents; SELECT tde_heap.scrub_statistics(), pg_switch_wal()');
    $primary->wait_for_catchup($standby, 'replay', $primary->lsn('flush'));
    local $ENV{PGOPTIONS} = '-c lock_timeout=1s';
    fails_like($standby, 'db', 'TABLE pg_statistic', qr/55P03/, "control: the primary's locks hold up queries");
    is(missing_keys(), '', 'but not that check');
    $session->quit;
    return;
}

sub orderly_rotation {
    on_primary("SELECT tde_heap.create_principal_key('second')");
    is(missing_keys(), '', 'a key that is only made is not needed yet');
    copy_keyring('primary', 'standby', 'main', 'second');
    on_primary("SELECT tde_heap.set_principal_key('second')");
    copy_keyring('primary', 'standby', 'second');
    is(contents($standby, 'db'), contents($primary, 'db'), 'after a rotation, only the new key is');
    return;
}

sub slot_on_standby {
    my $slot;

    while_repeating(
        $primary, 'postgres',
        'PERFORM pg_log_standby_snapshot()',
        sub { $slot = Slot->create($standby, 'db', 'pgoutput') });
    return $slot;
}

sub promotion_without_the_key {
    my $slot = major_version($standby) >= 16 ? slot_on_standby() : undef;

    on_primary(<<'SQL');
SELECT tde_heap.set_principal_key('forgotten');
INSERT INTO documents VALUES (0, 'after the rotation');
SQL
    like(missing_keys(), qr/"forgotten"/, 'check() on the standby finds a key that was not copied');
    fails_like($standby, 'db', $slot->query(consume => 1), lacks('forgotten'), 'so does its slot')
      if $slot;
    my $expected = contents($primary, 'db');
    $primary->stop('immediate');
    $standby->promote;

    my $keyring = slurp_file(own_keyring('standby'));
    fails_like($standby, 'db', $_, lacks('forgotten'))
      for 'TABLE documents', 'INSERT INTO documents VALUES (-1)', 'CREATE TABLE t ()',
      'VACUUM FULL documents', "SELECT tde_heap.set_principal_key('second')",
      "SELECT tde_heap.set_principal_key('forgotten')";
    is(slurp_file(own_keyring('standby')), $keyring, 'the promoted server makes up no such key');

    my $session = $standby->background_psql('db', on_error_stop => 0);
    my (undef, $failed) = $session->query('SELECT max(body) FROM documents');
    ok($failed, 'a session fails');
    $session->{stderr} = '';
    copy_keyring('primary', 'standby');
    is( $session->query_safe('SELECT body FROM documents WHERE id = 0'),
        'after the rotation',
        'and the same session reads once the key is there');
    $session->quit;
    is(contents($standby, 'db'), $expected, 'nothing was lost');
    like("@{ $slot->lines }", qr/'after the rotation'/, 'in the slot either') if $slot;
    change_samples($standby, 'db');
    return;
}

without_a_keyring();
orderly_rotation();
promotion_without_the_key();
is($standby->safe_psql('db', 'SELECT pg_postmaster_start_time()'), $started, 'with no restart');

done_testing();
