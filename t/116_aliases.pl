# An access method with our handler is tde_heap, whatever its name.
use strict;
use warnings;

use Files qw(files_containing table_file);
use Keys qw(is_erased);
use PostgreSQL::Test::Utils;
use TdeHeap qw(encrypted_node fails_like);
use Test::More;

my $node = encrypted_node('aliased', conf => 'tde_heap.allow_plain_indexes = on');

sub sql { my ($sql) = @_; return $node->safe_psql('db', $sql) }

for my $drop ('DROP INDEX t_v_idx', 'TRUNCATE t', 'DROP ACCESS METHOD alias CASCADE') {
    sql(<<'SQL');
DROP ACCESS METHOD IF EXISTS alias CASCADE;
CREATE ACCESS METHOD alias TYPE TABLE HANDLER tde_heap.handler;
CREATE TABLE t USING alias AS SELECT 'SEC' || 'RET' || g AS v FROM generate_series(1, 500) g;
CREATE INDEX ON t USING spgist (v);
CHECKPOINT;
SQL
    my $link = $node->basedir . '/index';
    unlink $link;
    link table_file($node, 'db', 't_v_idx'), $link or BAIL_OUT("link: $!");
    is(files_containing('SECRET', $link), 1, 'control: the index has plaintext');
    sql($drop);
    ok(is_erased($node, 'db'), "after $drop");
    like(slurp_file($link), qr/\A\0+\z/, 'it is overwritten');
}

sql('CREATE ACCESS METHOD alias TYPE TABLE HANDLER tde_heap.handler; CREATE TABLE t (id int PRIMARY KEY) USING alias');
is(sql("SELECT tdeoutput.index_is_sealed('t_pkey')"), 't', 'a B-tree is sealed');
fails_like($node, 'db', 'DROP EXTENSION tde_heap CASCADE', qr/2BP01: .*Table "t" is encrypted/s);
my $oid = sql("SELECT 't'::regclass::oid");
fails_like($node, 'db', "CREATE SCHEMA repack; CREATE TABLE repack.log_$oid ()", qr/55000: cannot run pg_repack/,
    "pg_repack's work tables are kept from publications");

done_testing();
