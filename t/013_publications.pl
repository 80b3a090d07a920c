# Partitions, row filters, column lists, origins and logical messages.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/lib";

use Formats qw(encrypted_formats);
use Nodes qw(major_version);
use Test::More;
use Twins;

sub partitions {
    my ($twins) = @_;

    $twins->run('CREATE PUBLICATION root FOR ALL TABLES WITH (publish_via_partition_root)');
    $twins->check('partitions: encrypted, with another column order, and plain', <<'SQL');
CREATE TABLE part (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
CREATE TABLE part_low PARTITION OF part FOR VALUES FROM (0) TO (100);
CREATE TABLE part_middle (v text, id int NOT NULL);
ALTER TABLE part ATTACH PARTITION part_middle FOR VALUES FROM (100) TO (200);
CREATE TABLE part_plain PARTITION OF part FOR VALUES FROM (200) TO (300) USING heap;
INSERT INTO part VALUES (1, 'low'), (2, 'low too'), (101, noise('middle', 100)), (201, 'plain');
COPY part (id) FROM PROGRAM 'seq 10 40 290';
UPDATE part SET v = v || '!' WHERE id IN (1, 101, 201);
UPDATE part SET id = 5 WHERE id = 2;
UPDATE part SET id = 150 WHERE id = 1;
UPDATE part SET id = 255 WHERE id = 101;
UPDATE part SET id = 55 WHERE id = 201;
DELETE FROM part WHERE id = 150;
TRUNCATE part;
SQL
    my $stream = $twins->same_stream('partitions through the root', publication_names => 'root');
    ok((grep { /^INSERT public.part N/ } @{$stream}), 'the root is what is published');
    return;
}

sub filters {
    my ($twins) = @_;

    $twins->run(<<'SQL');
CREATE TABLE keyed (id int PRIMARY KEY, v text);
CREATE TABLE whole (id int, color text, body text);
ALTER TABLE whole REPLICA IDENTITY FULL;
CREATE TABLE listed (id int PRIMARY KEY, secret text, shown text);
CREATE PUBLICATION even FOR TABLE keyed WHERE (id % 2 = 0), listed (id, shown);
CREATE PUBLICATION red FOR TABLE whole WHERE (color = 'red' AND body NOT LIKE 'no%');
SQL
    $twins->new_slots;
    $twins->run(<<'SQL');
INSERT INTO keyed SELECT g, 'row ' || g FROM generate_series(1, 6) g;
UPDATE keyed SET id = 12 WHERE id = 1;
UPDATE keyed SET id = 13 WHERE id = 2;
UPDATE keyed SET v = 'changed' WHERE id IN (3, 4);
DELETE FROM keyed WHERE id IN (5, 6);
INSERT INTO whole VALUES (1, 'red', 'a'), (2, 'blue', 'b'), (3, 'red', noise('c', 100)),
    (4, 'red', 'no' || noise('d', 100));
UPDATE whole SET color = CASE color WHEN 'red' THEN 'blue' ELSE 'red' END WHERE id < 3;
DELETE FROM whole WHERE id > 2;
INSERT INTO listed VALUES (1, noise('e', 100), noise('f', 100));
UPDATE listed SET secret = 'other';
DELETE FROM listed;
SQL
    for my $publications ('even', 'red', 'even,red') {
        $twins->same_stream("row filters and column lists of $publications",
            publication_names => $publications);
    }
    return;
}

sub generated_columns {
    my ($twins) = @_;

    $twins->run('CREATE PUBLICATION stored FOR ALL TABLES WITH (publish_generated_columns = stored)');
    $twins->check('virtual and stored generated columns', <<'SQL');
CREATE TABLE derived (id int PRIMARY KEY, half int GENERATED ALWAYS AS (id / 2) VIRTUAL,
    label text GENERATED ALWAYS AS ('number ' || id::text) STORED);
INSERT INTO derived VALUES (10);
UPDATE derived SET id = 20;
SQL
    $twins->same_stream('published generated columns', publication_names => 'stored');
    return;
}

sub origins {
    my ($twins) = @_;

    my $stream = $twins->check('changes with an origin', <<'SQL');
SELECT pg_replication_origin_create('elsewhere');
SELECT pg_replication_origin_session_setup('elsewhere');
BEGIN;
SELECT pg_replication_origin_xact_setup('0/ABCDEF', now());
INSERT INTO keyed VALUES (20, noise('remote', 100));
COPY keyed (id) FROM PROGRAM 'seq 30 32';
UPDATE keyed SET id = 21 WHERE id = 20;
DELETE FROM keyed WHERE id = 30;
COMMIT;
SELECT pg_replication_origin_session_reset();
SELECT pg_replication_origin_drop('elsewhere');
INSERT INTO keyed VALUES (22, noise('local', 100));
SQL
    ok((grep { /^ORIGIN .* elsewhere$/ } @{$stream}), 'the origin is named');
    $twins->same_text('changes with an origin left out', 'only-local' => 1);
    $twins->same_stream('changes with an origin left out', origin => 'none')
      if major_version($twins->stock_node) >= 16;
    return;
}

sub messages {
    my ($twins) = @_;

    $twins->check('logical messages not asked for', <<'SQL');
BEGIN;
SELECT pg_logical_emit_message(true, 'app', 'before');
INSERT INTO keyed VALUES (40, noise('between', 100));
SELECT pg_logical_emit_message(false, 'app', 'at once');
SELECT pg_logical_emit_message(true, 'app', 'after');
COMMIT;
SQL
    my $stream = $twins->same_stream('logical messages', messages => 'true');
    is(scalar(grep { /^MESSAGE/ } @{$stream}), 3, 'all three messages are sent');

    # A user's message stays a user's message, whatever it imitates and wherever it falls.
    $twins->check('forged messages not asked for', <<'SQL');
CREATE FUNCTION forge() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_logical_emit_message(transactional, prefix, content)
    FROM unnest('{t,f}'::bool[]) transactional,
        unnest(ARRAY['', 'tdeoutput', 'tde_heap', 'pg_tde']) prefix,
        unnest(ARRAY['', '\x00', decode(repeat('ff', 64), 'hex'), decode(noise('x', 2), 'hex')]) content;
    RETURN NEW;
END $$;
CREATE TRIGGER forge BEFORE INSERT OR UPDATE ON keyed FOR EACH ROW EXECUTE FUNCTION forge();
INSERT INTO keyed VALUES (41, noise('real', 100)), (42, 'small');
UPDATE keyed SET id = 43 WHERE id = 41;
SQL
    $twins->same_stream('forged messages', messages => 'true');
    return;
}

for my $format (encrypted_formats()) {
    my $twins = Twins->new($format);
    partitions($twins);
    filters($twins);
    generated_columns($twins) if major_version($twins->stock_node) >= 18;
    origins($twins);
    messages($twins);
}

done_testing();
