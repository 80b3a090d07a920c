# A sealed index is never misread: not when it is damaged, and not by a server that cannot open it.
use strict;
use warnings;

use Files qw(private_folder table_file write_file);
use Indexes qw(is_sealed index_bytes check_btrees);
use Nodes qw(has_lz4);
use PostgreSQL::Test::Utils;
use TdeHeap qw(encrypted_node fails_like);
use Test::More;

my $node = encrypted_node('guarded', conf => "enable_seqscan = off\nignore_checksum_failure = on");
my $BLOCK = 8192;

sub sql { my ($sql) = @_; return $node->safe_psql('db', $sql) }

sql(<<'SQL');
CREATE EXTENSION amcheck;
CREATE TABLE t (id int PRIMARY KEY, word text);
CREATE INDEX by_word ON t (word);
INSERT INTO t SELECT g, 'a word of some length ' || g FROM generate_series(1, 100) g;
CREATE TABLE bare (id int);
INSERT INTO bare VALUES (1);
CREATE TABLE plain (id int PRIMARY KEY) USING heap;
CREATE TABLE long (v text);
CREATE INDEX by_long ON long (v);
CREATE FUNCTION random_text(size int) RETURNS text LANGUAGE sql
    RETURN (SELECT string_agg(chr(33 + get_byte(sha256(g::text::bytea), 0) % 90), '') FROM generate_series(1, size) g);
SQL

sql('INSERT INTO long SELECT random_text(2660) FROM generate_series(1, 20); REINDEX TABLE long');
is(check_btrees($node, 'long'), 1, 'the longest value that the manual promises fits');
fails_like($node, 'db', "INSERT INTO long VALUES (random_text($_))", qr/54000: index row size .* "by_long".*Encryption adds/s)
  for 2661, 9000;
fails_like($node, 'db', 'CREATE INDEX twice ON long (v, v)', qr/54000: index row size .* "twice"/);
is($node->psql('db', "INSERT INTO long VALUES (random_text(2000) || repeat('a', 9000))"), 0, 'and so does one that only LZ4 compresses')
  if has_lz4($node);

# Runs $code while the file of an index is as $change leaves $_.
sub with_damage {
    my ($index, $change, $code) = @_;
    my $path = table_file($node, 'db', $index);

    $node->stop;
    my $sound = slurp_file($path);
    for (my $damaged = $sound) { $change->(); write_file($path, $_) }
    $node->start;
    $code->();
    $node->stop;
    write_file($path, $sound);
    $node->start;
    return;
}

my %searches = (t_pkey => 'id = 1', by_word => "word < 'a word of some length 10'");
for my $index (sort keys %searches) {
    my $first_value = sub { 3 * $BLOCK + (unpack('S', substr $_, 3 * $BLOCK + 24, 2) & 0x7fff) + 12 };
    with_damage($index, sub { vec($_, $first_value->(), 8) ^= 1 }, sub {
        fails_like($node, 'db', $_, qr/XX002: an entry of index "public.$index" is damaged/)
          for "SELECT * FROM t WHERE $searches{$index}", "SELECT bt_index_check('$index')";
    });
}
with_damage('t_pkey', sub { substr $_, $BLOCK, $BLOCK, "\0" x $BLOCK }, sub {
    fails_like($node, 'db', $_, qr/XX002: sealed index "public.t_pkey" has no valid label/)
      for 'SELECT * FROM t WHERE id = 1', 'INSERT INTO t VALUES (0)';
    is(sql('BEGIN; REINDEX INDEX t_pkey; SELECT id FROM t WHERE id = 1; ROLLBACK'), 1, 'REINDEX mends a lost label');
});
with_damage('t_pkey', sub { substr $_, 3 * $BLOCK + 24, 8, pack 'LL', reverse unpack 'LL', substr $_, 3 * $BLOCK + 24, 8 }, sub {
    fails_like($node, 'db', "SELECT bt_index_check('t_pkey')", qr/XX002: item order invariant/, 'amcheck sees a wrong order');
});
with_damage('t_pkey', sub { substr $_, 3 * $BLOCK + 12, 2, pack 'S', 24 + 4 * 99 }, sub {
    fails_like($node, 'db', "SELECT bt_index_check('t_pkey', true)", qr/XX001: heap tuple .* lacks matching/, 'and a lost entry');
});

sub leaves_indexes_alone {
    my ($error) = @_;
    my $before = index_bytes($node, 't_pkey');

    fails_like($node, 'db', $_, $error)
      for 'SELECT * FROM t WHERE id = 1', 'SELECT max(id) FROM t', 'INSERT INTO t VALUES (0)', 'UPDATE t SET id = -id',
      "COPY t (id) FROM PROGRAM 'echo 0'", 'REINDEX TABLE t', 'REINDEX INDEX CONCURRENTLY by_word', 'CREATE INDEX ON bare (id)',
      'CLUSTER t USING t_pkey', "SELECT bt_index_check('t_pkey')", 'ALTER TABLE plain SET ACCESS METHOD tde_heap';
    my ($status, undef, $warning) = $node->psql('db', 'VACUUM FREEZE t');
    like("$status $warning", qr/^0 .*skipping the indexes/s, 'VACUUM only freezes');
    ok(index_bytes($node, 't_pkey') eq $before, 'the index is untouched');
    is(sql('BEGIN; INSERT INTO plain VALUES (1); SELECT max(id) FROM plain; ROLLBACK'), 1, 'a plain table works');
    return;
}

sql('DELETE FROM t WHERE id > 50');
my $shim = private_folder() . '/shim.so';
system_or_bail(qw(g++ -shared -fPIC test/shims/locked_memory.cpp -o), $shim);
$node->stop;
{
    local $ENV{LD_PRELOAD} = join ' ', $ENV{LD_PRELOAD} // (), $shim;
    $node->start;
}
like(slurp_file($node->logfile), qr/WARNING: +tde_heap cannot seal indexes on this server/, 'a failed takeover shows at the start');
subtest 'without the takeover' => \&leaves_indexes_alone, qr/55000: index .* needs sealing/;

$node->stop;
$node->append_conf('postgresql.conf', "shared_preload_libraries = ''");
$node->start;
subtest 'without the preload' => \&leaves_indexes_alone, qr/55000: .*preloaded/;

$node->append_conf('postgresql.conf', "shared_preload_libraries = 'tdeoutput'");
$node->restart;
sql('VACUUM t');
ok(check_btrees($node, 't') == 2 && is_sealed($node, 't_pkey'), 'with the library back, all is well');

done_testing();
