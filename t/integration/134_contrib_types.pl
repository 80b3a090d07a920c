# The types and operator classes of PostgreSQL's contrib modules, on an encrypted table.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/../lib";

use OtherTypes qw($MARKER);
use TdeHeap qw(fails_like);
use Test::More;

my $trial = OtherTypes->new(qw(btree_gin btree_gist citext hstore intarray ltree pg_trgm));
my $size = 'CASE id % 50 WHEN 0 THEN 200 ELSE 1 END';

$trial->fill(<<"SQL");
id % 7 AS kind, ('$MARKER ' || id % 20)::citext AS name, ('$MARKER.n' || id % 3 || '.n' || id % 40)::ltree AS path,
ARRAY[id % 3, 10 + id % 11] AS tags, hstore('k' || id % 4, '$MARKER') AS pairs,
(SELECT hstore(array_agg('k' || (id % 4 + n)), array_agg(md5(id || ':' || n))) FROM generate_series(1, $size) n) AS dossier,
'$MARKER ' || noise(id::text, $size) AS body
SQL

my $ids = "SELECT string_agg(id::text, ' ' ORDER BY id) FROM t WHERE";
$trial->btrees(
    'btree (name)' => "$ids name = lower('$MARKER 9')::citext",
    'btree (path)' => "$ids path > '$MARKER.n1.n5'",
    'btree (pairs)' => "$ids pairs = 'k1 => $MARKER'");
$trial->same_estimates("name = lower('$MARKER 9')::citext", "path <@ '$MARKER.n1'", "pairs ? 'k1'", "tags @@ '1 & !12'");
$trial->hides('a word', $MARKER, 'TOAST WAL index statistics table');

$trial->plain_indexes(
    'gin (body gin_trgm_ops)' => "$ids body LIKE '%abc%'",
    'gist (left(body, 50) gist_trgm_ops)' => "$ids left(body, 50) % ('$MARKER ' || noise('9', 1))",
    'gin (dossier)' => "$ids dossier ? 'k2'",
    'gist (dossier)' => "$ids dossier ? 'k2'",
    'gist (path)' => "$ids path ~ '*.n1.n10'",
    'gin (tags gin__int_ops)' => "$ids tags @@ '1 & 12'",
    'gin (kind)' => "$ids kind = 3",
    'gist (kind)' => "$ids kind = 3");

my $BOOKINGS = 'CREATE TABLE bookings (room int, days int4range, EXCLUDE USING gist (room WITH =, days WITH &&))';
fails_like($trial->node, 'db', $BOOKINGS, qr/0A000: index "\w+" would hold columns "room", "days"/,
    "btree_gist's exclusion constraint is refused");
$trial->sql("SET tde_heap.allow_plain_indexes = on; $BOOKINGS");
is($trial->sql("INSERT INTO bookings VALUES (1, '[1,5)'), (2, '[1,5)'), (1, '[4,6)'), (1, '[5,6)') ON CONFLICT DO NOTHING RETURNING *"),
    "1|[1,5)\n2|[1,5)\n1|[5,6)", 'once allowed, it admits what does not overlap');
fails_like($trial->node, 'db', "INSERT INTO bookings VALUES (2, '[4,6)')", qr/23P01/, 'and nothing else');

done_testing();
