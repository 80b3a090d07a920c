# Inserts, COPY, updates, deletes and upserts, under every replica identity.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/lib";

use Background qw(start_query wait_until);
use Formats qw(encrypted_formats pg_tde_is_real);
use Test::More;
use Twins;

sub inserts {
    my ($twins) = @_;

    my $stream = $twins->check('fixed-width and text rows', <<'SQL');
CREATE TABLE fixed (id int PRIMARY KEY, n bigint, f float8, ok bool);
CREATE TABLE notes (id int PRIMARY KEY, title text, body text, stars smallint);
INSERT INTO fixed VALUES (1, 100, 0.5, true), (2, -9223372036854775808, 'NaN', NULL);
INSERT INTO notes VALUES (1, 'hello', 'world', 5), (2, '', NULL, NULL),
    (3, 'naïve 東京', repeat('long ', 60), -1), (4, E'tab\tquote''\n', noise('n', 40), 0);
SQL
    ok((grep { $_ eq "INSERT public.notes N('1', 'hello', 'world', '5')" } @{$stream}),
        'the compared lines hold the values');

    $twins->check('many types, and rows without data', <<'SQL');
CREATE TYPE mood AS ENUM ('low', 'high');
CREATE TYPE pair AS (a int, b text);
CREATE DOMAIN positive AS int CHECK (VALUE > 0);
CREATE TABLE kinds (b bool, i2 smallint, num numeric, c "char", ch char(5), bin bytea, ttz timetz,
    iv interval, u uuid, jb jsonb, ia int[], ta text[], ip inet, mac macaddr, bits varbit, pt point,
    r int4range, tsv tsvector, nm name, m mood, p pair, pos positive);
INSERT INTO kinds VALUES (true, -32768, 1234567890.0123456789, 'x', 'ab', '\x00ff10', '12:00+05:30',
    '1 year 03:04:05', md5('u')::uuid, '{"k": [null]}', '{{1,2},{3,NULL}}', '{one,"two words"}',
    '2001:db8::1/64', '08:00:2b:01:02:03', B'10110', '(1.5,-2)', '[1,10)', 'quick:1', 'a_name',
    'high', (7, 'seven'), 42);
INSERT INTO kinds (i2, ia, pos) VALUES (1, '{}', 1), (NULL, NULL, NULL);
CREATE TABLE no_columns ();
INSERT INTO no_columns DEFAULT VALUES;
CREATE TABLE derived (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED);
INSERT INTO derived VALUES (21);
CREATE TABLE selected AS SELECT g, 'row ' || g AS v FROM generate_series(1, 3) g;
SQL

    $twins->check('offsets and blocks above 255, and full-page images', <<'SQL');
CREATE TABLE tiny (a int);
INSERT INTO tiny SELECT CASE WHEN g > 260 THEN g END FROM generate_series(1, 270) g;
CREATE TABLE tall (id int PRIMARY KEY, pad text) WITH (fillfactor = 10);
INSERT INTO tall SELECT g, rpad(g::text, 420, '-') FROM generate_series(1, 270) g;
CHECKPOINT;
UPDATE tall SET id = -id WHERE id = 260;
INSERT INTO fixed VALUES (3, 3, 3, true);
COPY tiny FROM PROGRAM 'seq 3';
SQL

    $twins->check('COPY into fresh, part-filled and vacuumed pages, and frozen', <<'SQL');
CREATE TABLE bulk (id int PRIMARY KEY, v text DEFAULT 'filler');
COPY bulk (id) FROM PROGRAM 'seq 1 1200';
COPY bulk (id) FROM PROGRAM 'seq 2001 2010';
DELETE FROM bulk WHERE id % 9 = 0;
VACUUM bulk;
\connect
COPY bulk (id) FROM PROGRAM 'seq 3001 3100';
BEGIN;
TRUNCATE bulk;
COPY bulk (id) FROM PROGRAM 'seq 1 300' WITH (FREEZE);
COMMIT;
SQL
    return;
}

sub updates {
    my ($twins) = @_;

    $twins->check('HOT updates, key changes, moves to other pages, and deletes', <<'SQL');
UPDATE fixed SET n = n + 1 WHERE id = 1;
UPDATE fixed SET id = 11 WHERE id = 1;
UPDATE notes SET title = NULL, body = 'new' WHERE id = 3;
DELETE FROM notes WHERE id = 4;
CREATE TABLE mover (id int PRIMARY KEY, v text);
ALTER TABLE mover ALTER v SET STORAGE PLAIN;
INSERT INTO mover SELECT g, noise('m' || g, 30) FROM generate_series(1, 7) g;
UPDATE mover SET v = noise('grown', 150) WHERE id = 2;
UPDATE mover SET id = 33, v = noise('moved', 140) WHERE id = 3;
ALTER TABLE mover REPLICA IDENTITY FULL;
UPDATE mover SET v = noise('full', 140) WHERE id = 4;
SQL

    $twins->check('replica identities FULL and USING INDEX, and a text key', <<'SQL');
CREATE TABLE whole (a int, b text, c numeric, d text);
ALTER TABLE whole REPLICA IDENTITY FULL;
INSERT INTO whole VALUES (1, 'one', 1.1, 'x'), (2, NULL, 2.2, repeat('squeezed ', 400)),
    (3, noise('external', 130), NULL, 'y');
UPDATE whole SET b = 'changed', a = a + 10 WHERE a < 3;
DELETE FROM whole WHERE a = 12;
DELETE FROM whole WHERE a = 3;
CREATE TABLE indexed (flag bool NOT NULL, seq bigint NOT NULL, region smallint NOT NULL,
    code uuid NOT NULL, memo text);
CREATE UNIQUE INDEX identity ON indexed (code, region);
ALTER TABLE indexed REPLICA IDENTITY USING INDEX identity;
INSERT INTO indexed SELECT g = 2, g, g, md5(g::text)::uuid, nullif('memo' || g, 'memo2')
    FROM generate_series(1, 4) g;
UPDATE indexed SET memo = 'same key' WHERE seq = 1;
UPDATE indexed SET region = region + 100 WHERE seq IN (2, 3);
DELETE FROM indexed WHERE seq = 4;
CREATE TABLE text_key (k text PRIMARY KEY, v text, n int);
INSERT INTO text_key VALUES ('apple', 'red', 1), ('pear', 'green', 2);
UPDATE text_key SET v = 'yellow' WHERE k = 'apple';
DELETE FROM text_key WHERE k = 'pear';
SQL

    $twins->check('replica identity NOTHING', <<'SQL');
ALTER PUBLICATION pub SET (publish = 'insert');
CREATE TABLE anonymous (id int PRIMARY KEY, v text);
ALTER TABLE anonymous REPLICA IDENTITY NOTHING;
INSERT INTO anonymous VALUES (1, 'one');
UPDATE anonymous SET id = 2;
DELETE FROM anonymous;
ALTER PUBLICATION pub SET (publish = 'insert, update, delete, truncate');
SQL

    $twins->check('TRUNCATE', <<'SQL');
TRUNCATE fixed, notes RESTART IDENTITY;
BEGIN;
INSERT INTO notes VALUES (1, 'old file');
TRUNCATE notes CASCADE;
INSERT INTO notes VALUES (2, 'new file');
TRUNCATE notes;
INSERT INTO notes VALUES (3, 'same file, emptied in place');
COMMIT;
SQL
    return;
}

