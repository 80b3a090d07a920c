# An index that would hold plaintext is made only with permission. Those that are there keep working.
use strict;
use warnings;

use Indexes qw(is_sealed create_plain_btree index_bytes check_btrees);
use TdeHeap qw(encrypted_node fails_like);
use Test::More;

my $node = encrypted_node('plain', conf => 'enable_seqscan = off');
my $ALLOW = 'SET tde_heap.allow_plain_indexes = on;';

sub sql { my ($sql) = @_; return $node->safe_psql('db', $sql) }

sub is_refused {
    my ($sql, $columns) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return fails_like($node, 'db', $sql, qr/0A000: index "\w+" would hold \Q$columns\E of encrypted table/);
}

sub exposed {
    return sql("SELECT string_agg(object, ' ' ORDER BY object) FROM tdeoutput.check()
                WHERE finding = 'index_exposes_columns'");
}

sql(<<'SQL');
CREATE EXTENSION amcheck;
CREATE EXTENSION bloom;
CREATE TABLE t (id int PRIMARY KEY, word text, tags int[], span int4range);
INSERT INTO t VALUES (1, 'one', '{1}', '[1,2)');
CREATE TABLE plain (LIKE t) USING heap;
CREATE INDEX plain_tags ON plain USING gin (tags);
CREATE TABLE parted (LIKE t) PARTITION BY LIST (id);
CREATE INDEX ON parted USING gin (tags);
CREATE MATERIALIZED VIEW summary AS SELECT text 'one' AS word;
CREATE ROLE owner;
ALTER TABLE t OWNER TO owner;
GRANT CREATE ON SCHEMA public TO owner;
SQL

is_refused('CREATE INDEX ON t USING hash (word)', 'column "word"');
is_refused('CREATE INDEX CONCURRENTLY ON t USING gin (tags)', 'column "tags"');
is_refused('CREATE INDEX ON t USING gist (span) INCLUDE (word)', 'columns "word", "span"');
is_refused('CREATE INDEX ON t USING spgist (lower(word))', 'column "word"');
is_refused('CREATE INDEX ON t USING brin (id)', 'column "id"');
is_refused('CREATE INDEX ON t USING bloom (id)', 'column "id"');
is_refused('CREATE INDEX ON t USING hash (hash_record(t))', 'values');
is_refused('CREATE INDEX ON summary USING hash (word)', 'column "word"');
is_refused('ALTER TABLE t ADD EXCLUDE USING gist (span WITH &&)', 'column "span"');
is_refused('ALTER TABLE t ALTER word TYPE varchar, ADD EXCLUDE USING hash (word WITH =)', 'column "word"');
is_refused('CREATE TABLE u (span int4range, EXCLUDE USING gist (span WITH &&))', 'column "span"');
is_refused('CREATE TEMP TABLE u (LIKE plain INCLUDING INDEXES) USING tde_heap', 'column "tags"');
is_refused('CREATE TABLE u PARTITION OF parted DEFAULT', 'column "tags"');
is_refused('ALTER TABLE parted ATTACH PARTITION t DEFAULT', 'column "tags"');
is_refused('ALTER TABLE plain SET ACCESS METHOD tde_heap', 'column "tags"');
is_refused('CREATE TABLE u (span int4range) USING heap;
            ALTER TABLE u SET ACCESS METHOD tde_heap, ADD EXCLUDE USING gist (span WITH &&)', 'column "span"');
is_refused('CREATE TABLE p (n int, word varchar(9)) PARTITION BY LIST (n); CREATE TABLE c PARTITION OF p DEFAULT;
            CREATE INDEX ON ONLY p USING brin (word); ALTER TABLE p ALTER word TYPE varchar(20)', 'column "word"');
is(sql("SELECT count(*) FROM pg_index WHERE indrelid = 't'::regclass"), 1, 'no refused index is left behind');
is(exposed(), '', 'and check() has nothing against a sealed one');

fails_like($node, 'db', "SET ROLE owner; $ALLOW", qr/42501/, "a table's owner cannot allow it");
sql('GRANT SET ON PARAMETER tde_heap.allow_plain_indexes TO owner');
sql(<<"SQL");
SET ROLE owner;
$ALLOW
CREATE INDEX by_tags ON t USING gin (tags);
ALTER TABLE t ADD CONSTRAINT apart EXCLUDE USING gist (span WITH &&);
RESET ROLE;
ALTER TABLE plain SET ACCESS METHOD tde_heap;
SQL
my $listed = 'public.apart public.by_tags public.plain_tags';
is(exposed(), $listed, 'unless that is granted, and check() lists what was allowed');

my $copy = 'index_' . sql("$ALLOW CREATE INDEX few ON t USING brin (word) WHERE id < 0; SELECT 'few'::regclass::oid");
is_refused("CREATE INDEX $copy ON t USING brin (word)", 'column "word"');
sql("CREATE INDEX $copy ON t USING brin (word) WHERE id < 0; DROP INDEX few, $copy");

for my $command ('REINDEX TABLE t', 'REINDEX INDEX CONCURRENTLY by_tags', 'VACUUM FULL t', 'CLUSTER t USING t_pkey',
    'ALTER TABLE t ALTER tags TYPE bigint[], ALTER span TYPE int4range', 'ALTER TABLE t SET UNLOGGED',
    "TRUNCATE t; INSERT INTO t VALUES (1, 'one', '{1}', '[1,2)')")
{
    sql($command);
    is(exposed() . sql("SELECT word FROM t WHERE tags @> '{1}'"), "${listed}one", "they survive $command");
}
sql('DROP TABLE t, plain');

sql('DROP PUBLICATION pub; CREATE TABLE t (id int, word text)');
create_plain_btree($node, $_, 't', 'word') for qw(at_once concurrently_);
sql("INSERT INTO t SELECT g, 'SECRET' || g FROM generate_series(1, 2000) g; DELETE FROM t WHERE id > 900; VACUUM t");
is(check_btrees($node, 't') . sql("SELECT id FROM t WHERE word = 'SECRET77'"), '277', "release 1.0's B-trees work");
is(exposed(), 'public.at_once public.concurrently_', 'check() lists them');
like(index_bytes($node, 'at_once'), qr/SECRET/, 'control: they hold plaintext');

my $session = $node->background_psql('db');
for my $case ([ 'TRUNCATE t' => 'at_once concurrently_' ], [ 'REINDEX INDEX at_once' => 'at_once' ]) {
    $session->query_safe("BEGIN; $case->[0]");
    is(sql("SET lock_timeout = '1s'; SELECT string_agg(substr(object, 8), ' ' ORDER BY object) FROM tdeoutput.check()
            WHERE finding = 'index_not_checked'"), $case->[1], "check() does not wait for $case->[0], and says so");
    $session->query_safe('ROLLBACK');
}
$session->query_safe("INSERT INTO t VALUES (0, 'SECRET'); BEGIN; REINDEX TABLE t; INSERT INTO t VALUES (0, 'SECRET'); ROLLBACK");
$session->query_safe("INSERT INTO t VALUES (0, 'SECRET')");
ok(check_btrees($node, 't') && !is_sealed($node, 'at_once'), 'a REINDEX that is rolled back leaves them as they were');
sql('REINDEX INDEX at_once');
sql(sql("SELECT substring(remedy FROM 'REINDEX INDEX CONCURRENTLY [\\w.]+\\w') FROM tdeoutput.check()
         WHERE object = 'public.concurrently_'"));
$session->query_safe("INSERT INTO t VALUES (0, 'SECRET')");
$session->quit;
unlike(index_bytes($node, $_), qr/SECRET/, "REINDEX seals $_") for qw(at_once concurrently_);
is(check_btrees($node, 't') . exposed(), 2, 'also for a session that had them open');

done_testing();
