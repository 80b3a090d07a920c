# Debian's pg_repack leaves a published tde_heap table encrypted and whole, under writes.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/../lib";

use Files qw(files_containing);
use IPC::Run;
use Keys qw(finish_rekeying is_erased);
use PostgreSQL::Test::Utils;
use TdeHeap qw(encrypted_node contents);
use Test::More;

my ($libraries) = run_command([qw(pg_config --pkglibdir)]);
plan skip_all => "pg_repack is packaged for Debian's server only"
  if !-e "$libraries/pg_repack.so" && !$ENV{TDEOUTPUT_NO_SKIPS};

my $publisher = encrypted_node('publisher', conf => "wal_keep_size = 1GB\nallow_in_place_tablespaces = on");
my $subscriber = encrypted_node('subscriber', conf => 'wal_receiver_status_interval = 1s');

$_->safe_psql('db', 'CREATE TABLE t (id serial PRIMARY KEY, gone int, note text, large text)')
  for $publisher, $subscriber;
$publisher->safe_psql('db', <<'SQL');
CREATE EXTENSION pg_repack;
CREATE PUBLICATION of_t FOR TABLE t;
ALTER DATABASE db SET default_table_access_method = heap;
INSERT INTO t (note, large) SELECT 'SEC' || 'RET', noise(g::text, g % 10 * 15) FROM generate_series(1, 2000) g;
ALTER TABLE t DROP gone;
SQL
$subscriber->safe_psql('db', <<"SQL");
ALTER TABLE t DROP gone;
CREATE SUBSCRIPTION copy CONNECTION '@{[ $publisher->connstr('db') =~ s/'//gr ]}' PUBLICATION of_t;
SQL
$subscriber->wait_for_subscription_sync($publisher, 'copy', 'db');

sub secret_files {
    $publisher->safe_psql('db', 'CHECKPOINT');
    return files_containing('SECRET', glob $publisher->data_dir . '/{pg_wal,base/*,pg_tblspc/*/*/*}/*');
}

my $script = PostgreSQL::Test::Utils::tempdir() . '/writes.sql';
append_to_file($script, <<'SQL');
\set id random(1, 2000)
UPDATE t SET note = 'SEC' || 'RET' || random() WHERE id = :id;
INSERT INTO t (note, large) VALUES ('SEC' || 'RET', noise(random()::text, 100));
DELETE FROM t WHERE id = :id + 1;
SQL
my $writer = IPC::Run::start(
    [ qw(pgbench --no-vacuum --rate=100 --time=600), "--file=$script", $publisher->connstr('db') ]);
$publisher->poll_query_until('db', 'SELECT max(id) > 2000 FROM t') or BAIL_OUT('nothing is written');

my @repack = qw(pg_repack --dbname=db --no-kill-backend);
my $files = "SELECT pg_relation_filenode('t'), pg_relation_filenode('t_pkey')";
$publisher->command_fails_like([ @repack, '--table=t' ],
    qr/Publication "pub" would send.*Publish tables by name/s,
    'pg_repack is stopped while all tables are published');
$publisher->safe_psql('db', "DROP PUBLICATION pub; CREATE TABLESPACE elsewhere LOCATION ''");

for my $options ('--table=t', '--no-order', '--table=t --order-by=note --jobs=2',
    '--table=t --tablespace=elsewhere --moveidx', '--table=t --only-indexes')
{
    my $old_files = $publisher->safe_psql('db', $files);
    $publisher->safe_psql('db', "SELECT tde_heap.rekey('t')");
    $publisher->command_ok([ @repack, split / /, $options ], "pg_repack $options runs");
    isnt($publisher->safe_psql('db', $files), $old_files, 'and makes new files');
}
$writer->kill_kill;
$publisher->poll_query_until('db',
    "SELECT count(*) = 0 FROM pg_stat_activity WHERE application_name = 'pgbench'")
  or BAIL_OUT('the writer stays');

$publisher->safe_psql('db', "INSERT INTO t (note) VALUES ('afterwards')");
finish_rekeying($publisher, 'db');
ok(is_erased($publisher, 'db'), 'the keys of the old files and of the logs are erased');
$publisher->wait_for_catchup('copy');
is(contents($publisher, 'db'), contents($subscriber, 'db'), 'the table is tde_heap, and has every row');
is($publisher->safe_psql('db', "SELECT count(*) FROM pg_stats WHERE tablename = 't'"), 3, 'it has been analyzed');
is(secret_files(), 0, 'no plaintext reached a table, a catalog or WAL');

$publisher->safe_psql('db', 'CREATE TABLE control USING heap AS SELECT id, note FROM t');
ok(secret_files(), 'control: that of a heap copy is found');

$publisher->safe_psql('db', <<'SQL');
ALTER TABLE control ADD PRIMARY KEY (id);
ALTER DATABASE db SET default_table_access_method = tde_heap;
SQL
my $rows = contents($publisher, 'db');
$publisher->command_ok([ @repack, '--table=control' ], 'a plain table is repacked');
is(contents($publisher, 'db'), $rows, 'and stays readable where tde_heap is the default');

done_testing();
