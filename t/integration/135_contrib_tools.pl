# The contrib modules and programs that look at tables either serve an encrypted one or refuse it.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/../lib";

use Estimates qw(twin_node on_both);
use Files qw(files_containing);
use PostgreSQL::Test::Utils;
use TdeHeap qw(fails_like);
use Test::More;

my $node = twin_node('tools', preload => ['pg_stat_statements']);

sub sql { my ($sql) = @_; return $node->safe_psql('db', $sql) }

# Passes if the script prints this in both databases.
sub both_print {
    my ($sql, $expected, $name) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return is_deeply([ map { $node->safe_psql($_, $sql) } qw(db plain) ], [ $expected, $expected ], $name);
}

on_both($node, join '', map { "CREATE EXTENSION $_;" } qw(amcheck pageinspect pg_freespacemap pg_prewarm pg_stat_statements
      pg_surgery pg_visibility pgrowlocks pgstattuple postgres_fdw tsm_system_rows tsm_system_time));
on_both($node, <<'SQL');
CREATE TABLE t (id int PRIMARY KEY, word text, body text);
CREATE INDEX by_word ON t (word);
INSERT INTO t SELECT g, mark(g), CASE g % 100 WHEN 0 THEN noise(g::text, 200) END FROM generate_series(1, 1000) g;
DELETE FROM t WHERE id % 10 = 5;
VACUUM (FREEZE) t;
SQL

my $PAGES = "pg_relation_size('t') / 8192";
my $INTACT = 'count(*) FILTER (WHERE word = mark(id) AND (id % 100 > 0 OR body = noise(id::text, 200)))';

both_print("SELECT $INTACT FROM t TABLESAMPLE system_rows(500)", 500, 'tsm_system_rows');
both_print("SELECT $INTACT FROM t TABLESAMPLE system_time(1e6)", 900, 'tsm_system_time');
both_print("SELECT pg_prewarm('t') = $PAGES, pg_prewarm('by_word', 'read') > 1", 't|t', 'pg_prewarm');
both_print("SELECT count(*) = $PAGES, min(avail) > 0 FROM pg_freespace('t')", 't|t', 'pg_freespacemap');
both_print(<<"SQL", 't|0|0', 'pg_visibility');
SELECT all_frozen = $PAGES, (SELECT count(*) FROM pg_check_frozen('t')), (SELECT count(*) FROM pg_check_visible('t'))
    FROM pg_visibility_map_summary('t')
SQL
both_print("SELECT tuple_count, (pgstatindex('by_word')).leaf_pages > 1, pg_relpages('t') = $PAGES FROM pgstattuple('by_word')",
    '900|t|t', "pgstattuple measures a B-tree");

my %items = (
    table => "SELECT t_data FROM heap_page_items(get_raw_page('t', 0)) WHERE t_data IS NOT NULL",
    index => "SELECT decode(replace(data, ' ', ''), 'hex') FROM bt_page_items('by_word', 4)");
for my $kind (sort keys %items) {
    my $query = "SELECT count(*) > 50, bool_or(position('MARK_' IN bytes) > 0) FROM ($items{$kind}) i (bytes)";
    is(sql($query), 't|f', "pageinspect shows the $kind as ciphertext");
    is($node->safe_psql('plain', $query), 't|t', 'control: and a plain one as it is');
}

for my $call ("pgstattuple('t')", "pgstattuple_approx('t')", "pgrowlocks('t')", "verify_heapam('t')",
    "heap_page_item_attrs(get_raw_page('t', 0), 't')", "heap_force_freeze('t', '{\"(0,1)\"}')", "heap_force_kill('t', '{\"(0,1)\"}')")
{
    fails_like($node, 'db', "SELECT $call", qr/0A000: only heap AM is supported/, "$call is refused");
    is($node->psql('plain', "BEGIN; CREATE TEMP TABLE t AS TABLE t; SELECT $call"), 0, 'control: not on heap');
}

for my $case ([ db => 'btree index by_word' ], [ plain => 'btree index by_word, heap table t' ]) {
    my ($database, $expected) = @{$case};
    my (undef, $log) = run_command([ qw(pg_amcheck --verbose --schema=public), $node->connstr($database) ]);
    my %checked = $log =~ /checking (heap table|btree index) "\w+\.public\.(t|by_word)"/g;

    is(join(', ', map { "$_ $checked{$_}" } sort keys %checked), $expected, "in $database, pg_amcheck checks: $expected");
    $node->command_ok([ qw(pg_amcheck --heapallindexed --schema=public), $database ], 'and finds nothing');
}

on_both($node, <<"SQL");
SELECT format('CREATE SERVER itself FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host %L, port %L, dbname %L)',
              '${\ $node->host}', ${\ $node->port}, current_database()) \\gexec
CREATE USER MAPPING FOR CURRENT_USER SERVER itself;
CREATE SCHEMA far;
IMPORT FOREIGN SCHEMA public LIMIT TO (t) FROM SERVER itself INTO far;
SQL

# The remote server cannot evaluate random(), so these go by ctid.
both_print(<<"SQL", "801|801\n801", 'postgres_fdw reads and writes a remote table');
INSERT INTO far.t VALUES (1100, 'wrong', noise('1100', 200));
UPDATE far.t SET word = mark(id) WHERE id = 1100 AND random() < 2;
DELETE FROM far.t WHERE id % 10 = 2 AND random() < 2;
SELECT count(*), $INTACT FROM far.t;
SELECT $INTACT FROM t;
SQL

subtest pg_stat_statements => sub {
    my $texts = $node->data_dir . '/pg_stat_tmp/pgss_query_texts.stat';

    both_print(<<'SQL', 'UPDATE t SET word = $1 WHERE id = $2|2|2', 'counts statements');
UPDATE t SET word = 'IN_A_QUERY' WHERE id = 3;
UPDATE t SET word = 'IN_A_QUERY' WHERE id = 4;
SELECT query, calls, rows FROM pg_stat_statements JOIN pg_database d ON d.oid = dbid
    WHERE datname = current_database() AND query LIKE 'UPDATE t %';
SQL
    ok(!files_containing('IN_A_QUERY', $texts), 'and does not store their constants');
    sql(q{DO $$ BEGIN UPDATE t SET word = 'IN_A_BLOCK' WHERE id = 3; END $$});
    ok(files_containing('IN_A_BLOCK', $texts), 'but it stores a utility statement as it is');
    sql(q{SET pg_stat_statements.track_utility = off; DO $$ BEGIN UPDATE t SET word = 'UNTRACKED' WHERE id = 3; END $$});
    ok(!files_containing('UNTRACKED', $texts), 'unless track_utility is off');
};

done_testing();
