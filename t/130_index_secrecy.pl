# No indexed value is in the files of a primary or a standby, nor in those of a sort. A heap twin
# shows that the search would find them.
use strict;
use warnings;

use Background qw(start_query wait_until);
use File::Find qw(find);
use Files qw(files_containing);
use Formats qw(format_node create_database);
use Indexes qw(check_btrees);
use Nodes qw(new_standby);
use PostgreSQL::Test::Utils;
use TdeHeap qw(encrypted_node keyring_path fails_like);
use Test::More;

my $encrypted = encrypted_node('encrypted', conf => "wal_consistency_checking = btree\nwal_keep_size = 1GB");
my $stock = format_node('stock', 'heap');
create_database($stock, 'db', 'heap');
my $keyless = new_standby('keyless', $encrypted, conf => "tde_heap.keyring_file = '/nonexistent/keyring'");

my %MARKERS = (
    (map { $_ => "MARK<$_>" } qw(key included expression partial concurrent partition unlogged view long)),
    bigint => pack('H*', '78563412e7c25e'),
    uuid => pack('H*', '5ec2e75ec2e75ec2e7'));

$_->safe_psql('db', <<'SQL') for $stock, $encrypted;
CREATE EXTENSION amcheck;
CREATE FUNCTION mark(name text, n int) RETURNS text LANGUAGE sql IMMUTABLE
    RETURN 'MARK' || '<' || name || '>' || n;
CREATE TABLE t (key text PRIMARY KEY, n int, included text, number bigint UNIQUE, token uuid, long text);
CREATE PROCEDURE fill(first int, last int) LANGUAGE sql BEGIN ATOMIC
    INSERT INTO t SELECT mark('key', g), g, mark('included', g),
                         ('x5ec2e7' || '1234567800')::bit(64)::bigint + g % 256 + (g / 256::bigint << 56),
                         overlay(md5(g::text) PLACING repeat('5ec2e7', 3) FROM 1)::uuid,
                         CASE g % 100 WHEN 0 THEN noise(g::text, 20) || mark('long', g) END
        FROM generate_series(first, last) g;
END;
CALL fill(1, 1500);
CREATE INDEX ON t (n DESC NULLS FIRST) INCLUDE (included);
CREATE INDEX ON t (mark('expression', n));
CREATE INDEX ON t (mark('partial', n)) WHERE n % 2 = 0;
CREATE INDEX CONCURRENTLY ON t (mark('concurrent', n));
CREATE INDEX ON t (token, long);
CALL fill(1501, 3000);
DELETE FROM t WHERE n BETWEEN 1000 AND 2000;
VACUUM t;
CREATE TABLE parted (v text PRIMARY KEY) PARTITION BY LIST (v);
CREATE TABLE part PARTITION OF parted DEFAULT;
INSERT INTO parted VALUES (mark('partition', 1));
CREATE UNLOGGED TABLE unlogged (v text PRIMARY KEY);
CREATE MATERIALIZED VIEW summary AS SELECT mark('view', 1) AS v;
CREATE UNIQUE INDEX ON summary (v);
SQL

# After a crash an unlogged index is a copy of its initial fork.
$encrypted->stop('immediate');
$encrypted->start;
for my $node ($stock, $encrypted) {
    $node->safe_psql('db', "INSERT INTO unlogged VALUES (mark('unlogged', 1))");
    $node->restart;
}
$encrypted->wait_for_catchup($keyless);
$keyless->safe_psql('db', 'CHECKPOINT');

sub markers_in {
    my @paths = @_;
    my %found;
    my $search = sub {
        my $bytes = -f $_ ? slurp_file($_) : return;
        $found{$_} = 1 for grep { index($bytes, $MARKERS{$_}) >= 0 } keys %MARKERS;
    };

    find({ wanted => $search, no_chdir => 1 }, @paths);
    return [ sort keys %found ];
}

my @stock_indexes = map { $stock->data_dir . "/$_" } split /\n/,
  $stock->safe_psql('db', 'SELECT pg_relation_filepath(indexrelid) FROM pg_index WHERE indexrelid > 16383');
is_deeply(markers_in(@stock_indexes), [ sort keys %MARKERS ], "control: heap's indexes have every marker");
is_deeply(markers_in($_->data_dir), [], 'no file has one on server ' . $_->name) for $encrypted, $keyless;

fails_like($keyless, 'db', 'SET enable_seqscan = off; SELECT n FROM t WHERE n = 5', qr/.*could not open index/,
    'the standby has replayed all that without a key');
$keyless->adjust_conf('postgresql.conf', 'tde_heap.keyring_file', "'${\ keyring_path($encrypted)}'");
$keyless->restart;
is(check_btrees($keyless, 't'), 7, 'and with the key its indexes are whole');

my $session = $keyless->background_psql('db');
$session->query_safe("SET client_min_messages = warning; SELECT bt_index_check('unlogged_pkey')");
$keyless->promote;
$session->query_safe("INSERT INTO unlogged VALUES (mark('unlogged', 2))");
$session->quit;
$keyless->stop;
is_deeply(markers_in($keyless->data_dir), [], 'a session that outlasts a promotion seals an unlogged index');

$encrypted->safe_psql('db', <<'SQL');
CREATE EXTENSION pageinspect;
CREATE TABLE same AS SELECT 1::bigint AS a, 1::bigint AS b;
CREATE INDEX first ON same (a, b);
CREATE INDEX second ON same (a, b);
SQL
my %ciphertexts = map { $_ => 1 }
  map { $encrypted->safe_psql('db', "SELECT replace(data, ' ', '') FROM bt_page_items('$_', 3)") =~ /(.{32})/g }
  qw(first second);
is(scalar keys %ciphertexts, 4, 'one value looks different in each column of each index');

# The function stops a sort once it has written to its file.
sub markers_in_spill {
    my ($node, $command) = @_;
    my $holder = $node->background_psql('db');

    $holder->query_safe('SELECT pg_advisory_lock(1)');
    my $sorter = start_query($node, 'db', <<"SQL");
SET maintenance_work_mem = '1MB'; SET max_parallel_maintenance_workers = 0; SET enable_indexscan = off;
$command;
SQL
    wait_until($node, 'db', "SELECT count(*) = 1 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted");
    my $count = files_containing('MARK<spill>', glob $node->data_dir . '/base/pgsql_tmp/*');
    $holder->quit;
    $sorter->query_safe('SELECT');
    $sorter->quit;
    return $count;
}

$_->safe_psql('db', <<'SQL') for $stock, $encrypted;
CREATE FUNCTION paused(v text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT pg_advisory_xact_lock(1) WHERE CASE WHEN v LIKE '%00' THEN
        (SELECT sum(size) > 100000 FROM pg_catalog.pg_ls_tmpdir()) END;
    SELECT v $$;
CREATE TABLE spilled AS SELECT noise(g::text, 5) || mark('spill', g) AS v FROM generate_series(1, 9000) g;
SQL
for my $command ('CREATE INDEX sorted ON spilled (paused(v))', 'CLUSTER spilled USING sorted') {
    ok(markers_in_spill($stock, $command), "control: heap spills values in $command");
    is(markers_in_spill($encrypted, $command), 0, 'and tde_heap does not');
}

done_testing();
