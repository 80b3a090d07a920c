# View tdeoutput.stats, and the troubleshooting page's way past a lost row.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/lib";

use Background qw(wait_until);
use Docs;
use Files qw(keyring_file);
use Formats qw(format_node create_database);
use Receiver;
use Slot;
use Test::More;

my $node = format_node('publisher', 'tde_heap', preload => ['pg_tde']);
my $page = Docs->new('troubleshooting', "'patients'" => "'t'");
my $database = 'pg_tde';
my $counters = 'rows_decrypted, bytes_decrypted, toast_values, skipped_rows';

sub sql { my ($sql) = @_; return $node->safe_psql($database, $sql) }

sub stats {
    my ($slot, $columns) = @_;
    return sql("SELECT $columns FROM tdeoutput.stats WHERE slot_name = '" . $slot->name . "'");
}

sub as_role {
    my ($role, $code) = @_;
    local $ENV{PGUSER} = $role;
    return $code->();
}

my %slots;
for my $format (qw(tde_heap pg_tde)) {
    create_database($node, $database = $format, $format);
    sql(<<'SQL');
CREATE EXTENSION IF NOT EXISTS tdeoutput;
CREATE TABLE t (id int PRIMARY KEY, v text);
ALTER TABLE t ALTER v SET STORAGE EXTERNAL;
CREATE TABLE plain (v text) USING heap;
SQL
    my $slot = $slots{$format} = Slot->create($node, $database, 'pgoutput');
    is(stats($slot, "$counters, last_error, stats_reset"), '0|0|0|0||', "$format: a new slot");

    sql(<<'SQL');
INSERT INTO t VALUES (1, 'abc'), (2, 'def'), (3, repeat('x', 5000));
INSERT INTO plain VALUES (noise('plain', 200));
SQL
    $slot->lines;

    # Two rows of 4 + 4 bytes, one of 4 and an 18-byte pointer, and its value.
    is(stats($slot, $counters), '3|5038|1|0', "$format: only encrypted rows count");
    $slot->try_receive;
    is(stats($slot, $counters), '6|10076|2|0', "$format: a walsender adds to them");
}

my $slot = Slot->create($node, $database, 'pgoutput', name => 'clinic_slot');
sql("INSERT INTO t VALUES (4, 'hidden'), (5, 'hidden')");
$slot->lines;
is(stats($slot, 'cache_hits, wal_lookups'), '2|0', "pg_tde's positions come from the cache");
$slot->lines(settings => { 'tdeoutput.position_cache' => 'off' });
is(stats($slot, 'cache_hits, wal_lookups'), '2|2', 'or else from WAL');

sql('CREATE ROLE consumer LOGIN REPLICATION; CREATE ROLE watcher LOGIN IN ROLE pg_monitor');
unlink keyring_file($node, $database);
my $before = sql('SELECT now()');
$slot->try_lines;
is(stats($slot, "skipped_rows, last_error_time BETWEEN '$before' AND now()"), '0|t', 'an error');
like(
    as_role(watcher => sub { $page->sql($node, $database, 'Finding the error') }),
    qr/\Aclinic_slot\|58030\|could not decode a row of table "public\.t" at .*keyring.*\z/,
    'pg_monitor sees it, for that slot alone');
like(as_role(watcher => sub { $page->sql($node, $database, 'Finding the error', 2) }),
    qr/^key_unavailable\|public\.t\|/m, 'and its cause in check()');

for my $case (
    [ watcher => 'SELECT tdeoutput.reset_stats()' ],
    [ watcher => q{SELECT tdeoutput.check_library('{}')} ],
    map { [ consumer => "SELECT * FROM tdeoutput.$_" ] } qw[stats slot_stats() check()])
{
    my ($role, $query) = @{$case};
    like((as_role($role, sub { $node->psql($database, $query) }))[2],
        qr/permission denied/, "$role cannot $query");
}

$page->sql($node, $database, 'Skipping rows');
my $receiver = as_role(consumer => sub { Receiver->start($slot, $database) });
wait_until($node, $database,
    "SELECT skipped_rows > 1 FROM tdeoutput.stats WHERE slot_name = 'clinic_slot'");
is(stats($slot, 'skipped_rows'), 2, 'the page skips the rows, and they count');
like(stats($slot, 'last_error'), qr/^skipped a row/, 'a skipped row is the last error');
$receiver->vanish;
$page->sql($node, $database, 'Skipping rows', 2);
like((as_role(consumer => sub { $slot->try_lines }))[1], qr/ERROR:  58030/, 'and ends skipping');

$page->sql($node, $database, 'Finding the error', 3);
is(stats($slot, "$counters, cache_hits, wal_lookups, last_error, stats_reset > '$before'"),
    '0|0|0|0|0|0||t', 'a reset clears its slot');
is(stats($slots{tde_heap}, 'rows_decrypted'), 6, 'and no other');
like(($node->psql($database, "SELECT tdeoutput.reset_stats('absent')"))[2],
    qr/slot "absent" does not exist/, 'an unknown slot is an error');

$database = 'tde_heap';
$slot = Slot->create($node, $database, 'pgoutput');
is(stats($slot, "$counters, stats_reset"), '0|0|0|0|', 'a slot that is made again starts anew');
sql("INSERT INTO t VALUES (4, 'abc')");
sql("SELECT pg_copy_logical_replication_slot('tde_heap_pgoutput', 'origin')");
$slot->lines(consume => 1) for 1 .. 2;
is(stats($slot, 'rows_decrypted'), 1, 'and counts');
sql(<<'SQL');
SELECT pg_drop_replication_slot('tde_heap_pgoutput');
SELECT pg_copy_logical_replication_slot('origin', 'tde_heap_pgoutput');
SELECT pg_create_physical_replication_slot('physical');
SQL
is(stats($slot, 'rows_decrypted'), 0, 'so does an earlier copy that takes its place');
is(sql("SELECT count(*) FROM tdeoutput.stats WHERE slot_name = 'physical'"), 0, 'no physical slot');

$slot->lines;
my $total = 'SELECT count(*) FROM tdeoutput.stats WHERE rows_decrypted > 0';
is(sql("$total; SELECT tdeoutput.reset_stats(); $total"), "2\n\n0", 'a reset of all slots');

done_testing();
