# Stock pg_rewind, as docs/failover.md runs it. Two servers diverge, and one is rewound, twice.
use strict;
use warnings;

use Docs;
use Files qw(private_folder);
use Halfway qw(create_slow_table start_slow_rekeying finish_key_work);
use Keyrings qw(keyring_setting copy_keyring);
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Slot;
use TdeHeap qw(encrypted_node fails_like create_samples change_samples contents);
use Test::More;

# The settings that tell two servers on one machine apart. pg_rewind overwrites them.
sub configure {
    my ($node) = @_;

    $node->append_conf('postgresql.conf', 'port = ' . $node->port);
    $node->append_conf('postgresql.conf', keyring_setting($node->name));
    return;
}

sub new_pair {
    my ($here, $there) = (private_folder(), private_folder());
    my $primary = encrypted_node('east', conf => keyring_setting('east') . <<'CONF');
allow_in_place_tablespaces = on
wal_keep_size = 1GB
tde_heap.standby_timeout = 0
tde_heap.rekey_rate = 16kB
CONF
    my $standby = PostgreSQL::Test::Cluster->new('west');

    create_samples($primary, 'db');
    create_slow_table($primary);
    $primary->safe_psql('db', <<"SQL");
CREATE EXTENSION amcheck;
CREATE TABLESPACE elsewhere LOCATION '$here';
CREATE UNLOGGED TABLE unlogged AS SELECT noise('unlogged', 100) AS large;
SQL
    $primary->run_log(
        [
            qw(pg_basebackup --checkpoint=fast --no-sync), '--pgdata=' . $standby->data_dir,
            "--tablespace-mapping=$here=$there"
        ]);
    configure($standby);
    copy_keyring('east', 'west');
    $standby->enable_streaming($primary);
    $standby->start;
    return ($primary, $standby);
}

# After a clean stop both servers hand out the same numbers, so their next files have the same names.
sub split_brain {
    my ($primary, $standby) = @_;

    $primary->stop;
    $standby->promote;
    $primary->start;
    return;
}

# The same commands for both sides, with other rows and other keys.
sub diverge {
    my ($node, $round) = @_;
    my $side = $node->name;

    $node->safe_psql('db', <<"SQL");
CREATE TABLE new_$round (id int PRIMARY KEY, body text);
VACUUM FULL even;
CREATE UNLOGGED TABLE unlogged_$round (large text);
CREATE TABLE away_$round (id int, body text) TABLESPACE elsewhere;
INSERT INTO new_$round SELECT g, noise('$side' || g, g) FROM generate_series(1, 100) g;
INSERT INTO away_$round TABLE new_$round;
INSERT INTO unlogged_$round VALUES (noise('$side', 100));
TRUNCATE unlogged;
INSERT INTO unlogged VALUES ('$side');
UPDATE documents SET body = '$side' || body WHERE id % 5 = ascii('$side') % 5;
SELECT tde_heap.set_principal_key('$side $round');
CHECKPOINT;
SELECT tde_heap.rekey('documents'), tde_heap.rekey('unlogged');
DELETE FROM documents WHERE id = ascii('$side') + length('$round');
VACUUM documents, tde_heap.key_store;
SELECT tde_heap.set_principal_key('$round');
SQL
    change_samples($node, 'db');
    return;
}

sub files_and_keys {
    my ($node, $round) = @_;

    return split /\|/, $node->safe_psql('db', <<"SQL");
SELECT array_agg(pg_relation_filepath(relation) ORDER BY relation::text), array_agg(key_id)
    FROM tde_heap.keys
    WHERE state = 'active' AND relation::text IN ('even', 'new_$round', 'away_$round')
SQL
}

# Returns when the two are primary and standby again.
sub rewind {
    my ($target, $source, $from) = @_;
    my $page = Docs->new(
        'failover',
        '/srv/old' => $target->data_dir,
        '/srv/new' => $source->data_dir,
        'host=new.example' => $source->connstr);

    # pg_rewind then runs crash recovery in single-user mode.
    $target->stop($from eq 'remote' ? 'immediate' : 'fast');
    $source->stop if $from eq 'local';
    $page->shell($source, 'Rewinding the old primary', $from eq 'remote' ? 1 : 2);
    $source->start if $from eq 'local';
    configure($target);
    $target->enable_streaming($source);
    $target->start;
    $source->wait_for_catchup($target);
    return;
}

