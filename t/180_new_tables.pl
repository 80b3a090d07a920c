# A table that joins encrypted ones, or is modelled on or filled from one, is encrypted unless it names a method.
use strict;
use warnings;

use Nodes qw(major_version);
use Policy qw(methods);
use PostgreSQL::Test::Utils;
use TdeHeap qw(encrypted_node fails_like);
use Test::More;

my $node = encrypted_node('defaults');

sub sql { my ($sql) = @_; return $node->safe_psql('db', $sql) }

sql(<<'SQL');
ALTER DATABASE db RESET default_table_access_method;
SET default_table_access_method = heap;
CREATE ACCESS METHOD alias TYPE TABLE HANDLER tde_heap.handler;
CREATE TABLE secret (id int) USING tde_heap;
CREATE TABLE aliased (id int) USING alias;
CREATE TABLE open (id int) USING heap;
CREATE TYPE pair AS (a int, b int);
CREATE TABLE tree (id int) PARTITION BY RANGE (id);
CREATE TABLE branch PARTITION OF tree FOR VALUES FROM (0) TO (10) PARTITION BY LIST (id);
CREATE TABLE leaf PARTITION OF branch FOR VALUES IN (1) USING tde_heap;
CREATE TABLE plain_leaf PARTITION OF branch FOR VALUES IN (2) USING heap;
CREATE TABLE bare PARTITION OF tree FOR VALUES FROM (10) TO (20) PARTITION BY LIST (id);
CREATE TABLE plain_tree (id int) PARTITION BY LIST (id);
CREATE TABLE first PARTITION OF plain_tree FOR VALUES IN (1);
CREATE TABLE parent (id int) USING heap;
CREATE TABLE child () INHERITS (parent) USING tde_heap;
CREATE TABLE plain_child () INHERITS (secret) USING heap;
CREATE MATERIALIZED VIEW viewed USING tde_heap AS TABLE secret;
SQL

my @cases = (
    [ tde_heap => 'CREATE TABLE new PARTITION OF branch DEFAULT' ],
    [ tde_heap => 'CREATE TABLE new PARTITION OF tree DEFAULT' ],
    [ tde_heap => 'CREATE TABLE new PARTITION OF bare DEFAULT' ],
    [ heap => 'CREATE TABLE new PARTITION OF tree DEFAULT USING heap' ],
    [ heap => 'CREATE TABLE new PARTITION OF plain_tree DEFAULT' ],
    [ tde_heap => 'CREATE TABLE new () INHERITS (open, secret)' ],
    [ tde_heap => 'CREATE TABLE new () INHERITS (parent)' ],
    [ heap => 'CREATE TABLE new () INHERITS (open)' ],
    [ tde_heap => 'CREATE UNLOGGED TABLE new (LIKE pair, LIKE secret INCLUDING ALL)' ],
    [ tde_heap => 'CREATE TEMP TABLE new (LIKE secret)' ],
    [ tde_heap => 'CREATE TABLE new (LIKE tree)' ],
    [ tde_heap => 'CREATE TABLE new (LIKE viewed)' ],
    [ alias => 'CREATE TABLE new (LIKE aliased)' ],
    [ heap => 'CREATE TABLE new (LIKE secret) USING heap' ],
    [ heap => 'CREATE TABLE new (LIKE open)' ],
    [ tde_heap => 'CREATE TABLE new AS TABLE secret' ],
    [ tde_heap => 'SELECT * INTO TEMP new FROM open JOIN tree USING (id)' ],
    [ tde_heap => 'CREATE MATERIALIZED VIEW new AS SELECT (SELECT max(id) FROM secret) FROM open WITH NO DATA' ],
    [ tde_heap => 'CREATE VIEW v AS TABLE secret; CREATE VIEW w AS TABLE v; CREATE TABLE new AS TABLE w' ],
    [ tde_heap => 'CREATE TABLE new AS WITH added AS (INSERT INTO secret VALUES (1) RETURNING *) TABLE added' ],
    [ tde_heap => 'PREPARE query AS TABLE viewed; CREATE TABLE new AS EXECUTE query' ],
    [ tde_heap => "DO 'BEGIN EXECUTE ''EXPLAIN ANALYZE CREATE TABLE new AS TABLE secret''; END'" ],
    [ alias => 'CREATE TABLE new AS TABLE aliased' ],
    [ heap => 'CREATE SCHEMA repack; CREATE TABLE repack.new AS SELECT * FROM ONLY parent' ],
    [ heap => 'CREATE TABLE new USING heap AS TABLE secret' ],
    [ heap => 'CREATE TABLE new AS SELECT id, relname FROM open, pg_class' ],
    [ heap => 'PREPARE query AS TABLE open; CREATE TABLE new AS EXECUTE query' ],
    [ tde_heap => 'CREATE SCHEMA s CREATE TABLE new (LIKE public.secret)' ],
    [ tde_heap => 'SET default_table_access_method = heap; CREATE TABLE new (LIKE secret)' ],
    [ heap => 'CREATE TABLE other (LIKE secret); CREATE TABLE new ()' ],
    [ tde_heap => 'CREATE TABLE p (LIKE secret) PARTITION BY LIST (id); CREATE TABLE new PARTITION OF p DEFAULT' ],
    [ tde_heap => 'DROP TABLE leaf, plain_leaf; ANALYZE tree; CREATE TABLE new PARTITION OF tree DEFAULT' ],
    [ tde_heap => 'DROP TABLE branch; TRUNCATE tree; CREATE TABLE new (LIKE tree)' ],
    [   tde_heap => 'DROP TABLE plain_leaf; ALTER TABLE branch DETACH PARTITION leaf; '
          . 'CREATE TABLE new PARTITION OF branch DEFAULT' ],
    [ heap => 'DROP TABLE leaf; CREATE TABLE new PARTITION OF branch DEFAULT' ],
    [ heap => 'DROP TABLE first; CREATE TABLE new PARTITION OF plain_tree DEFAULT' ],
    [   heap => <<'SQL' ]);
