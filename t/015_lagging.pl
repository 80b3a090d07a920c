# A row is decoded with the definition and the key that held when it was written.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/lib";

use Formats qw(encrypted_formats);
use Test::More;
use Twins;

my $create = <<'SQL';
CREATE TABLE t (id int PRIMARY KEY, a text, n int, b text);
INSERT INTO t VALUES (0, 'first', 0, noise('first', 100));
SQL

sub writes {
    my ($id) = @_;
    return <<"SQL";
INSERT INTO t VALUES ($id, 'small', 1, 'row'), (-$id, 'large', 2, repeat(noise('$id', 12), 900));
UPDATE t SET n = 3 WHERE id = -$id;
DELETE FROM t WHERE id = $id;
SQL
}

# SET ACCESS METHOD does nothing to a twin. With this, both streams describe the table again.
my $resend_definition = 'SET (fillfactor = 99)';

my $again = "DROP TABLE t; $create";
my %events = (
    'a rotation' => ':rotate;',
    'TRUNCATE' => 'TRUNCATE t;',
    'TRUNCATE and rotations' => ':rotate; TRUNCATE t; :rotate;',
    'VACUUM FULL' => 'VACUUM FULL t;',
    'CLUSTER between rotations' => ':rotate; CLUSTER t USING t_pkey; :rotate;',
    'a change of type' => 'ALTER TABLE t ALTER n TYPE bigint;',
    'a rolled-back rewrite' => 'BEGIN; ALTER TABLE t ALTER n TYPE bigint; ROLLBACK;',
    'SET UNLOGGED and back' => 'ALTER TABLE t SET UNLOGGED; ALTER TABLE t SET LOGGED;',
    'SET ACCESS METHOD heap' => "ALTER TABLE t SET ACCESS METHOD heap, $resend_definition;",
    'SET TABLESPACE' => 'ALTER TABLE t SET TABLESPACE elsewhere;',
    'SET TABLESPACE and a rotation' => 'ALTER TABLE t SET TABLESPACE elsewhere; :rotate;',
    'DROP' => $again,
    'DROP between rotations' => ":rotate; $again :rotate;",
);

# The key of a table older than its slot is not in the WAL that the slot has passed. Once pg_tde
# frees it, it is left in a later record or, unlabelled, in the data file.
sub storage_events {
    my ($twins) = @_;

    for my $event (sort keys %events) {
        my $workload = writes(1) . $events{$event} . writes(2);

        $twins->run("DROP TABLE IF EXISTS t; :rotate; $create");
        $twins->new_slots;
        $twins->run($workload);
        $twins->same_stream("$event, on a table older than the slot");

        $twins->new_slots;
        $twins->run("$again $workload :rotate;");
        $twins->same_stream("$event, on a table younger than the slot");
    }
    return;
}

sub definitions {
    my ($twins) = @_;

    $twins->check('columns added, dropped and renamed', <<'SQL');
CREATE TABLE shape (id int PRIMARY KEY, a text, b int, c text);
INSERT INTO shape VALUES (1, 'a1', 1, 'c1'), (2, 'a2', 2, 'c2');
ALTER TABLE shape DROP a;
INSERT INTO shape VALUES (3, 3, 'c3');
ALTER TABLE shape ADD d int DEFAULT 99, ADD e text;
UPDATE shape SET b = 10 WHERE id = 1;
BEGIN;
INSERT INTO shape VALUES (4, 4, 'c4', 4, noise('e4', 100));
ALTER TABLE shape DROP b;
INSERT INTO shape VALUES (5, 'c5', 5, 'e5');
COMMIT;
ALTER TABLE shape REPLICA IDENTITY FULL;
UPDATE shape SET e = 'the old row is short' WHERE id = 2;
ALTER TABLE shape RENAME c TO renamed;
ALTER TABLE shape RENAME TO reshaped;
DELETE FROM reshaped WHERE id = 3;
SQL

    $twins->check('a TOAST relation added later, and a heap converted', <<"SQL");
CREATE TABLE grown (id int PRIMARY KEY);
INSERT INTO grown VALUES (1);
ALTER TABLE grown ADD v text;
INSERT INTO grown VALUES (2, noise('grown', 100));
CREATE TABLE converted (id int PRIMARY KEY, v text) USING heap;
INSERT INTO converted VALUES (1, noise('plain', 100));
ALTER TABLE converted SET ACCESS METHOD :am, $resend_definition;
INSERT INTO converted VALUES (2, noise('sealed', 100));
SQL

    $twins->check('a whole life in one transaction, and a materialized view', <<'SQL');
BEGIN;
CREATE TABLE brief (id int PRIMARY KEY, v text);
INSERT INTO brief VALUES (1, noise('one', 100));
ALTER TABLE brief ALTER id TYPE bigint;
INSERT INTO brief VALUES (2, noise('two', 100));
DROP TABLE brief;
COMMIT;
CREATE MATERIALIZED VIEW summary AS SELECT id, v FROM grown;
REFRESH MATERIALIZED VIEW summary;
INSERT INTO grown VALUES (3, noise('last', 100));
SQL
    return;
}

# Each read is a new session that starts further on, and the last follows a crash.
sub resuming {
    my ($twins) = @_;

    $twins->new_slots;
    $twins->run($again . writes(1));
    $twins->same_stream('a slot that is consumed', consume => 1);
    $twins->run(writes(2) . 'VACUUM FULL t; CHECKPOINT;' . writes(3));
    $twins->run(<<'SQL');
SELECT pg_replication_slot_advance(slot_name, pg_current_wal_flush_lsn())
    FROM pg_replication_slots WHERE database = current_database();
CHECKPOINT;
SQL
    $twins->run(writes(4) . ':rotate; TRUNCATE t;' . writes(5));
    $twins->same_stream('a slot that is advanced');

    $twins->new_slots;
    $twins->run(writes(6) . $again . writes(7));
    for my $node ($twins->encrypted_nodes) {
        $node->stop('immediate');
        $node->start;
    }
    $twins->run(writes(8));
    $twins->same_stream('a slot that lags behind a crash');
    return;
}

for my $format (encrypted_formats()) {
    my $twins = Twins->new($format, conf => 'allow_in_place_tablespaces = on');
    $twins->run(<<'SQL');
SELECT 'CREATE TABLESPACE elsewhere LOCATION '''''
    WHERE NOT EXISTS (SELECT FROM pg_tablespace WHERE spcname = 'elsewhere') \gexec
SQL
    storage_events($twins);
    definitions($twins);
    resuming($twins);
}

done_testing();
