# An old row has the columns that were the key when it was written, whatever became of the index.
use strict;
use warnings;

use Background qw(start_query wait_until);
use Test::More;
use Twins;

my $twins = Twins->new('tde_heap');

my $stream = $twins->check('a primary key that is dropped later', <<'SQL');
CREATE TABLE t (v text, id int, part text, PRIMARY KEY (part, id));
INSERT INTO t SELECT 'v', g, 'p' FROM generate_series(1, 3) g;
DELETE FROM t WHERE id = 1;
UPDATE t SET id = 20 WHERE id = 2;
ALTER TABLE t DROP CONSTRAINT t_pkey;
ANALYZE t;
SQL
ok((grep { $_ eq "DELETE public.t K(null, '1', 'p')" } @{$stream}), 'stock sends that key');

$twins->check('keys that change within a transaction, and between its savepoints', <<'SQL');
CREATE TABLE first (a int PRIMARY KEY, b int NOT NULL UNIQUE, c text);
CREATE TABLE second (a int, b int PRIMARY KEY);
CREATE TABLE plain (a int, b int, c int PRIMARY KEY) USING heap;
INSERT INTO first SELECT g, -g, 'c' FROM generate_series(1, 9) g;
INSERT INTO second SELECT a, b FROM first;
INSERT INTO plain SELECT a, b, a FROM first;
BEGIN;
DELETE FROM first WHERE a = 1;
DELETE FROM plain WHERE a = 1;
SAVEPOINT undone;
DELETE FROM second WHERE a = 1;
ROLLBACK TO undone;
DELETE FROM second WHERE a = 2;
RELEASE undone;
DELETE FROM first WHERE a = 2;
ALTER TABLE first REPLICA IDENTITY FULL;
DELETE FROM first WHERE a = 3;
ALTER TABLE first REPLICA IDENTITY USING INDEX first_b_key;
UPDATE first SET b = 44 WHERE a = 4;
COMMIT;
ALTER TABLE first DROP CONSTRAINT first_pkey, DROP CONSTRAINT first_b_key;
ANALYZE first;
SQL

# More transactions than the decoder remembers, while one that has told its key stays open.
$twins->run(<<'SQL');
CREATE TABLE many (v text, id int PRIMARY KEY);
INSERT INTO many SELECT repeat('v', 100), g FROM generate_series(1, 4000) g;
SQL
$twins->new_slots;
my @open = map { $_->background_psql($twins->database) } $twins->nodes;
$_->query_safe('BEGIN; DELETE FROM many WHERE id = 1') for @open;
$twins->run('DO $$ BEGIN FOR i IN 2..2500 LOOP DELETE FROM many WHERE id = i; COMMIT; END LOOP; END $$');
for my $session (@open) {
    $session->query_safe('DELETE FROM many; COMMIT');
    $session->quit;
}
$twins->run('ALTER TABLE many DROP CONSTRAINT many_pkey; ANALYZE many');
$twins->same_text('a long transaction, spilled', settings => { logical_decoding_work_mem => '64kB' });

# The DELETE has the index open, and sleeps between two rows without looking at the catalog.
$twins->run(<<'SQL');
CREATE TABLE slow (v text, id int NOT NULL);
CREATE UNIQUE INDEX identity ON slow (id);
ALTER TABLE slow REPLICA IDENTITY USING INDEX identity;
INSERT INTO slow SELECT 'v', g FROM generate_series(1, 3) g;
SQL
$twins->new_slots;
for my $node ($twins->nodes) {
    my $database = $twins->database;
    my $gate = $node->background_psql($database);
    my $waiting = sub { wait_until($node, $database, "SELECT count(*) = 1 FROM pg_stat_activity WHERE wait_event = '$_[0]'") };

    $gate->query_safe('SELECT pg_advisory_lock(2)');
    my $deleter = start_query($node, $database, 'DELETE FROM slow WHERE pg_advisory_xact_lock(id) IS NOT NULL;');
    $waiting->('advisory');
    my $dropper = start_query($node, $database, 'DROP INDEX CONCURRENTLY identity;');
    $waiting->('virtualxid');
    $gate->quit;
    $_->query_safe('SELECT') for $deleter, $dropper;
    $_->quit for $deleter, $dropper;
}
$stream = $twins->same_text('an index that is dropped beside a slow DELETE');
is(scalar(grep { /DELETE: id\[integer\]/ } @{$stream}), 3, 'stock sends every key');

done_testing();
