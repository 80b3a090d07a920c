# Writes an archive for t/031_stored_data.pl. CONTRIBUTING.md says when and how to run it.
#
#   data/, keyring    what this release stores, in database "db" of superuser "postgres"
#   tables/NAME       the rows of each table's heap twin, on a stock server
#   stream            that server's pgoutput messages, in hex
#   settings          lines for postgresql.conf that database "more" needs
#   more.sql, .out    queries of that database, which has the other formats, and the stock server's answers
#   history           its history of keys
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/../lib";

use Background qw(wait_until);
use Cwd qw(getcwd);
use Files qw(private_folder write_file);
use Formats qw(create_database run_sql);
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Slot;
use Test::More;

local $ENV{PGUSER} = 'postgres';
my $folder = private_folder();

my $before_slot = <<'SQL';
CREATE TABLE documents (id int PRIMARY KEY, gone text, body text);
CREATE TABLE history (id int, body text);
ALTER TABLE history REPLICA IDENTITY FULL;
CREATE TABLE rekeyed (id int PRIMARY KEY, body text) WITH (fillfactor = 10);
CREATE TABLE dropped (id int PRIMARY KEY, body text);
INSERT INTO documents VALUES (1, 'gone', noise('before the slot', 100)), (2, NULL, NULL);
INSERT INTO rekeyed SELECT g, noise(g::text, CASE g % 50 WHEN 0 THEN 100 ELSE 4 END)
    FROM generate_series(1, 150) g;
SQL

my $behind_slot = <<'SQL';
INSERT INTO documents VALUES
    (3, 'inline', 'naïve'), (4, 'compressed', repeat('x', 9000)),
    (5, 'external', noise('external', 200)), (6, 'both', repeat(noise('both', 20), 400));
COPY documents (id) FROM PROGRAM 'seq 10 14';
INSERT INTO history VALUES (1, noise('old', 100)), (2, noise('deleted', 100));
INSERT INTO dropped VALUES (1, noise('dropped', 100));
DROP TABLE dropped;
:rotate;
ALTER TABLE documents DROP gone, ADD added int DEFAULT 7;
UPDATE documents SET id = -id WHERE id IN (1, 3);
DELETE FROM documents WHERE id = 10;
BEGIN;
UPDATE history SET body = noise('new', 100) WHERE id = 1;
SAVEPOINT undone;
INSERT INTO history VALUES (3, noise('undone', 100));
ROLLBACK TO undone;
DELETE FROM history WHERE id = 2;
COMMIT;
SQL

my $while_rekeying = q{UPDATE rekeyed SET body = noise('while re-keying', 100) WHERE id IN (1, 149)};

my $cipher = 'openssl enc -aes-256-cbc -K ' . '5a' x 32 . ' -iv ' . '00' x 16;
my $settings = "tde_heap.wrap_command = '$cipher'\ntde_heap.unwrap_command = '$cipher -d'\n";

my $more_tables = <<'SQL';
CREATE TABLE people (id int PRIMARY KEY, name text, score numeric);
INSERT INTO people SELECT g, 'person number ' || g % 30 * (g % 3), g % 7 / 4.0 FROM generate_series(1, 600) g;
CREATE INDEX ON people (name) INCLUDE (score);
CREATE INDEX ON people (upper(name) DESC);
CREATE STATISTICS pairs ON name, score FROM people;
CREATE TABLE converting (id int PRIMARY KEY, body text) USING heap WITH (fillfactor = 10);
INSERT INTO converting SELECT g, noise(g::text, 4) FROM generate_series(1, 600) g;
CREATE TABLE erased (id int);
DROP TABLE erased;
CREATE FUNCTION estimate(query text, OUT plan jsonb) LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE 'EXPLAIN (FORMAT json) ' || query INTO plan;
    plan := plan #> '{0, Plan, Plan Rows}';
END $$;
ANALYZE people;
SQL

my $more_queries = <<'SQL';
SELECT estimate('SELECT FROM people WHERE ' || condition) FROM unnest(ARRAY[
    'id < 77', $$name = 'person number 0'$$, $$upper(name) = 'PERSON NUMBER 0'$$,
    $$name = 'person number 4' AND score = 1$$]) condition;
SET enable_seqscan = off;
SELECT name, sum(score) FROM people WHERE name > 'person number 3' GROUP BY 1 ORDER BY 1;
SELECT sum(id) FROM people WHERE upper(name) = 'PERSON NUMBER 4';
SELECT md5(string_agg(body, '' ORDER BY id)) FROM converting;
SQL

# Returns the slot, which lags behind all but the first script.
sub write_database {
    my ($format, $conf) = @_;
    my $node = PostgreSQL::Test::Cluster->new($format);

    $node->init(
        allows_streaming => 'logical',
        extra => [qw(--no-locale --encoding=UTF8 --username=postgres --wal-segsize=1)]);
    $node->append_conf('postgresql.conf', "autovacuum = off\nwal_recycle = off\n$conf");
    $node->start;
    create_database($node, 'db', $format);
    run_sql($node, 'db', $format, $before_slot);
    my $slot = Slot->create($node, 'db', 'pgoutput', name => 'lagging');
    run_sql($node, 'db', $format, $behind_slot);
    return $slot;
}

my $twin = write_database('heap', '');
$twin->node->safe_psql('db', $while_rekeying);
write_file("$folder/stream", $twin->node->safe_psql('db', $twin->query));
mkdir "$folder/tables" or BAIL_OUT("could not make a folder: $!");
write_file("$folder/tables/$_", $twin->node->safe_psql('db', "SELECT * FROM $_ ORDER BY id"))
  for qw(documents history rekeyed);
create_database($twin->node, 'more', 'heap');
$twin->node->safe_psql('more', $more_tables);
write_file("$folder/more.sql", $more_queries);
write_file("$folder/more.out", $twin->node->safe_psql('more', $more_queries));
write_file("$folder/settings", $settings);

my $node = write_database('tde_heap', <<"CONF")->node;
shared_preload_libraries = tdeoutput
tde_heap.keyring_file = '$folder/keyring'
tde_heap.rekey_rate = 16kB
tde_heap.conversion_rate = 16kB
$settings
CONF
create_database($node, 'more', 'tde_heap');
$node->safe_psql('more', <<"SQL");
SET tde_heap.key_provider = command;
SELECT tde_heap.set_principal_key('wrapped');
$more_tables
SELECT tde_heap.wait_for_erasure('3 min'), tde_heap.encrypt('converting');
SQL
wait_until($node, 'more', 'SELECT blocks_done > 1 FROM tde_heap.conversion_progress');
write_file("$folder/history",
    $node->safe_psql('more', 'SELECT event, key_kind, key_id, relation, principal_key FROM tde_heap.key_history'));
$node->safe_psql('db', "SELECT tde_heap.rekey('rekeyed')");
wait_until($node, 'db', 'SELECT blocks_done > 1 FROM tde_heap.rekey_progress');
$node->safe_psql('db', $while_rekeying);
$node->stop;

# The settings and the last command line name folders of this machine.
system_or_bail('cp', '-a', $node->data_dir, "$folder/data");
unlink map { "$folder/$_" } qw(data/postgresql.conf data/postmaster.opts keyring.lock);
my ($leaks) = run_command([ 'grep', '-rlF', getcwd(), $folder ]);
is($leaks, '', 'no file holds a path of this machine');

system_or_bail(qw(tar --create --sort=name --owner=0 --group=0 --numeric-owner),
    '--use-compress-program=xz -9e',
    "--file=$PostgreSQL::Test::Utils::log_path/stored_data.tar.xz",
    "--directory=$folder", '.');

done_testing();
