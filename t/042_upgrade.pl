# pg_upgrade carries encrypted tables and their keys, from this version and from older ones.
use strict;
use warnings;

use File::Basename qw(dirname);
use File::Spec;
use Background qw(wait_until);
use Files qw(private_folder);
use Indexes qw(create_plain_btree);
use Keys qw(finish_rekeying is_erased set_rate);
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use TdeHeap qw(fails_like create_samples change_samples contents);
use Test::More;

my $folder = private_folder();
my $keys = "SELECT * FROM tde_heap.keys WHERE state = 'active' AND relation::text !~ 'numbers|copy' ORDER BY key_id";

sub stopped_node {
    my ($name, %options) = @_;
    my $node = PostgreSQL::Test::Cluster->new($name, %options);

    $node->init(extra => [qw(--no-locale --encoding=UTF8 --data-checksums)]);
    $node->append_conf('postgresql.conf', <<"CONF");
shared_preload_libraries = 'tdeoutput'
tde_heap.keyring_file = '$folder/keyring'
CONF
    return $node;
}

sub upgrade {
    my ($old, $new, $mode) = @_;

    my $succeeded = run_log(
        [
            'env', "--chdir=$folder", 'pg_upgrade', '--no-sync', @{$mode},
            '--socketdir=' . $new->host,
            '--old-bindir=' . $old->config_data('--bindir'),
            '--old-datadir=' . File::Spec->rel2abs($old->data_dir),
            '--new-datadir=' . File::Spec->rel2abs($new->data_dir),
            '--old-port=' . $old->port, '--new-port=' . $new->port
        ]);

    diag(substr slurp_file($_), -1000) for glob $new->data_dir . '/pg_upgrade_output.d/*/log/*dump_*';
    return ok($succeeded, "pg_upgrade @{$mode} from " . $old->pg_version);
}

sub upgrades {
    my ($old, @mode) = @_;
    my $new = stopped_node('from_' . $old->name);

    $old->start;
    $old->safe_psql('postgres', <<'SQL');
CREATE EXTENSION tde_heap CASCADE;
SELECT tde_heap.set_principal_key('first');
CREATE UNLOGGED TABLE unlogged USING tde_heap AS SELECT 'kept' AS note;
SQL
    create_samples($old, 'postgres');
    $old->safe_psql('postgres', <<'SQL');
CREATE EXTENSION amcheck;
CREATE UNIQUE INDEX sealed_unlogged ON unlogged (note);
CREATE TABLE indexed (id int PRIMARY KEY, word text) USING tde_heap;
SET tde_heap.allow_plain_indexes = on;
CREATE INDEX hashed ON indexed USING hash (word);
SQL
    create_plain_btree($old, 'old_btree', 'indexed', 'word', 'postgres');
    $old->safe_psql('postgres', 'INSERT INTO indexed SELECT g, md5(g::text) FROM generate_series(1, 999) g');
    $old->safe_psql('postgres', "SELECT tde_heap.set_principal_key('second')");
    set_rate($old, rekey => '8kB');
    $old->safe_psql('postgres', "SELECT tde_heap.rekey('documents')");
    wait_until($old, 'postgres', 'SELECT blocks_done > 0 FROM tde_heap.rekey_progress');
    set_rate($old, conversion => '8kB');
    $old->safe_psql('postgres', <<'SQL');
CREATE SCHEMA later CREATE TABLE numbers (id int PRIMARY KEY) USING heap;
INSERT INTO later.numbers SELECT generate_series(1, 20000);
SQL
    my ($rows, $old_keys) = (contents($old, 'postgres'), $old->safe_psql('postgres', $keys));
    my $history = $old->safe_psql('postgres', 'TABLE tde_heap.key_history');
    $old->safe_psql('postgres', "SELECT tde_heap.encrypt('later.numbers')");
    wait_until($old, 'postgres', 'SELECT blocks_done > 0 FROM tde_heap.conversion_progress');
    $old->stop;

    upgrade($old, $new, \@mode) or return;
    $new->start;
    is(contents($new, 'postgres'), $rows, 'the rows are there');
    is($new->safe_psql('postgres', 'TABLE unlogged'), 'kept', 'unlogged ones too');
    is($new->safe_psql('postgres', $keys), $old_keys, 'under the same keys');
    like($new->safe_psql('postgres', 'TABLE tde_heap.key_history'), qr/\A(?=.*rotated)\Q$history\E/s, 'with their history');
    wait_until($new, 'postgres', 'SELECT count(*) = 0 FROM tde_heap.conversion_progress');
    is($new->safe_psql('postgres', "SELECT count(*), tdeoutput.index_is_sealed('later.numbers_pkey') FROM later.numbers"),
        '20000|t', 'a conversion that was under way is finished');
    finish_rekeying($new, 'postgres');
    ok(is_erased($new, 'postgres'), 'a re-keying that was under way is finished');
    is($new->safe_psql('postgres', <<'SQL'), 'public.hashed public.old_btree|4', 'indexes are whole, and sealed as before');
INSERT INTO indexed VALUES (0, 'new');
SELECT (SELECT string_agg(object, ' ' ORDER BY object) FROM tdeoutput.check() WHERE finding = 'index_exposes_columns'),
       count(bt_index_check(name, true)::text)
    FROM unnest('{indexed_pkey, old_btree, documents_pkey, sealed_unlogged}'::regclass[]) name
SQL
    fails_like(
        $new, 'postgres',
        'ALTER MATERIALIZED VIEW tde_heap.key_store RENAME TO other',
        qr/0A000/, 'the key store is still guarded');

    change_samples($new, 'postgres');
    my $changed = contents($new, 'postgres');
    isnt($changed, $rows, 'the tables can be written');
    $new->safe_psql('postgres', "SELECT tde_heap.set_principal_key('third'); VACUUM FREEZE");
    $new->restart;
    is(contents($new, 'postgres'), $changed, 'and survive a rotation and a restart');
    $new->stop('immediate');
    $new->start;
    is($new->safe_psql('postgres', "SELECT tdeoutput.index_is_sealed('sealed_unlogged')"), 't', 'an unlogged index is reset to a sealed one');
    $new->stop;
    return;
}

my $same = stopped_node('same');
upgrades($same, '--link');

my @older = grep { $_ < $same->pg_version->major } map { /^PG_BINDIR_(\d+)$/ } sort keys %ENV;
upgrades(stopped_node("v$_", install_path => dirname($ENV{"PG_BINDIR_$_"}))) for @older;

done_testing();
