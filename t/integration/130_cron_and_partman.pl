# Debian's pg_cron and pg_partman work where tde_heap is the default, and stop no slot.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/../lib";

use Background qw(wait_until);
use PostgreSQL::Test::Utils;
use Slot;
use TdeHeap qw(encrypted_node);
use Test::More;

my ($libraries) = run_command([qw(pg_config --pkglibdir)]);
plan skip_all => "pg_cron and pg_partman are packaged for Debian's server only"
  if !-e "$libraries/pg_cron.so" && !$ENV{TDEOUTPUT_NO_SKIPS};

my $node = encrypted_node('scheduled');
$node->append_conf('postgresql.conf', <<'CONF');
shared_preload_libraries = 'tdeoutput, pg_cron'
cron.database_name = db
cron.use_background_workers = on
CONF

sub sql { my ($sql) = @_; return $node->safe_psql('db', $sql) }

sub methods_of {
    my ($condition) = @_;
    return sql("SELECT DISTINCT amname FROM pg_class JOIN pg_am a ON a.oid = relam WHERE relkind = 'r' AND $condition");
}

$node->restart;
my $slot = Slot->create($node, 'db', 'test_decoding');
sql(<<'SQL');
DROP PUBLICATION pub;
CREATE EXTENSION pg_cron;
CREATE SCHEMA partman;
CREATE EXTENSION pg_partman SCHEMA partman;
CREATE TABLE events (id int NOT NULL, note text) PARTITION BY RANGE (id);
SELECT partman.create_parent('public.events', 'id', 'native', '10', p_premake => 1);
INSERT INTO events SELECT g, 'event' FROM generate_series(1, 50) g;
SELECT partman.partition_data_id('public.events', p_batch_count => 10);
SELECT cron.unschedule(cron.schedule('0 3 1 1 *', 'SELECT 1'));
SELECT cron.schedule('@reboot', $$INSERT INTO events VALUES (51, 'from a job'); SELECT partman.run_maintenance()$$);
SQL
$node->restart;
wait_until($node, 'db', "SELECT count(*) = 1 FROM cron.job_run_details WHERE status IN ('succeeded', 'failed')");

is(sql('SELECT status FROM cron.job_run_details'), 'succeeded', 'a job runs');
is(methods_of("relnamespace = 'cron'::regnamespace OR relname ~ '^part_config' AND relkind = 'r'"), 'heap', 'the catalogs are plain');
is(methods_of('relispartition'), 'tde_heap', 'the partitions are encrypted');
is(sql('SELECT count(*), count(DISTINCT tableoid), (SELECT count(*) FROM events_default) FROM events'),
    '51|6|0', 'and have the rows');
like("@{ $slot->lines }", qr/events_p50: INSERT: id\[integer\]:51 note\[text\]:'from a job'/, 'the slot decodes it all');

sql(<<'SQL');
SET default_table_access_method = heap;
INSERT INTO events VALUES (69, 'later');
SELECT partman.partition_data_id('public.events');
SELECT partman.run_maintenance();
SQL
is(sql("SELECT count(*) FROM pg_class WHERE relname ~ '^events_p[67]0\$'"), 2, 'with heap as the default, maintenance makes partitions');
is(methods_of('relispartition'), 'tde_heap', 'that follow their siblings');

done_testing();
