# The expected files of sql/heap_*.sql and specs/heap_*.spec are what heap gives. Here they run in
# databases where the name tde_heap leads to heap's own routines.
use strict;
use warnings;

use File::Basename qw(basename dirname);
use Formats qw(format_node);
use PostgreSQL::Test::Utils;
use Test::More;

my $node = format_node('disguised_heap', 'tde_heap');
$node->safe_psql('template1', <<'SQL');
CREATE EXTENSION tde_heap CASCADE;
UPDATE pg_am SET amhandler = 'heap_tableam_handler' WHERE amname = 'tde_heap';
VACUUM FULL pg_am;
CREATE DATABASE regression STRATEGY file_copy;
SQL

sub passes_on_heap {
    my ($driver, $pattern, $database) = @_;
    my @names = map { basename($_) =~ s/[.]\w+$//r } glob $pattern;
    my $output = PostgreSQL::Test::Utils::tempdir();

    $node->command_ok(
        [
            $driver, '--use-existing', '--bindir=', '--dbname=regression', "--outputdir=$output",
            @names
        ],
        "heap gives the expected results of @names");
    diag(slurp_file($_)) for grep { -e } "$output/regression.diffs";
    is($node->safe_psql($database, 'SELECT count(*) FROM tde_heap.keys'),
        0, 'and no table was encrypted');
    return;
}

passes_on_heap($ENV{PG_REGRESS}, 'sql/heap_*.sql', 'heap_test');
passes_on_heap(dirname($ENV{PG_REGRESS}) . '/../isolation/pg_isolation_regress',
    'specs/heap_*.spec', 'regression');

done_testing();
