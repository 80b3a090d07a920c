# The few rows of a slow transaction do not keep the memory of the many that commit meanwhile.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/../lib";

use Memory qw(node_with_both_formats);
use Slot;
use Test::More;

my $node = node_with_both_formats('synchronous_commit = off');
$node->safe_psql('db', <<'SQL');
CREATE EXTENSION dblink;
CREATE TABLE unpublished (id int, body text) USING tde_heap;
DROP PUBLICATION pub;
CREATE PUBLICATION pub FOR TABLE ours;
SQL
my $slot = Slot->create($node, 'db', 'pgoutput');
my $rows = 2000;

$node->safe_psql('db', <<"SQL");
SELECT dblink_connect(\$\$${\ $node->connstr('db')}\$\$);
SELECT dblink_exec('BEGIN');
DO \$\$ BEGIN
    FOR n IN 1..$rows LOOP
        PERFORM dblink_exec('INSERT INTO ours VALUES (1)');
        FOR commits IN 1..20 LOOP
            INSERT INTO unpublished VALUES (n, repeat('x', 1700));
            COMMIT;
        END LOOP;
    END LOOP;
END \$\$;
SELECT dblink_exec('SET LOCAL synchronous_commit = on; COMMIT');
SQL

sub peak_kb {
    my ($packing) = @_;
    my ($count, $peak) = split /\n/, $node->safe_psql('db', <<"SQL");
SET tdeoutput.pack_spills = $packing;
SELECT count(*) FROM (${\ $slot->query}) messages (hex) WHERE hex LIKE '49%';
SELECT substring(pg_read_file('/proc/self/status') FROM 'VmHWM:\\s*(\\d+)');
SQL
    is($count, $rows, "every row arrives with packs $packing");
    return $peak;
}

cmp_ok(peak_kb('on') - peak_kb('off'), '<', 8192, 'packs take no more memory than single rows');

done_testing();