sub fail_over_and_back {
    my ($old, $new, $round, $only_on_old, $only_on_new) = @_;

    start_slow_rekeying($old);
    split_brain($old, $new);
    diverge($_, $round) for $old, $new;
    my ($old_files, $old_keys) = files_and_keys($old, $round);
    my ($new_files, $new_keys) = files_and_keys($new, $round);
    is($old_files, $new_files, 'both sides have made files of the same names');
    isnt($old_keys, $new_keys, 'under different keys');
    $old->safe_psql('db', $only_on_old);
    $new->safe_psql('db', $only_on_new);
    like(finish_key_work($_), qr/^slow$/m, $_->name . ' finishes the re-keying that both began')
      for $old, $new;
    start_slow_rekeying($_) for $old, $new;
    my $expected = contents($new, 'db');
    isnt(contents($old, 'db'), $expected, 'and have different rows');

    rewind($old, $new, $round);
    fails_like(
        $old, 'db', 'TABLE documents',
        qr/XX001: .*Principal key "$round" .* is not the one/s,
        'the rewound server does not mistake its own principal key for its namesake');
    copy_keyring($new->name, $old->name);
    is(contents($old, 'db'), $expected, 'with the keyring of the source, it reads every table');
    my $keys = 'SELECT key_id, relation, state FROM tde_heap.keys ORDER BY 1';
    is($old->safe_psql('db', $keys), $new->safe_psql('db', $keys), 'under the keys of the source');

    change_samples($new, 'db');
    $expected = contents($new, 'db');
    $new->stop;
    $old->promote;
    is(finish_key_work($old), 'slow', 'promoted again, it finishes the re-keying of the source');
    is(contents($old, 'db'), $expected, 'and has every row once the old keys are erased');
    is_working_primary($old, $round);
    return;
}

sub is_working_primary {
    my ($node, $round) = @_;
    my $slot = Slot->create($node, 'db', 'pgoutput');

    is($node->safe_psql('db', <<"SQL"), "again\nagain", 'its unlogged tables are empty and work');
INSERT INTO unlogged VALUES ('again');
INSERT INTO unlogged_$round VALUES ('again');
TABLE unlogged UNION ALL TABLE unlogged_$round;
SQL
    $node->safe_psql('db', <<"SQL");
INSERT INTO new_$round VALUES (0, 'written');
SELECT tde_heap.set_principal_key('after $round');
SELECT bt_index_check('documents_pkey', true), bt_index_check('new_${round}_pkey', true);
SQL
    like("@{ $slot->lines }", qr/INSERT public\.new_$round .*'written'/, 'it writes and decodes');
    $node->safe_psql('db', "SELECT pg_drop_replication_slot('${\ $slot->name}')");
    return;
}

my ($east, $west) = new_pair();

# The old primary erases keys that the source still needs, and the other way round.
subtest 'from a running source' =>
  sub { fail_over_and_back($east, $west, 'remote', <<"ONLY_OLD", <<'ONLY_NEW') };
CREATE TABLESPACE abandoned LOCATION '${\ private_folder()}';
ALTER TABLE documents SET TABLESPACE abandoned;
DROP MATERIALIZED VIEW summary;
ALTER TABLE unencrypted SET ACCESS METHOD tde_heap;
ONLY_OLD
ALTER TABLE odd SET TABLESPACE elsewhere;
CREATE TABLE survivor AS TABLE documents;
ONLY_NEW

# The stopped source is only behind, so it follows without a rewind.
copy_keyring('east', 'west');
$west->enable_streaming($east);
$west->start;
$east->wait_for_catchup($west);

# Two servers on one machine can share a new tablespace only if it is in place.
subtest 'from a stopped source' =>
  sub { fail_over_and_back($east, $west, 'local', <<'ONLY_OLD', <<'ONLY_NEW') };
ALTER TABLE documents SET ACCESS METHOD heap;
TRUNCATE new_remote;
ONLY_OLD
CREATE TABLESPACE newer LOCATION '';
ALTER TABLE away_remote SET TABLESPACE newer;
DROP TABLE survivor;
ONLY_NEW

done_testing();
