# conda-forge's pgvector on an encrypted table: its values, indexes and statistics.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/../lib";

use OtherTypes qw($MARKER);
use PostgreSQL::Test::Utils;
use Test::More;

my ($libraries) = run_command([qw(pg_config --pkglibdir)]);
plan skip_all => "pgvector is fetched for Debian's server only"
  if !-e "$libraries/vector.so" && !$ENV{TDEOUTPUT_NO_SKIPS};

my $trial = OtherTypes->new('vector');
my $marked = join ', ', map { sprintf '%.9g', $_ } unpack 'f2', $MARKER;

# Both kinds of index are approximate. With these, they search all of so small a table.
$trial->twins->run('ALTER DATABASE db SET hnsw.ef_search = 1000; ALTER DATABASE db SET ivfflat.probes = 4');

$trial->fill(<<"SQL");
ARRAY[$marked, sin(id), cos(id * 7), sin(id * 13)]::vector(5) AS small,
ARRAY[$marked, id % 7 / 6]::vector(3) AS common,
CASE id % 50 WHEN 0 THEN ARRAY[$marked] || ARRAY(SELECT sin(id * n) FROM generate_series(1, 798) n)::numeric[] END::vector(800) AS large
SQL

$trial->btrees('btree (small)' => 'SELECT id FROM t ORDER BY small');
$trial->same_estimates("common = '[$marked, 0]'", "small < '[$marked, -0.9, 0, 0]'");
$trial->hides('a pair of components', $MARKER, 'TOAST WAL index statistics table');

my $near_small = "'[$marked, 0.3, 0.2, 0.1]' LIMIT 10";
my $near_large = '(SELECT large FROM t WHERE id = 200) LIMIT 4';
$trial->plain_indexes(
    'hnsw (small vector_l2_ops)' => "SELECT id FROM t ORDER BY small <-> $near_small",
    'hnsw (large vector_cosine_ops)' => "SELECT id FROM t ORDER BY large <=> $near_large",
    'ivfflat (small vector_l2_ops) WITH (lists = 4)' => "SELECT id FROM t ORDER BY small <-> $near_small",
    'ivfflat (large vector_ip_ops) WITH (lists = 2)' => "SELECT id FROM t ORDER BY large <#> $near_large");

done_testing();
