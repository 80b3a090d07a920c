# Where encryption is required, work on encrypted tables writes no plaintext to a temporary file.
use strict;
use warnings;

use Background qw(wait_until);
use Docs;
use Files qw(files_containing);
use Formats qw(create_database);
use TdeHeap qw(encrypted_node fails_like);
use Test::More;

my $node = encrypted_node('spills', conf => <<'CONF');
work_mem = 64kB
maintenance_work_mem = 1MB
logical_decoding_work_mem = 64kB
CONF
my $REFUSED = qr/53400: work on an encrypted table cannot spill.*temporary_files_protected/s;

sub sql { my ($sql) = @_; return $node->safe_psql('db', $sql) }

sql(<<'SQL');
DROP PUBLICATION pub;
SELECT pg_create_logical_replication_slot('changes', 'test_decoding');
CREATE TABLE t AS SELECT g AS id, 'MARKER' || md5(g::text) AS body FROM generate_series(1, 30000) g;
CREATE TABLE open USING heap AS SELECT id, md5(body) AS body FROM t;
CREATE INDEX by_body ON t (body);
CREATE FUNCTION bodies() RETURNS SETOF text LANGUAGE plpgsql AS 'BEGIN RETURN QUERY SELECT body FROM t; END';
VACUUM ANALYZE t, open;
SQL
my %spills = (
    sort => 'SELECT count(*) FROM (SELECT body FROM t ORDER BY reverse(body) OFFSET 0) s',
    hash => 'SET enable_mergejoin = off; SET enable_nestloop = off; SELECT count(*) FROM t a JOIN t b USING (body)',
    'index-only scan' => 'SET enable_seqscan = off; SELECT count(DISTINCT reverse(body)) FROM t WHERE body > \'\'',
    'held cursor' => 'BEGIN; DECLARE c CURSOR WITH HOLD FOR TABLE t; COMMIT; CLOSE c',
    'fetch from a cursor that was held in memory' => <<'SQL',
BEGIN; SET LOCAL work_mem = '32MB'; DECLARE c CURSOR WITH HOLD FOR SELECT bodies(); COMMIT; FETCH ALL c
SQL
    decoding => "SELECT count(*) FROM pg_logical_slot_peek_changes('changes', NULL, NULL)",
    returning => 'BEGIN; DELETE FROM t RETURNING body; ROLLBACK',
    function => 'SELECT count(*) FROM bodies()',
    variable => <<'SQL',
DO $$ DECLARE a text[] := ARRAY(SELECT body FROM t); BEGIN PERFORM unnest(a) ORDER BY 1; END $$
SQL
    'raised limit' => "BEGIN; SELECT FROM t LIMIT 1; SET temp_file_limit = '1GB'; SELECT count(*) FROM bodies()",
    'parallel worker' => <<'SQL');
SET parallel_leader_participation = off; SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0;
SET min_parallel_table_scan_size = 0;
SELECT body FROM t ORDER BY reverse(body) OFFSET 29999
SQL

sub spills {
    my ($sql) = @_;
    my ($status, undef, $log) = $node->psql('db', "SET log_temp_files = 1; SET client_min_messages = log; $sql");
    return $status == 0 && $log =~ /temporary file: path/;
}

ok(spills($spills{$_}), "control: $_ spills") for sort keys %spills;
sql('ALTER DATABASE db SET tde_heap.require_encryption = on');
fails_like($node, 'db', $spills{$_}, $REFUSED, "$_ is refused") for sort keys %spills;
sql("SELECT pg_drop_replication_slot('changes')");

ok(spills(<<'SQL'), 'a cursor over a plain table may spill');
BEGIN; DECLARE c CURSOR WITH HOLD FOR SELECT FROM t LIMIT 1; COMMIT; CLOSE c;
BEGIN; SET LOCAL work_mem = '32MB'; DECLARE c CURSOR WITH HOLD FOR TABLE open; COMMIT; FETCH ALL c
SQL
ok(spills('SELECT FROM t LIMIT 1; SELECT count(DISTINCT body) FROM open'), 'work on a plain table may spill');
ok(spills($_), "sealed files may be written: $_")
  for 'REINDEX INDEX by_body', 'CREATE INDEX CONCURRENTLY ON t (body, id)',
  'SET enable_indexscan = off; CLUSTER t USING by_body';
is(sql("SET work_mem = '32MB'; $spills{sort}; SHOW temp_file_limit"), "30000\n-1", 'more memory helps');
fails_like($node, 'db', "SET temp_file_limit = '64kB'; SELECT FROM t LIMIT 1; SELECT count(DISTINCT body) FROM open",
    qr/53400: temporary file size exceeds "?temp_file_limit"? \(64kB\)/, "the operator's own limit holds");

create_database($node, 'subscriber', 'tde_heap');
$node->safe_psql('subscriber', <<'SQL');
ALTER DATABASE subscriber SET tde_heap.require_encryption = on;
CREATE TABLE sent (body text);
SQL
sql(<<'SQL');
CREATE TABLE sent (body text);
CREATE PUBLICATION sent FOR TABLE sent;
SELECT pg_create_logical_replication_slot('sub', 'pgoutput');
SQL
my $writer = $node->background_psql('db');
my $log_start = -s $node->logfile;
my $on_disk = sub { files_containing('MARKER', glob $node->data_dir . '/base/pgsql_tmp/{*,*/*}') };
$writer->query_safe("BEGIN; INSERT INTO sent SELECT 'MARKER' || g FROM generate_series(1, 5000) g");
$node->safe_psql('subscriber', "CREATE SUBSCRIPTION sub CONNECTION '${\ ($node->connstr('db') =~ s/'//gr)}' "
      . 'PUBLICATION sent WITH (create_slot = false, copy_data = false, streaming = on)');
$node->wait_for_log(qr/cannot spill.*streaming to off/s, $log_start);
is($on_disk->(), 0, "a subscription's streamed transaction is refused");

Docs->new('enforcement')->sql($node, 'db', 'Temporary files');
wait_until($node, 'db', 'SELECT stream_bytes > 0 FROM pg_stat_replication_slots');
wait_until($node, 'db', "SELECT count(*) > 0 FROM pg_ls_dir('base/pgsql_tmp') d, pg_ls_dir('base/pgsql_tmp/' || d) f, "
      . "pg_stat_file(format('base/pgsql_tmp/%s/%s', d, f), true) WHERE size > 0");
ok($on_disk->(), 'control: once the files are declared protected, it is written there');
$writer->query_safe('COMMIT');
$writer->quit;
wait_until($node, 'subscriber', 'SELECT count(*) = 5000 FROM sent');
ok(spills($spills{sort}), 'and queries spill');

done_testing();
