# Base backups, incremental backups and point-in-time recovery, across changes of keys.
# A re-keying is under way throughout, and each restored server has to finish it.
use strict;
use warnings;

use Background qw(wait_until while_repeating);
use File::Spec;
use Halfway qw(create_slow_table start_slow_rekeying reseal_more await_erasure finish_key_work);
use Keyrings qw(keyring_setting copy_keyring);
use Nodes qw(major_version);
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use TdeHeap qw(encrypted_node fails_like create_samples change_samples contents);
use Test::More;

my $primary = encrypted_node('primary', conf => keyring_setting('primary'));
my $has_incremental_backups = major_version($primary) >= 17;
my $archive = File::Spec->rel2abs($primary->archive_dir);
my %contents_at;

# A server from a backup, with the named principal keys from the keyring's backup. It replays the
# archive up to a restore point, if one is given.
sub restore {
    my ($name, $backup, $keys, $point) = @_;
    my $node = PostgreSQL::Test::Cluster->new($name);

    $node->init_from_backup($primary, $backup);
    $node->set_recovery_mode if defined $point;
    $node->append_conf('postgresql.conf', keyring_setting($name) . 'archive_mode = off');
    $node->append_conf('postgresql.conf', <<"CONF") if defined $point;
restore_command = 'cp $archive/%f %p'
recovery_target_name = '$point'
recovery_target_action = promote
CONF
    copy_keyring('safe', $name, @{$keys});
    $node->start;
    wait_until($node, 'postgres', 'SELECT NOT pg_is_in_recovery()');
    return $node;
}

sub is_restored {
    my ($node, $expected, $name) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;

    is(finish_key_work($node), 'slow', "$name resumes the re-keying");
    is(contents($node, 'db'), $expected, 'has the rows of its time');
    change_samples($node, 'db');
    $node->safe_psql('db', "SELECT tde_heap.set_principal_key('restored')");
    isnt(contents($node, 'db'), $expected, 'and can be written and rotated');
    $node->stop('immediate');
    return;
}

sub mark {
    my ($point) = @_;

    $contents_at{$point} = contents($primary, 'db');
    $primary->safe_psql('db', "SELECT pg_create_restore_point('$point')");
    return;
}

# The files are copied at different moments, and the key store need not match the tables.
sub backup_while_keys_change {
    my $rounds = while_repeating($primary, 'db', <<'SQL', sub { $primary->backup('full') });
PERFORM tde_heap.set_principal_key(CASE round % 2 WHEN 0 THEN 'even' ELSE 'main' END);
REFRESH MATERIALIZED VIEW summary;
PERFORM pg_sleep(0.02)
SQL
    cmp_ok($rounds, '>', 0, 'keys were made and rewrapped during the backup');
    $primary->safe_psql('db', "SELECT tde_heap.set_principal_key('main')");
    copy_keyring('primary', 'safe');
    command_ok([ 'pg_verifybackup', $primary->backup_dir . '/full' ], 'the backup is whole');
    is_restored(restore('base', 'full', [qw(main even)]), contents($primary, 'db'), 'a base backup');
    return;
}

sub incremental_backup {
    my ($name, $previous) = @_;
    return if !$has_incremental_backups;
    my $manifest = $primary->backup_dir . "/$previous/backup_manifest";

    reseal_more($primary);
    $primary->backup($name, backup_options => ["--incremental=$manifest"]);
    return;
}

sub make_history {
    change_samples($primary, 'db');
    $primary->safe_psql('db', 'CREATE TABLE doomed AS TABLE documents');
    mark('before the rotation');
    $primary->safe_psql('db', "SELECT tde_heap.set_principal_key('second')");
    incremental_backup('first_increment', 'full');
    $primary->safe_psql('db', 'INSERT INTO doomed TABLE documents');
    mark('before the drop');
    $primary->safe_psql('db', <<'SQL');
DROP TABLE doomed;
TRUNCATE even;
SELECT tde_heap.set_principal_key('third');
VACUUM tde_heap.key_store;
DELETE FROM documents WHERE id = 75;
SQL
    await_erasure($primary);
    copy_keyring('primary', 'safe');
    $primary->safe_psql('db', "SELECT tde_heap.destroy_principal_key('main')");
    incremental_backup('second_increment', 'first_increment');

    mark('end');
    my $last = $primary->safe_psql('db', 'SELECT pg_walfile_name(pg_switch_wal())');
    wait_until($primary, 'db', "SELECT last_archived_wal >= '$last' FROM pg_stat_archiver");
    return;
}

sub point_in_time {
    my $node = restore('before_rotation', 'full', ['third'], 'before the rotation');
    fails_like(
        $node, 'db', 'TABLE doomed',
        qr/42704: .*Principal key "main" is not in keyring/s,
        'recovery needs no key, and the server then names the one that it lacks');
    copy_keyring('safe', $node->name, 'main');
    is_restored($node, $contents_at{'before the rotation'}, 'given that key, it');

    like($contents_at{'before the drop'}, qr/^doomed\|tde_heap\|300\|/m, 'the table had rows');
    is_restored(
        restore('before_drop', 'full', ['second'], 'before the drop'),
        $contents_at{'before the drop'},
        'a recovery to before a drop and its erasure');
    return;
}

sub combined_increments {
    my $folder = $primary->backup_dir;
    my $file = $primary->safe_psql('db', "SELECT pg_relation_filepath('slow')");

    ok(-e "$folder/second_increment/" . $file =~ s/(\d+)$/INCREMENTAL.$1/r,
        'an increment holds only some blocks of that table');
    command_ok(
        [
            qw(pg_combinebackup --no-sync), "--output=$folder/combined",
            map { "$folder/$_" } qw(full first_increment second_increment)
        ],
        'the increments combine');
    is_restored(restore('combined', 'combined', ['third']), $contents_at{end}, 'the result');
    return;
}

$primary->append_conf('postgresql.conf', "archive_mode = on\narchive_command = 'cp %p $archive/%f'");
$primary->append_conf('postgresql.conf', 'summarize_wal = on') if $has_incremental_backups;
$primary->restart;
$primary->safe_psql('db', 'ALTER DATABASE db SET client_min_messages = warning');
create_samples($primary, 'db');
create_slow_table($primary);
start_slow_rekeying($primary);

backup_while_keys_change();
make_history();
point_in_time();
combined_increments() if $has_incremental_backups;

done_testing();
