# Debian's pg_repack leaves a published tde_heap table encrypted and whole, under writes.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/../lib";

use Files qw(files_containing);
use IPC::Run;
use Keys qw(is_erased);
use PostgreSQL::Test::Utils;
use TdeHeap qw(encrypted_node contents);
use Test::More;

my ($libraries) = run_command([qw(pg_config --pkglibdir)]);
plan skip_all => "pg_repack is packaged for Debian's server only"
  if !-e "$libraries/pg_repack.so" && !$ENV{TDEOUTPUT_NO_SKIPS};

my $publisher = encrypted_node('publisher', conf => 'wal_keep_size = 1GB');
my $subscriber = encrypted_node('subscriber', conf => 'wal_receiver_status_interval = 1s');

$_->safe_psql('db', 'CREATE TABLE t (id serial PRIMARY KEY, gone int, note text, large text)')
  for $publisher, $subscriber;
$publisher->safe_psql('db', <<'SQL');
CREATE EXTENSION pg_repack;
CREATE PUBLICATION of_t FOR TABLE t;
ALTER DATABASE db SET default_table_access_method = heap;
INSERT INTO t (note, large) SELECT 'SEC' || 'RET', noise(g::text, g % 10 * 15) FROM generate_series(1, 2000) g;
ALTER TABLE t DROP gone, ALTER note SET STATISTICS 0;
SQL
$subscriber->safe_psql('db', <<"SQL");
ALTER TABLE t DROP gone;
CREATE SUBSCRIPTION copy CONNECTION '@{[ $publisher->connstr('db') =~ s/'//gr ]}' PUBLICATION of_t;
SQL
$subscriber->wait_for_subscription_sync($publisher, 'copy', 'db');

sub secret_files {
    $publisher->safe_psql('db', 'CHECKPOINT');
    return files_containing('SECRET', glob $publisher->data_dir . '/{pg_wal,base/*}/*');
}

my $script = PostgreSQL::Test::Utils::tempdir() . '/writes.sql';
append_to_file($script, <<'SQL');
\set id random(1, 2000)
UPDATE t SET note = 'SEC' || 'RET' || random() WHERE id = :id;
INSERT INTO t (note, large) VALUES ('SEC' || 'RET', noise(random()::text, 100));
DELETE FROM t WHERE id = :id + 1;
SQL
my $writer = IPC::Run::start(
    [ qw(pgbench --no-vacuum --rate=100 --time=120), "--file=$script", $publisher->connstr('db') ]);
$publisher->poll_query_until('db', 'SELECT max(id) > 2000 FROM t') or BAIL_OUT('nothing is written');

my $file = "SELECT pg_relation_filenode('t')";
my $old_file = $publisher->safe_psql('db', $file);
$publisher->command_ok([qw(pg_repack --dbname=db --table=t --no-kill-backend)], 'pg_repack runs');
$writer->kill_kill;
$publisher->poll_query_until('db',
    "SELECT count(*) = 0 FROM pg_stat_activity WHERE application_name = 'pgbench'")
  or BAIL_OUT('the writer stays');

isnt($publisher->safe_psql('db', $file), $old_file, 'and gives the table a new file');
$publisher->safe_psql('db', "INSERT INTO t (note) VALUES ('afterwards')");
ok(is_erased($publisher, 'db'), 'the keys of the old file and of the log are erased');
$publisher->wait_for_catchup('copy');
is(contents($publisher, 'db'), contents($subscriber, 'db'), 'which is tde_heap, and has every row');
is(secret_files(), 0, 'no plaintext reached a table or WAL');

$publisher->safe_psql('db', 'CREATE TABLE control USING heap AS SELECT note FROM t');
ok(secret_files(), 'control: that of a heap copy is found');

done_testing();
