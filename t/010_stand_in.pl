# The other tests prove nothing unless their pg_tde tables are really encrypted and really work.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/lib";

use Files qw(table_file files_containing);
use Formats qw(format_node create_database run_sql);
use Nodes qw(new_standby);
use Test::More;

my %format_of = (plain => 'heap', sealed => 'pg_tde');
my $primary = format_node('primary', 'pg_tde');
create_database($primary, $_, $format_of{$_}) for sort keys %format_of;
my $standby = new_standby('standby', $primary);

sub run_on_both {
    my ($sql) = @_;
    run_sql($primary, $_, $format_of{$_}, $sql) for sort keys %format_of;
    return;
}

sub same_contents {
    my ($node, $name) = @_;
    my $query = <<'SQL';
SELECT count(*), md5(string_agg(t::text, ',' ORDER BY id)) FROM t;
SELECT md5(string_agg(substr(ext, 3000, 50), ',' ORDER BY id)) FROM t;
SET enable_seqscan = off;
SELECT sum(n) FROM t WHERE id BETWEEN 5 AND 500;
SELECT sum(id) FROM t WHERE n < 40;
SQL
    return is($node->safe_psql('sealed', $query), $node->safe_psql('plain', $query), $name);
}

run_on_both(<<'SQL');
CREATE TABLE t (id int PRIMARY KEY, n int, v text, ext text);
ALTER TABLE t ALTER ext SET STORAGE EXTERNAL;
INSERT INTO t SELECT g, g, 'ROW_' || 'MARK' FROM generate_series(1, 600) g;
INSERT INTO t VALUES (-1, 0, repeat(noise('a', 12), 900), repeat('TOAST_' || 'MARK', 900));
COPY t (id) FROM PROGRAM 'seq 1000 2000';
VACUUM t;
DELETE FROM t WHERE id % 7 = 0;
UPDATE t SET n = n + 1 WHERE id % 3 = 0 OR id < 0;
INSERT INTO t VALUES (1, 5), (7, 5) ON CONFLICT (id) DO UPDATE SET v = noise('b', 200);
CREATE INDEX ON t (n);
ANALYZE t;
SQL
same_contents($primary, 'a table reads like its heap twin');

$primary->safe_psql('postgres', 'CHECKPOINT');
for my $database (sort keys %format_of) {
    my $chunks = $primary->safe_psql($database,
        "SELECT reltoastrelid::regclass FROM pg_class WHERE relname = 't'");
    my $found = $database eq 'plain' ? 1 : 0;

    is(files_containing('ROW_MARK', table_file($primary, $database, 't')),
        $found, "rows in the $database table's file");
    is(files_containing('TOAST_MARK', table_file($primary, $database, $chunks)),
        $found, "values in the $database table's TOAST file");
}

run_on_both(<<'SQL');
VACUUM FULL t;
UPDATE t SET n = n + 1 WHERE id < 50;
ALTER TABLE t ALTER n TYPE bigint;
DELETE FROM t WHERE id % 11 = 0;
SQL
same_contents($primary, 'also after rewrites');
$primary->wait_for_catchup($standby);
same_contents($standby, 'also on a standby');

$primary->stop('immediate');
$primary->start;
same_contents($primary, 'also after a crash');

run_on_both(':rotate; INSERT INTO t VALUES (0, 0)');
same_contents($primary, 'also after a rotation');

done_testing();
