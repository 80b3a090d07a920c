# Rotations among sessions that make keys and sessions that load them.
use strict;
use warnings;

use Background qw(while_repeating);
use Files qw(write_file);
use PostgreSQL::Test::Utils;
use Slot;
use TdeHeap qw(encrypted_node keyring_path create_samples contents run_clients);
use Test::More;

my $node = encrypted_node('rotating');
my $keyring = keyring_path($node);

create_samples($node, 'db');
$node->safe_psql('db', <<'SQL');
ALTER DATABASE db SET client_min_messages = warning;
CREATE TABLE log (id int);
CREATE SEQUENCE tables;
CREATE PROCEDURE make_table(id bigint = nextval('tables')) LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('CREATE TABLE made_%s AS SELECT 0 AS id', id);
    COMMIT;
    EXECUTE format('TRUNCATE made_%s', id);
    COMMIT;
    EXECUTE format('INSERT INTO made_%s VALUES (%1$s)', id);
END $$;
SQL
my $slot = Slot->create($node, 'db', 'pgoutput');

# Each transaction has a new session, which has no key yet.
my $rotations = while_repeating(
    $node, 'db',
    "PERFORM tde_heap.set_principal_key('key ' || round % 5)",
    sub {
        run_clients(
            $node, 'db', 'no client fails during rotations', [qw(--connect --transactions=25)],
            create => 'CALL make_table()',
            read => 'SELECT 1 / (count(md5(body)) = 150)::int FROM parted',
            write => 'INSERT INTO log VALUES (1)');
        is( scalar(grep { /^INSERT public\.log / } @{ $slot->lines }),
            $node->safe_psql('db', 'SELECT count(*) FROM log'),
            'nor does a slot');
    });
cmp_ok($rotations, '>', 1, 'rotations went on meanwhile');

my $in_use = $node->safe_psql('db', 'SELECT DISTINCT principal_key FROM tde_heap.keys');
like($in_use, qr/\Akey \d\z/, 'the last one missed no key');
is($node->safe_psql('db', <<'SQL'), 't|t', 'each table has one active key, and the slot holds the old ones');
SELECT array_agg(relation::oid ORDER BY relation::oid) FILTER (WHERE state = 'active')
         = ARRAY(SELECT c.oid FROM pg_class c JOIN pg_am a ON a.oid = relam
                 WHERE amname = 'tde_heap' AND relkind IN ('r', 'm') ORDER BY 1),
       count(*) FILTER (WHERE state = 'retired') >= (SELECT last_value FROM tables)
    FROM tde_heap.keys
SQL

my $rows = contents($node, 'db');
my $keys = $node->safe_psql('db', 'TABLE tde_heap.keys ORDER BY 1');
$node->safe_psql('db', <<'SQL');
BEGIN;
SELECT tde_heap.set_principal_key('undone'), tde_heap.set_principal_key('undone too');
CREATE TABLE undone AS TABLE documents;
ROLLBACK;
VACUUM tde_heap.key_store;
SQL
is($node->safe_psql('db', 'TABLE tde_heap.keys ORDER BY 1'), $keys, 'a rollback leaves no trace');

write_file($keyring, slurp_file($keyring) =~ /^(\w+ $in_use\n)/m);
$node->restart;
is(contents($node, 'db'), $rows, 'the tables need only the last principal key');
is( scalar(grep { /^INSERT public\.made_/ } @{ $slot->lines }),
    $node->safe_psql('db', 'SELECT 2 * last_value FROM tables'),
    'and so does a slot that lags behind all the rotations');

done_testing();
