# Statistics that a dump or pg_upgrade carries are sealed on arrival, or computed again.
use strict;
use warnings;

use Estimates qw(twin_node on_both same_estimates files_with_marker);
use File::Spec;
use Files qw(private_folder);
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use TdeHeap qw(fails_like keyring_path);
use Test::More;

my $node = twin_node('restore', conf => 'wal_keep_size = 1GB');
my $folder = private_folder();

sub sql { my ($sql) = @_; return $node->safe_psql('db', $sql) }

on_both($node, <<'SQL');
CREATE TABLE parted (id int, name text, kind text, tags text[], span int4range, spans int4multirange,
                     words tsvector) PARTITION BY RANGE (id);
CREATE TABLE t PARTITION OF parted DEFAULT;
INSERT INTO t SELECT g, mark(g), mark(g % 7 * (g % 2)), ARRAY[mark(g % 5), mark(g % 50)],
                     int4range(g, g + g % 90), int4multirange(int4range(g, g + 5)),
                     to_tsvector('simple', 'w' || g % 9)
    FROM generate_series(1, 1000) g;
CREATE INDEX by_expression ON t (id, (id % 13));
ANALYZE parted;
SQL
my $queries = <<'SQL';
SELECT * FROM t WHERE kind = mark(0)
SELECT * FROM t WHERE name < mark(15)
SELECT * FROM t WHERE tags @> ARRAY[mark(3)]
SELECT * FROM t WHERE span @> int4range(500, 520)
SELECT * FROM t WHERE spans && int4range(500, 900)
SELECT * FROM t WHERE words @@ 'w3'::tsquery
SELECT * FROM t WHERE id % 13 < 2
SELECT * FROM parted a JOIN parted b USING (kind)
SQL

sub dump_of {
    my ($database, @options) = @_;
    my ($dump) = run_command([ 'pg_dump', '--statistics', @options, $node->connstr($database) ]);
    return $dump;
}

my $own_dump = dump_of('db', qw(--clean --table=parted --table=t));
like($own_dump, qr/pg_restore_attribute_stats/, 'a dump has statistics');
unlike($own_dump, qr/most_common_vals|histogram_bounds/, 'but none of their values');

# The dump's page counts are those of other files. VACUUM corrects them.
sql("$own_dump\nVACUUM public.t");
same_estimates($node, $queries, 'its restore computes them again');

sql('DELETE FROM pg_statistic WHERE starelid >= 16384');
my $heap_dump = dump_of('plain', '--statistics-only') =~ s/MARK_pl_/MARK_db_/gr;
sql("$heap_dump\nVACUUM public.t");
same_estimates($node, $queries, "a heap's statistics can be restored to an encrypted table");

sql('CREATE ROLE owner; CREATE ROLE other');
on_both($node, 'ALTER TABLE t OWNER TO owner');
my $call = "pg_restore_attribute_stats('schemaname', 'public', 'relname', 't', 'inherited', false, 'attname', 'kind'";
my $common = "'most_common_vals', ARRAY[mark(1), mark(2)]::text, 'most_common_freqs'";
on_both($node, "SET ROLE owner; DO \$\$ BEGIN PERFORM $call, $common, '{0.5,0.25}'::real[]); END \$\$");
same_estimates($node, "SELECT * FROM t WHERE kind = mark(1)\n$queries", 'an owner can replace one kind');
on_both($node, "SELECT * FROM $call, 'null_frac', 0.125::real)");
same_estimates($node, "SELECT * FROM t WHERE kind <> mark(1)\n$queries", 'or one figure, and the rest stays');

for my $bad ("$common, '{0.5}'::real[]", "$common, 'text'", "'most_common_vals', ARRAY[mark(1)]::text",
    "'histogram_bounds', '{' || mark(1)", "'histogram_bounds', ARRAY[mark(1), NULL]::text",
    "'range_bounds_histogram', ARRAY[mark(1)]::text")
{
    my (undef, $stdout, $stderr) = $node->psql('db', "SELECT $call, $bad)");
    like("$stdout $stderr", qr/\Af .*WARNING:  argument/, "refused with a warning: $bad");
}
same_estimates($node, "SELECT * FROM t WHERE kind = mark(1)\n$queries", 'which changes nothing');

fails_like($node, 'db', "SET ROLE other; SELECT $call, $common, '{0.5,0.25}'::real[])", qr/42501/, 'others cannot');
sql("CREATE FUNCTION inlined() RETURNS bool LANGUAGE sql RETURN $call, $common, '{0.5,0.25}'::real[])");
fails_like($node, 'db', 'SELECT inlined()', qr/0A000/, 'a call that cannot be sealed is refused');
sql('REVOKE EXECUTE ON FUNCTION pg_restore_attribute_stats FROM PUBLIC');
fails_like($node, 'db', "SET ROLE owner; SELECT $call)", qr/42501.*pg_restore_attribute_stats/, 'nor one who may not call it');

my $plain_call = $call =~ s/'t'/'unencrypted'/r;
is(sql(<<"SQL"), "t\n{1}", 'a plain table gets its values as usual');
CREATE TABLE unencrypted (kind int) USING heap;
SELECT $plain_call, 'most_common_vals', '{1}', 'most_common_freqs', '{1}'::real[]);
SELECT most_common_vals FROM pg_stats WHERE tablename = 'unencrypted';
SQL
ok(@{ files_with_marker($node, 'plain', $_) }, "control: heap's values are in $_") for qw(base pg_wal);
is_deeply(files_with_marker($node, 'db', qw(base pg_wal)), [], 'no others are');

on_both($node, 'ANALYZE parted');
my $new = PostgreSQL::Test::Cluster->new('upgraded');
$new->init(extra => [qw(--no-locale --encoding=UTF8)]);
$new->append_conf('postgresql.conf', "shared_preload_libraries = 'tdeoutput'\nautovacuum = off");
$new->append_conf('postgresql.conf', "tde_heap.keyring_file = '${\ keyring_path($node)}'");
$node->stop;
command_ok(
    [
        'env', "--chdir=$folder", qw(pg_upgrade --no-sync --link), '--socketdir=' . $new->host,
        '--old-bindir=' . $node->config_data('--bindir'),
        '--old-datadir=' . File::Spec->rel2abs($node->data_dir),
        '--new-datadir=' . File::Spec->rel2abs($new->data_dir),
        '--old-port=' . $node->port, '--new-port=' . $new->port
    ],
    'pg_upgrade');
$new->start;
$new->command_ok([qw(vacuumdb --analyze-in-stages --missing-stats-only db)], 'and the step that it asks for');
same_estimates($new, $queries =~ s/.*JOIN.*/SELECT DISTINCT kind FROM parted/r, "bring back all but a parent's values");
$new->safe_psql('db', 'ANALYZE parted');
same_estimates($new, $queries, 'which take ANALYZE');

done_testing();
