# A visit to a database costs the launcher the same, however many databases there are.
use strict;
use warnings;

use Background qw(wait_until);
use Keys qw(is_erased);
use PostgreSQL::Test::Utils;
use TdeHeap qw(encrypted_node);
use Test::More;

my $DATABASES = 8;
my $node = encrypted_node('tenants');
my @tenants = map { "tenant$_" } 1 .. $DATABASES;

$node->safe_psql('db', 'CREATE TABLE t (id int)');
$node->safe_psql('postgres', join '', map { "CREATE DATABASE $_ TEMPLATE db STRATEGY file_copy;" } @tenants);
$node->restart;

# The launcher's counts reach the statistics when it exits.
sub listings {
    my ($work) = @_;
    my $scans = "SELECT pg_stat_get_numscans('pg_database'::regclass)";
    my $before = $node->safe_psql('postgres', $scans);
    $work->();
    $node->restart;
    return $node->safe_psql('postgres', $scans) - $before;
}

my $listings = listings(sub {
    for my $round (1 .. 6) {
        $node->safe_psql('postgres', join '', map { "\\connect $_\nTRUNCATE t;\n" } @tenants);
        wait_until($node, $_, "SELECT count(*) = 0 FROM tde_heap.keys WHERE state = 'retired'") for @tenants;
    }
});
note "$listings listings";
cmp_ok($listings, '>', 0, 'control: the launcher lists the databases');
cmp_ok($listings, '<', 5 * $DATABASES, 'but not for each visit, of which every database has had six or more');

$node->safe_psql('postgres', join '', map { "\\connect $_\nTRUNCATE t;\n\\connect postgres\nDROP DATABASE $_;\n" } @tenants[ 0 .. 4 ]);
$node->safe_psql('postgres', 'CREATE DATABASE late TEMPLATE db');
$node->safe_psql('late', 'DROP TABLE t');
ok(is_erased($node, 'late'), 'a new database gets its worker');

# A worker may have been on its way.
my %visits;
$visits{$_}++ for slurp_file($node->logfile) =~ /database (\d+) does not exist/g;
is_deeply([ grep { $_ > 1 } values %visits ], [], 'and a dropped one gets no more');

done_testing();
