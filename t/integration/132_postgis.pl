# Debian's PostGIS on an encrypted table: its values, indexes and statistics.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/../lib";

use Conversions qw(method_of);
use OtherTypes qw($MARKER);
use PostgreSQL::Test::Utils;
use TdeHeap qw(fails_like);
use Test::More;

my ($libraries) = run_command([qw(pg_config --pkglibdir)]);
plan skip_all => "PostGIS is packaged for Debian's server only"
  if !-e "$libraries/postgis-3.so" && !$ENV{TDEOUTPUT_NO_SKIPS};

my $trial = OtherTypes->new(qw(postgis postgis_topology));
my $measure = sprintf '%.17g', unpack 'd', $MARKER;
my $spot = "ST_SetSRID(ST_MakePointM(10 + id * 37 % 101 / 20.0, 40 + id * 53 % 103 / 20.0 + id / 1e6, $measure), 4326)";
my $area = 'ST_MakeEnvelope(10, 40, 12, 43, 4326)';

$trial->fill(<<"SQL");
$spot AS spot, ${spot}::geography AS place,
(SELECT ST_MakeLine(ST_MakePointM(id + sin(n), cos(n * id), CASE n WHEN 1 THEN $measure ELSE sin(n * id) END) ORDER BY n)
    FROM generate_series(1, CASE id % 50 WHEN 0 THEN 400 ELSE 2 END) n) AS route
SQL
is(method_of($trial->node, qw(spatial_ref_sys topology.topology topology.layer)), 'heap', "PostGIS's own tables are plain");
$trial->same('SELECT ST_Extent(ST_Transform(spot, 3857)) FROM t', 'and serve a transformation');

$trial->btrees(
    'btree (spot)' => 'SELECT id FROM t ORDER BY spot',
    'btree (place)' => 'SELECT id FROM t ORDER BY place DESC');

# A small row of statistics is not compressed, so the search below would find it.
$trial->twins->run('ALTER TABLE t ALTER spot SET STATISTICS 5');
$trial->same_estimates("spot && $area", "spot &&& 'SRID=4326;LINESTRING M (10 40 0, 12 43 1e7)'", "ST_Intersects(spot, $area)", "place && ${area}::geography");
$trial->hides('a coordinate', $MARKER, 'TOAST WAL index statistics table');

# PostGIS keeps a grid in slots of its own. In the one of kind 103, the extent follows five numbers.
my @extent = split /\n/, $trial->twin_sql(<<'SQL');
SELECT unnest(numbers[6:11])
    FROM pg_statistic, LATERAL (VALUES (stakind3, stanumbers3), (stakind4, stanumbers4), (stakind5, stanumbers5)) slot (kind, numbers)
    WHERE starelid = 't'::regclass AND staattnum = 2 AND kind = 103
SQL
$trial->hides('the extent', pack('f6', @extent), 'WAL statistics');

# These two read pg_statistic themselves.
my $EXTENT = "SELECT ST_EstimatedExtent('t', 'spot')";
like($trial->twin_sql($EXTENT), qr/^BOX\(9\.9/, 'control: on heap, ST_EstimatedExtent() reads the statistics');
my (undef, $box, $warning) = $trial->node->psql('db', $EXTENT);
like("$box$warning", qr/\A\S+ WARNING:  stats for "t.spot" do not exist\z/, 'sealed ones give NULL and a warning');

my $JOIN = 'SELECT a.id, b.id FROM t a JOIN t b ON a.spot && b.spot';
my ($informed, $guessed) = $trial->estimates($JOIN);
my $default = $trial->sql('SELECT round(count(*) ^ 2 * 0.001) FROM t');
is($guessed, $default, "a spatial join gets PostGIS's default estimate");
isnt($informed, $default, 'control: not so on heap');

my $within = "SELECT string_agg(id::text, ' ' ORDER BY id) FROM t WHERE";
$trial->plain_indexes(
    'gist (spot)' => "SELECT id FROM t ORDER BY spot <-> ST_Point(12.01, 42.02, 4326) LIMIT 20",
    'gist (place)' => "$within ST_DWithin(place, ST_Point(12, 42)::geography, 90000)",
    'gist (route)' => "$within route && ST_MakeEnvelope(90, -1, 510, 1)",
    'spgist (spot)' => "$within ST_Intersects(spot, $area)",
    'brin (spot)' => "$within spot && $area");
$trial->same($EXTENT, 'with a GiST index, ST_EstimatedExtent() answers');

my $TOPOLOGY = "SELECT CreateTopology('borders', 4326) > 0;";
fails_like($trial->node, 'db', $TOPOLOGY, qr/0A000: index "face_gist" would hold/, 'a topology needs GiST indexes');
$trial->same(<<"SQL", 'and works with them');
SET tde_heap.allow_plain_indexes = on;
$TOPOLOGY
SELECT TopoGeo_AddPolygon('borders', ST_Translate($area, n, n)) FROM generate_series(0, 1) n;
SELECT edge_id, ST_AsText(geom) FROM borders.edge ORDER BY edge_id;
SQL
is(method_of($trial->node, 'borders.edge_data'), 'tde_heap', 'in encrypted tables');

done_testing();
