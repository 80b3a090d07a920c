# Compressed and external values.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/lib";

use Formats qw(encrypted_formats);
use Nodes qw(has_lz4);
use Test::More;
use Twins;

sub storage_kinds {
    my ($twins) = @_;

    $twins->check('uncompressed values, on and off chunk boundaries', <<'SQL');
CREATE TABLE docs (id int PRIMARY KEY, squeezed text COMPRESSION pglz, raw text, n int);
ALTER TABLE docs ALTER raw SET STORAGE EXTERNAL;
INSERT INTO docs (id, raw) VALUES (1, noise('a', 200)), (2, left(noise('b', 125), 3992)),
    (3, left(noise('c', 125), 3993)), (4, noise('d', 2200));
SQL

    $twins->check('pglz, inside and outside the row, and beside an uncompressed value', <<'SQL');
INSERT INTO docs (id, squeezed) VALUES (5, repeat('abc', 1500)), (6, repeat(noise('e', 12), 900));
INSERT INTO docs VALUES (7, repeat(noise('f', 12), 700), noise('g', 90), 7);
SQL

  SKIP: {
        skip 'this server is built without lz4', 1 if !has_lz4($twins->stock_node);
        $twins->check('lz4, inside and outside the row', <<'SQL');
CREATE TABLE fast (id int PRIMARY KEY, v text COMPRESSION lz4);
INSERT INTO fast VALUES (1, repeat('xyz', 1500)), (2, repeat(noise('h', 150), 6));
UPDATE fast SET v = repeat(noise('i', 110), 5) WHERE id = 2;
SQL
    }

    $twins->check('short values moved out of a wide row, and storage MAIN', <<'SQL');
SELECT format('CREATE TABLE wide (%s)', string_agg('c' || g || ' text', ', ')),
    format('INSERT INTO wide VALUES (%s)', string_agg(format('noise(%L, 3)', g), ', '))
    FROM generate_series(1, 40) g \gexec
CREATE TABLE main (id int PRIMARY KEY, v text);
ALTER TABLE main ALTER v SET STORAGE MAIN;
INSERT INTO main VALUES (1, noise('inside', 150)), (2, noise('outside', 400));
SQL
    return;
}

sub changes_of_values {
    my ($twins) = @_;

    my $stream = $twins->check('unchanged, replaced, removed and copied values', <<'SQL');
UPDATE docs SET n = 1 WHERE id = 1;
UPDATE docs SET raw = noise('j', 100) WHERE id = 7;
UPDATE docs SET raw = NULL WHERE id = 2;
DELETE FROM docs WHERE id = 3;
INSERT INTO docs SELECT 8, squeezed, raw FROM docs WHERE id = 7;
UPDATE main SET id = 3 WHERE id = 2;
SQL
    ok((grep { /^UPDATE .*unchanged/ } @{$stream}), 'some values are sent as unchanged');

    $twins->check('values within COPY', <<'SQL');
CREATE TABLE copied (id int PRIMARY KEY, v text);
SELECT current_setting('data_directory') || '/rows.txt' AS file \gset
COPY (SELECT g, CASE g % 3 WHEN 0 THEN rpad('small', 1500, '.') WHEN 1 THEN noise(g::text, 100)
    ELSE repeat(noise(g::text, 12), 500) END FROM generate_series(1, 30) g) TO :'file';
COPY copied (id, v) FROM :'file';
SQL

    $twins->check('values within savepoints', <<'SQL');
BEGIN;
INSERT INTO docs (id, raw) VALUES (10, noise('kept', 100));
SAVEPOINT undone;
INSERT INTO docs (id, raw) VALUES (11, noise('undone', 100));
ROLLBACK TO undone;
DO $$ BEGIN
    INSERT INTO docs (id, raw) VALUES (10, noise('duplicate', 100));
EXCEPTION WHEN unique_violation THEN
    INSERT INTO docs (id, raw) VALUES (12, noise('instead', 100));
END $$;
RELEASE undone;
UPDATE docs SET n = 2 WHERE id = 10;
COMMIT;
SQL

    $twins->check('values that are vacuumed away before they are decoded', <<'SQL');
INSERT INTO docs VALUES (20, repeat(noise('k', 12), 900), noise('l', 100));
UPDATE docs SET n = 3 WHERE id = 20;
DELETE FROM docs WHERE id = 20;
VACUUM docs;
INSERT INTO docs (id, raw) VALUES (21, noise('m', 100));
SQL

    $twins->check('encrypted and plain values in one transaction', <<'SQL');
CREATE TABLE open_docs (LIKE docs INCLUDING ALL) USING heap;
WITH sealed AS (INSERT INTO docs (id, raw) SELECT g, noise('n' || g, 100)
    FROM generate_series(30, 32) g RETURNING id)
INSERT INTO open_docs (id, raw) SELECT id, noise('o' || id, 100) FROM sealed;
SQL
    return;
}

# pg_tde crashes on these.
sub values_in_old_rows {
    my ($twins) = @_;

    $twins->check('external values in old rows and in old keys', <<'SQL');
ALTER TABLE docs REPLICA IDENTITY FULL;
UPDATE docs SET n = 4 WHERE id = 7;
UPDATE docs SET raw = noise('p', 100) WHERE id = 7;
DELETE FROM docs WHERE id = 7;
CREATE TABLE long_key (k text PRIMARY KEY, n int);
ALTER TABLE long_key ALTER k SET STORAGE EXTERNAL;
INSERT INTO long_key VALUES (noise('q', 70), 1);
UPDATE long_key SET n = 2;
UPDATE long_key SET k = noise('r', 70);
DELETE FROM long_key;
SQL
    return;
}

for my $format (encrypted_formats()) {
    my $twins = Twins->new($format);
    storage_kinds($twins);
    changes_of_values($twins);
    values_in_old_rows($twins) if $format ne 'pg_tde';
}

done_testing();
