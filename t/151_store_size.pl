# The key store shrinks after a backlog of keys, and loses none, while standbys and slots read it.
use strict;
use warnings;

use Background qw(wait_until while_repeating);
use Files qw(table_file);
use Keys qw(active_key wrappings_of copies_on_disk is_erased drain);
use Nodes qw(new_standby);
use PostgreSQL::Test::Utils;
use Slot;
use TdeHeap qw(encrypted_node create_samples contents);
use Test::More;

my $node = encrypted_node('shrinking', conf => 'tde_heap.standby_timeout = 0');
my $SIZE = "SELECT pg_total_relation_size('tde_heap.key_store') / 8192";

sub sql { my ($sql) = @_; return $node->safe_psql('db', $sql) }

# Afterwards the keys in use, and the principal record, are at the end of a large store.
sub pile_up_keys {
    my ($name) = @_;
    Slot->create($node, 'db', 'pgoutput', name => 'stalled');
    sql(<<"SQL");
DO \$\$ BEGIN FOR i IN 1 .. 2500 LOOP EXECUTE 'TRUNCATE churned' || i % 50; COMMIT; END LOOP; END \$\$;
SELECT tde_heap.set_principal_key('$name');
CREATE TABLE $name AS SELECT noise('$name', 100);
SQL
    return cmp_ok(sql($SIZE), '>', 120, 'control: the store has grown');
}

sql(q{CREATE EXTENSION amcheck; SELECT format('CREATE TABLE churned%s ()', i) FROM generate_series(0, 49) i \gexec});
create_samples($node, 'db');
my $standby = new_standby('standby', $node,
    conf => "hot_standby_feedback = on\nwal_receiver_status_interval = 1s\nbgwriter_lru_maxpages = 0");

pile_up_keys('first');
my $rows = contents($node, 'db');
sql('VACUUM tde_heap.key_store; CREATE TABLE doomed ()');    # in a block that will stay
my @wrapped = wrappings_of($node, 'db', active_key($node, 'db', 'doomed'));
$node->wait_for_catchup($standby);
$standby->safe_psql('db', 'CHECKPOINT');
is(copies_on_disk($standby, 'db', @wrapped), 1, "control: a key is in the standby's file");

sql("DROP TABLE doomed; SELECT pg_drop_replication_slot('stalled')");
ok(is_erased($node, 'db'), 'the retired keys are erased');
wait_until($node, 'db', "SELECT ($SIZE) < 45");
pass('the store and its indexes shrink');
is(contents($node, 'db'), $rows, 'every table has its key');
$node->wait_for_catchup($standby);
is(-s table_file($standby, 'db', 'tde_heap.key_store'), -s table_file($node, 'db', 'tde_heap.key_store'), 'the standby follows');
is(contents($standby, 'db'), $rows, 'and reads every table');
is(copies_on_disk($_, 'db', @wrapped), 0, 'the erased key is gone on ' . $_->name) for $node, $standby;

pile_up_keys('second');
my $slot = Slot->create($node, 'db', 'test_decoding');
drain($slot, 'db', <<'SQL') or BAIL_OUT('the slot does not move');
SELECT txid_current() \gset
CHECKPOINT;
SELECT count(*) = 0 FROM tde_heap.keys WHERE needed_by LIKE '%test_decoding%'
SQL
sql("INSERT INTO second VALUES ('lagging'); CREATE TABLE busy (id int)");
$rows = contents($node, 'db') =~ s/^busy.*\n//r;
$node->wait_for_catchup($standby);
my $failures = 0;
while_repeating($node, 'db', 'INSERT INTO busy VALUES (round)', sub {
    sql("SELECT pg_drop_replication_slot('stalled')");
    for (1 .. $PostgreSQL::Test::Utils::timeout_default) {
        $failures += grep { ($_->psql('db', 'TABLE first UNION TABLE second'))[0] != 0 } $node, $standby;
        $failures += !grep { /'lagging'/ } @{ $slot->lines };
        last if sql($SIZE) < 45;
    }
});
cmp_ok(sql($SIZE), '<', 45, 'it shrinks again, beside writers and a slot that lags');
is($failures, 0, 'while no reader misses a key');

$node->stop('immediate');
$node->start;
is(contents($node, 'db') =~ s/^busy.*\n//r, $rows, 'recovery replays all that');
is(sql(<<'SQL'), 2, 'and the indexes are whole');
SELECT count(bt_index_check(indexrelid, heapallindexed => true)) FROM pg_index WHERE indrelid = 'tde_heap.key_store'::regclass
SQL

done_testing();
