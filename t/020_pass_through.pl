# What is not encrypted by row comes out byte for byte as from stock pgoutput.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/lib";

use Formats qw(format_node create_database pg_tde_is_real);
use Slot;
use Test::More;
use Twins qw(is_stream);

my $node = format_node('primary', 'pg_tde');

# "keyed" has pg_tde's key files, but its tables are plain.
my @databases = qw(plain keyed);
create_database($node, 'plain', 'heap');
create_database($node, 'keyed', 'pg_tde');
$node->safe_psql('keyed', <<'SQL');
CREATE TABLE idle (v text);
ALTER DATABASE keyed RESET default_table_access_method;
SQL

# Current releases of pg_tde: heap's routines under the name tde_heap, no key files of the old
# kind, and other payloads under the same resource manager.
my $other_records = '';
SKIP: {
    skip 'the real pg_tde has its block-level method only on Percona\'s server', 1
      if pg_tde_is_real();
    push @databases, 'block_level';
    create_database($node, 'block_level', 'heap');
    $node->safe_psql('block_level', <<'SQL');
CREATE EXTENSION pg_tde;
CREATE ACCESS METHOD tde_heap TYPE TABLE HANDLER pg_tdeam_handler;
ALTER DATABASE block_level SET default_table_access_method = tde_heap;
SQL
    $other_records = <<'SQL';
SELECT stand_in_log_record(kind * 16, substr(decode(noise(kind::text, 80), 'hex'), 1, size))
    FROM generate_series(0, 8) kind, unnest('{1, 4, 12, 24, 552, 1120, 1176}'::int[]) size;
SQL
}

# The rolled-back part has no external values. The server stops streaming such a part at its first
# catalog look-up, so where it ends depends on which TOAST relations the session has cached.
my $workload = <<'SQL';
CREATE TABLE t (id int PRIMARY KEY, v text);
BEGIN;
INSERT INTO t SELECT g, noise(g::text, g * 7 % 300) FROM generate_series(1, 120) g;
COPY t (id) FROM PROGRAM 'seq 1001 2500';
INSERT INTO t VALUES (0, noise('huge', 6000)), (-1, repeat(noise('squeezed', 25), 2000));
SAVEPOINT undone;
DELETE FROM t WHERE id > 1000;
ROLLBACK TO undone;
INSERT INTO t SELECT g, noise(g::text, 100) FROM generate_series(100, 150) g
    ON CONFLICT (id) DO UPDATE SET v = excluded.v;
SELECT pg_logical_emit_message(true, 'app', 'within');
ALTER TABLE t REPLICA IDENTITY FULL;
UPDATE t SET id = id + 5000 WHERE id BETWEEN 1 AND 40;
DELETE FROM t WHERE id BETWEEN 41 AND 80;
COMMIT;
ALTER TABLE t ALTER id TYPE bigint;
TRUNCATE t;
SQL

my %common = (messages => 'true', settings => { logical_decoding_work_mem => '64kB' });
my %ways = (
    spilled => {%common},
    streamed => { %common, proto_version => 2, streaming => 'on', binary => 'true' });

sub hex_messages {
    my ($slot, $way) = @_;
    my ($messages, $stderr) = $slot->try_messages(%{ $ways{$way} });

    is($stderr, '', $slot->name . ", $way: no error or warning");
    return [ map { unpack 'H*', $_ } @{ $messages // [] } ];
}

my (%slots, %stock);
for my $database (@databases) {
    $slots{$database} = [ map { Slot->create($node, $database, $_) } qw(pgoutput tdeoutput) ];
    $node->safe_psql($database, ($database eq 'block_level' ? $other_records : '') . $workload);
}

# Every read is a new session, and one that reads a pgoutput slot has not loaded our library.
for my $database (@databases) {
    my ($pgoutput, $tdeoutput) = @{ $slots{$database} };
    for my $way (sort keys %ways) {
        my $stock = $stock{$database}{$way} = hex_messages($pgoutput, $way);
        is_stream(hex_messages($tdeoutput, $way), $stock, "$database, $way: a tdeoutput slot");
    }
    cmp_ok(scalar(grep { /^53/ } @{ $stock{$database}{streamed} }), '>', 5, 'in many blocks');
}

$node->append_conf('postgresql.conf', "shared_preload_libraries = 'pg_tde, tdeoutput'");
$node->restart;
for my $database (@databases) {
    for my $slot (@{ $slots{$database} }) {
        is_stream(hex_messages($slot, $_), $stock{$database}{$_}, $slot->name . ", $_: preloaded")
          for sort keys %ways;
    }
}

done_testing();
