# Values from a table's plain past stay in the catalogs' files. check() says so until the documented
# step has overwritten them.
use strict;
use warnings;

use Background qw(start_query wait_until);
use Carp qw(croak);
use Docs;
use Estimates qw(twin_node on_both same_estimates files_with_marker);
use Files qw(table_file files_containing);
use Keys qw(is_erased);
use PostgreSQL::Test::Utils;
use Slot;
use TdeHeap qw(fails_like);
use Test::More;

my $node = twin_node('past');
my $scrub = Docs->new('statistics')->block('sql', 'Removing old values');
my $findings = "SELECT string_agg(object, ' ' ORDER BY object) FROM tdeoutput.check() WHERE finding ~ 'statistics'";
my $links = 0;

sub sql { my ($sql) = @_; return $node->safe_psql('db', $sql) }

# Second names for the catalogs' files show what becomes of their blocks.
sub watch_catalogs {
    my @links;

    sql('CHECKPOINT');
    for my $catalog (qw(pg_statistic pg_statistic_ext_data pg_toast.pg_toast_2619 pg_toast.pg_toast_3429)) {
        push @links, $node->basedir . '/watched_' . ++$links;
        link table_file($node, 'db', $catalog), $links[-1] or croak "could not link $catalog: $!";
    }
    return @links;
}

sub copies_after_erasure {
    my @links = @_;

    is_erased($node, 'db') or croak 'the trash stays';
    sql('CHECKPOINT');
    return files_containing('MARK_db_', @links);
}

on_both($node, <<'SQL');
SET default_table_access_method = heap;
CREATE TABLE parted (id int, kind text, long text) PARTITION BY RANGE (id);
CREATE TABLE t PARTITION OF parted DEFAULT;
INSERT INTO t SELECT g, mark(g % 7 * (g % 2)), mark(g % 99) || noise((g % 99)::text, 3)
    FROM generate_series(1, 1000) g;
CREATE INDEX by_expression ON t ((id % 13));
CREATE STATISTICS small (mcv) ON kind, (id % 7) FROM t;
CREATE STATISTICS large (mcv) ON long, (id % 9) FROM parted;
CREATE TABLE unencrypted AS SELECT g % 5 * (g % 2) AS n, md5(g::text) FROM generate_series(1, 1000) g;
ANALYZE;
SQL
my $queries = <<'SQL';
SELECT * FROM t WHERE kind = mark(0)
SELECT * FROM t WHERE id % 13 < 2
SELECT * FROM t WHERE kind = mark(3) AND id % 7 = 3
SELECT * FROM parted a JOIN parted b USING (kind)
SELECT * FROM unencrypted WHERE n = 0 AND md5 < '5'
SQL

sql('CREATE TABLE fresh (id int) USING heap; ALTER TABLE fresh SET ACCESS METHOD tde_heap');
is(sql($findings), '', 'converting a table that was never analyzed leaves nothing');

sql(<<'SQL');
CREATE TABLE growing (id int) PARTITION BY RANGE (id);
CREATE TABLE earlier PARTITION OF growing FOR VALUES FROM (1) TO (100) USING heap;
INSERT INTO growing SELECT generate_series(1, 99);
ANALYZE growing;
CREATE TABLE newer PARTITION OF growing DEFAULT;
INSERT INTO growing VALUES (100);
ANALYZE newer;
SQL
is(sql($findings), '', "nor does a parent's sample that predates its encrypted partition");
sql('DROP TABLE growing');

# It holds the catalogs' dead rows back.
my $slot = Slot->create($node, 'db', 'test_decoding');
sql('ALTER TABLE t SET ACCESS METHOD tde_heap; VACUUM t');
is(sql("SELECT count(most_common_vals) FROM pg_stats WHERE tablename IN ('t', 'by_expression')"), 0,
    "a conversion seals the table's statistics");
same_estimates($node, $queries, 'and keeps its estimates');
is(sql($findings), 'pg_statistic public.large public.parted', "check() names the files, and the parent's rows");

my @first = watch_catalogs();
is(files_containing('MARK_db_', @first), 4, 'control: each file has values');
sql('ANALYZE t; VACUUM FULL pg_statistic, pg_statistic_ext_data');
is(copies_after_erasure(@first), 0, 'VACUUM FULL has the old files overwritten');
my @second = watch_catalogs();
is(files_containing('MARK_db_', @second), 4, 'but copies the values');
sql("BEGIN; $scrub ROLLBACK");
like(sql($findings), qr/^pg_statistic /, 'so the finding stays, also if the step is rolled back');
same_estimates($node, $queries, 'which loses nothing');

sql('CREATE ROLE app');
fails_like($node, 'db', "SET ROLE app; $scrub", qr/42501/, 'the step is for superusers');

my $writer = $node->background_psql('db');
$writer->query_safe('CREATE TABLE late USING heap AS TABLE unencrypted');
$writer->query_safe('BEGIN; ANALYZE late');
my $scrubber = start_query($node, 'db', $scrub);
wait_until($node, 'db', "SELECT count(*) = 1 FROM pg_stat_activity WHERE wait_event = 'transactionid'");
$writer->query_safe('ANALYZE unencrypted; COMMIT');
$scrubber->query_safe('SELECT');
is(sql("SELECT count(*) FROM pg_stats WHERE tablename = 'late'"), 2, 'it waits for a writer of statistics');
like($writer->query_safe('ANALYZE late; EXPLAIN SELECT * FROM t WHERE kind = mark(0)'), qr/rows=571 /, 'whose session goes on');
$_->quit for $writer, $scrubber;

is(sql($findings), '', 'the step ends the finding');
is(copies_after_erasure(@second), 0, 'has the old files overwritten');
is_deeply(files_with_marker($node, 'db', 'base'), [], 'and leaves no value in any file');
same_estimates($node, $queries, 'all estimates stay');
$node->stop('immediate');
$node->start;
same_estimates($node, $queries, 'also after a crash');
like(sql("SELECT count(*) FROM pg_logical_slot_get_changes('${\ $slot->name}', NULL, NULL)"), qr/^[1-9]/, 'and a slot gets past it');

sql(<<'SQL');
CREATE TABLE gone USING heap AS SELECT kind FROM t;
ANALYZE gone;
ALTER TABLE gone ALTER kind TYPE varchar(20), SET ACCESS METHOD tde_heap;
DROP TABLE gone;
SQL
is(sql($findings), 'pg_statistic', 'the finding outlasts the rows and their table');

sql(<<"SQL");
$scrub
UPDATE pg_statistic SET starelid = 'fresh'::regclass WHERE (starelid, staattnum) = ('late'::regclass, 1);
SQL
is(sql($findings), 'public.fresh', 'a plain row of an encrypted table, as release 1.0 wrote it, is found');
sql('INSERT INTO fresh VALUES (1); ANALYZE fresh');
is(sql($findings), 'pg_statistic', 'and its replacement does not end the finding');

$node->safe_psql('postgres', 'CREATE DATABASE old');
$node->safe_psql('old', <<'SQL');
CREATE EXTENSION tdeoutput VERSION '1.0';
CREATE EXTENSION tde_heap VERSION '1.0';
SELECT tde_heap.set_principal_key('main');
ALTER EXTENSION tdeoutput UPDATE;
ALTER EXTENSION tde_heap UPDATE;
SQL
is($node->safe_psql('old', $findings), 'pg_statistic', 'a database that has used version 1.0 has it too');
$node->safe_psql('old', $scrub);
is($node->safe_psql('old', $findings), '', 'until the step');

done_testing();
