# tde_heap.recover_rows() brings back the rows that release 1.0 let extensions write in the clear.
use strict;
use warnings;

use DirectWrites qw(node_with_direct_writes direct);
use Files qw(files_containing table_file write_file);
use Keys qw(is_erased);
use PostgreSQL::Test::Utils;
use TdeHeap qw(fails_like);
use Test::More;

my $node = node_with_direct_writes('recovering');

sub sql { my ($sql) = @_; return $node->safe_psql('db', $sql) }

my @rows = (
    "1, 'gone', 'SEC' || 'RET'", '2, NULL, NULL',
    "3, noise('gone', 200), noise('external', 300)",
    "4, 'gone', repeat('compressed', 2000)",
    "5, 'gone', repeat(noise('both', 10), 3000)");
for my $table (qw(t twin)) {
    my $method = $table eq 't' ? 'tde_heap' : 'heap';
    sql(<<"SQL");
CREATE TABLE $table (id int PRIMARY KEY, gone text, v text) USING $method;
INSERT INTO $table VALUES (0, 'gone', noise('sealed', 300));
@{[ map { direct(uncounted_insert => $table, $_) } @rows ]}
ALTER TABLE $table DROP gone, ADD later int DEFAULT 7;
SQL
}
fails_like($node, 'db', direct(insert => 't', '6, NULL, 0'), qr/0A000/, 'a refused row joins them');
fails_like($node, 'db', $_, qr/XX001: row \(0,2\) of table "public.t" is not encrypted.*recover_rows/s)
  for 'TABLE t', 'VACUUM FULL t', "BEGIN; SELECT tde_heap.recover_rows('t'); ROLLBACK; TABLE t";

sql('CHECKPOINT');
my $old_file = table_file($node, 'db', 't');
my $link = $node->basedir . '/old_file';
link $old_file, $link or BAIL_OUT("link: $!");
is(files_containing('SECRET', $link), 1, 'control: the file has plaintext');

is(sql("SELECT tde_heap.recover_rows('t')"), 5, 'the committed rows are recovered');
is(sql('SELECT md5(t::text) FROM t ORDER BY 1'), sql('SELECT md5(t::text) FROM twin t ORDER BY 1'),
    'as a heap twin has them');
is(sql('SET enable_seqscan = off; SELECT v FROM t WHERE id = 1'), 'SECRET', 'and indexed');
ok(is_erased($node, 'db'), 'the old files are erased');
sql('CHECKPOINT');
like(slurp_file($link), qr/\A\0*\z/, 'by overwriting');
is(files_containing('SECRET', table_file($node, 'db', 't')),
    0, 'the new file has no plaintext');
is(sql("SELECT tde_heap.recover_rows('t')"), 0, 'nothing is left to recover');

fails_like($node, 'db', "SELECT tde_heap.recover_rows('twin')", qr/42809/);
fails_like($node, 'db', "CREATE ROLE alice; ALTER TABLE t OWNER TO alice; SET ROLE alice; SELECT tde_heap.recover_rows('t')",
    qr/42501/, 'not even the owner may accept rows that nothing authenticates');

sql("CREATE TABLE doubled (id int PRIMARY KEY); INSERT INTO doubled VALUES (9);" . direct(uncounted_insert => 'doubled', '9'));
fails_like($node, 'db', "SELECT tde_heap.recover_rows('doubled')", qr/23505: .*\(id\)=\(9\)/s, 'a duplicate key is named');
is(sql("ALTER TABLE doubled DROP CONSTRAINT doubled_pkey; SELECT tde_heap.recover_rows('doubled')"), 1,
    'and comes back without the constraint');

# The bytes of a sealed row, under a header that claims columns.
sql('CREATE TABLE damaged AS SELECT 1 AS a, 2 AS b; CHECKPOINT');
my $file = table_file($node, 'db', 'damaged');
$node->append_conf('postgresql.conf', 'ignore_checksum_failure = on');
$node->stop;
my $page = slurp_file($file);
vec($page, (unpack('x24 v', $page) & 0x7FFF) + 18, 8) = 2;
write_file($file, $page);
$node->start;
fails_like($node, 'db', "SELECT tde_heap.recover_rows('damaged')", qr/XX001: could not read row/,
    'a damaged row is not taken for one in the clear');

done_testing();