# pg_tde crashes on these, or logs too little to decode them.
sub updates_beyond_pg_tde {
    my ($twins) = @_;

    $twins->check('key changes whatever the shape of the row', <<'SQL');
UPDATE text_key SET k = 'quince';
UPDATE notes SET id = 4, body = 'more';
CREATE TABLE shifted (opt int, label text, id int PRIMARY KEY);
INSERT INTO shifted VALUES (5, 'a', 1), (NULL, NULL, 2);
UPDATE shifted SET id = id + 10;
CREATE TABLE unstored (n int);
INSERT INTO unstored VALUES (1);
ALTER TABLE unstored ADD id int PRIMARY KEY DEFAULT 77;
UPDATE unstored SET id = 78;
SQL
    return;
}

# The first index stalls the upsert between its speculative insertion and the unique index.
sub lose_race {
    my ($twins, $id, $value, $action) = @_;
    my $database = $twins->database;

    for my $node ($twins->nodes) {
        my $winner = $node->background_psql($database);
        $winner->query_safe('SELECT pg_advisory_lock(1)');
        my $loser = start_query($node, $database, <<"SQL");
BEGIN;
INSERT INTO raced VALUES ($id, $value) ON CONFLICT (id) DO $action;
INSERT INTO raced VALUES (-$id, noise('next', 140));
COMMIT;
SQL
        wait_until($node, $database, 'SELECT count(*) = 1 FROM pg_locks WHERE NOT granted');
        $winner->query_safe("INSERT INTO raced VALUES ($id, 'won'); SELECT pg_advisory_unlock(1)");
        $loser->query_safe('SELECT');
        $_->quit for $winner, $loser;
    }
    return;
}

sub upserts {
    my ($twins, $format) = @_;

    $twins->check('upserts and MERGE', <<'SQL');
CREATE TABLE ups (id int PRIMARY KEY, v text, hits int);
INSERT INTO ups VALUES (1, 'first', 1) ON CONFLICT (id) DO UPDATE SET hits = ups.hits + 1;
INSERT INTO ups VALUES (1, 'again', 1), (2, 'second', 1)
    ON CONFLICT (id) DO UPDATE SET v = excluded.v, hits = ups.hits + 1;
INSERT INTO ups VALUES (2, 'ignored', 0), (3, noise('u', 130), 1) ON CONFLICT DO NOTHING;
MERGE INTO ups USING (VALUES (1), (2), (4)) s (id) ON ups.id = s.id
    WHEN MATCHED AND ups.id = 1 THEN DELETE
    WHEN MATCHED THEN UPDATE SET hits = 50
    WHEN NOT MATCHED THEN INSERT VALUES (s.id, 'merged', 0);
CREATE TABLE raced (id int, v text);
CREATE FUNCTION stall(id int) RETURNS int IMMUTABLE LANGUAGE plpgsql
    AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN id; END';
CREATE INDEX ON raced (stall(id));
ALTER TABLE raced ADD PRIMARY KEY (id);
SQL

    $twins->new_slots;
    lose_race($twins, 1, q{'lost'}, q{UPDATE SET v = raced.v || ', then ' || excluded.v});
    my $stream = $twins->same_stream('an upsert that loses its race');
    ok((grep { /^UPDATE .*'won, then lost'/ } @{$stream}), 'the upsert did lose');

  SKIP: {
        skip 'the real pg_tde can crash when it takes back an external value', 1
          if $format eq 'pg_tde' && pg_tde_is_real();
        $twins->new_slots;
        lose_race($twins, 2, q{noise('lost', 150)}, 'NOTHING');
        lose_race($twins, 3, q{noise('lost', 150)}, 'UPDATE SET v = excluded.v');
        $twins->same_stream('upserts with external values that lose their races');
    }
    return;
}

for my $format (encrypted_formats()) {
    my $twins = Twins->new($format);
    inserts($twins);
    updates($twins);
    updates_beyond_pg_tde($twins) if $format ne 'pg_tde';
    upserts($twins, $format);
}

done_testing();
