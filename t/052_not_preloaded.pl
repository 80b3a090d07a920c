# A server that starts without the library refuses to touch encrypted rows, and loses none.
use strict;
use warnings;

use Slot;
use TdeHeap qw(encrypted_node fails_like create_samples contents);
use Test::More;
use Twins qw(is_stream);

my $node = encrypted_node('forgetful');
my $remedy = qr/55000: .*preloaded.*HINT: .*shared_preload_libraries/s;

sub restart_with {
    my ($libraries) = @_;

    $node->append_conf('postgresql.conf', "shared_preload_libraries = '$libraries'");
    $node->stop('immediate');
    $node->start;
    return;
}

create_samples($node, 'db');
$node->safe_psql('db', 'CREATE TABLE t (id int PRIMARY KEY, large text)');
my @slots = map { Slot->create($node, 'db', $_) } qw(pgoutput tdeoutput test_decoding);
$node->safe_psql('db', <<'SQL');
INSERT INTO t VALUES (1, 'small'), (2, noise('large', 100));
DELETE FROM t WHERE id = 1;
SQL
my $rows = contents($node, 'db');
my @streams = map { $_->lines } @slots;

restart_with('');
fails_like($node, 'db', $_, $remedy)
  for 'TABLE t', 'SELECT count(*) FROM parted', 'COPY t TO stdout', "LOAD 'tdeoutput'; TABLE t",
  'INSERT INTO t VALUES (3)', "COPY t (id) FROM PROGRAM 'seq 3 4'", 'UPDATE t SET id = -id',
  'DELETE FROM t', 'TRUNCATE t', 'VACUUM FULL t', 'CLUSTER t USING t_pkey', 'ANALYZE t', 'REINDEX TABLE t',
  'ALTER TABLE t SET ACCESS METHOD heap',
  'REFRESH MATERIALIZED VIEW summary', 'CREATE TABLE u ()', 'CREATE TEMP TABLE u ()',
  "SELECT tde_heap.set_principal_key('second')";
is($node->psql('db', 'VACUUM FREEZE'), 0, 'VACUUM still guards against wraparound');

for my $slot (@slots) {
    my $name = $slot->plugin;

    fails_like($node, 'db', $slot->query(consume => 1), $remedy, "a $name slot stops");
    fails_like(
        $node, 'db', "SELECT pg_relation_size('t') \\gset\n" . $slot->query(consume => 1),
        $remedy, 'also in a session that has opened the table');
    my (undef, $stderr) = $slot->try_receive;
    like($stderr, qr/preloaded/, 'and in a walsender');
}

restart_with('tdeoutput');
is(contents($node, 'db'), $rows, 'with the library back, the tables have lost nothing');
is_stream($slots[$_]->lines, $streams[$_], 'nor has slot ' . $slots[$_]->name) for 0 .. $#slots;
is($node->safe_psql('db', 'SET enable_seqscan = off; SELECT id FROM t WHERE id = 2'),
    2, 'and the index has the row');

restart_with('');
fails_like($node, 'db', "REFRESH MATERIALIZED VIEW tde_heap.key_store $_", qr/0A000|55000/)
  for 'WITH DATA', 'WITH NO DATA';

done_testing();