CREATE FUNCTION make() RETURNS void LANGUAGE plpgsql AS 'BEGIN CREATE TABLE new (LIKE secret); END';
DO 'BEGIN PERFORM make(); DROP TABLE new; ALTER TABLE secret SET ACCESS METHOD heap; PERFORM make(); END'
SQL
push @cases,
  [ heap => 'ALTER TABLE branch SET ACCESS METHOD heap; CREATE TABLE new PARTITION OF branch DEFAULT' ]
  if major_version($node) >= 17;
for my $case (@cases) {
    my ($method, $statement) = @{$case};
    is(sql("BEGIN; $statement; SELECT amname FROM pg_class JOIN pg_am a ON a.oid = relam WHERE relname = 'new'"),
        $method, "$method: $statement");
}
fails_like($node, 'db', 'CREATE TABLE new (LIKE missing)', qr/42P01: relation "missing" does not exist/);
is(sql(<<'SQL'), "tde_heap\n0", 'an emptied parent remembers through a scrub, and leaves nothing behind');
CREATE TABLE p (id int) PARTITION BY LIST (id);
CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1) USING tde_heap;
ALTER TABLE p DETACH PARTITION p1 CONCURRENTLY;
DO 'BEGIN PERFORM tde_heap.scrub_statistics(); END';
CREATE TABLE p2 PARTITION OF p FOR VALUES IN (2) PARTITION BY LIST (id);
CREATE TABLE p3 PARTITION OF p2 DEFAULT;
SELECT amname FROM pg_class JOIN pg_am a ON a.oid = relam WHERE relname = 'p3';
DROP TABLE p, p1;
SELECT count(*) FROM pg_statistic WHERE starelid NOT IN (SELECT oid FROM pg_class);
SQL

my $dump = PostgreSQL::Test::Utils::tempdir() . '/dump';
$node->command_ok([ 'pg_dump', '--format=custom', "--file=$dump", 'db' ], 'a dump');
$node->safe_psql('postgres', 'CREATE DATABASE restored');
{
    local $ENV{PGOPTIONS} = '-c tde_heap.initial_principal_key=main';
    $node->command_ok([ qw(pg_restore --exit-on-error --dbname=restored), $dump ], 'is restored');
}
like(methods($node, 'db'), qr/plain_child:heap plain_leaf:heap/, 'control: it has plain tables among encrypted ones');
is(methods($node, 'restored'), methods($node, 'db'), 'each table has the method that it had');

subtest 'tde_heap as the default of a cluster' => sub {
    $node->safe_psql('postgres', 'CREATE DATABASE fresh; CREATE TABLE old ()');
    $node->append_conf('postgresql.conf', 'default_table_access_method = tde_heap');
    $node->restart;
    fails_like($node, 'fresh', $_, qr/42704: .* database "fresh", which lacks the extension
DETAIL: .*default_table_access_method.*
HINT: .*CREATE EXTENSION tde_heap CASCADE.*template1/)
      for 'CREATE TABLE t ()', 'SELECT 1 INTO t', 'CREATE MATERIALIZED VIEW t AS SELECT 1',
      'EXPLAIN ANALYZE CREATE TABLE t AS SELECT 1';
    $node->safe_psql('postgres', <<'SQL');
CREATE TABLE IF NOT EXISTS old ();
CREATE TABLE parted (id int) PARTITION BY LIST (id);
CREATE TABLE named () USING heap;
SQL
    is(methods($node, 'postgres'), 'named:heap old:heap', 'what needs no default works');

    $node->safe_psql('template1', "CREATE EXTENSION tde_heap CASCADE; SELECT tde_heap.set_principal_key('main')");
    $node->safe_psql('postgres', 'CREATE DATABASE later');
    $node->safe_psql('later', 'CREATE TABLE t AS SELECT 1');
    is(methods($node, 'later'), 't:tde_heap', 'the hint works');
};

done_testing();
