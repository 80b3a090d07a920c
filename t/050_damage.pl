# Changed bytes on disk give an error that names the table and the position, never wrong data.
use strict;
use warnings;

use Files qw(write_file table_file);
use PostgreSQL::Test::Utils;
use TdeHeap qw(encrypted_node fails_like contents);
use Test::More;

my $CHUNK_HEADER = 12;    # value id, chunk number, length word
my %PARTS = (format => 0, key_id => 1, nonce => 9, ciphertext => 21, tag => -1);
my @TOASTED = qw(flipped reordered exchanged);

# Page checksums, where they are on, would speak first.
my $node = encrypted_node('damaged', conf => 'ignore_checksum_failure = on');
$node->safe_psql('db', 'CREATE EXTENSION pageinspect');
$node->safe_psql('db', <<"SQL") for sort keys %PARTS;
CREATE TABLE $_ (id int PRIMARY KEY, note text);
INSERT INTO $_ VALUES (1, 'intact'), (2, 'damaged');
SQL
$node->safe_psql('db', <<"SQL") for @TOASTED;
CREATE TABLE $_ (id int PRIMARY KEY, large text);
ALTER TABLE $_ ALTER large TYPE bytea USING NULL, ALTER large SET STORAGE EXTERNAL;
INSERT INTO $_ VALUES (1, substr(noise('1', 130)::bytea, 1, 2 * 1959));
INSERT INTO $_ SELECT 2, overlay(large PLACING 'other' FROM 1) FROM $_;
SQL
my $intact = contents($node, 'db');

# For each item on a relation's first page: its file, and the start and length of what it holds.
sub items {
    my ($relation, $skipped) = @_;
    my $file = table_file($node, 'db', $relation);
    my $rows = $node->safe_psql('db', <<"SQL");
SELECT lp_off + t_hoff + $skipped, lp_len - t_hoff - $skipped
    FROM heap_page_items(get_raw_page('$relation', 0)) ORDER BY lp
SQL
    return [ map { [ $file, split /[|]/ ] } split /\n/, $rows ];
}

sub chunks {
    my ($table) = @_;
    my $toast = $node->safe_psql('db',
        "SELECT reltoastrelid::regclass FROM pg_class WHERE relname = '$table'");
    return items($toast, $CHUNK_HEADER);
}

sub flip {
    my ($item, $at) = @_;
    my ($file, $start, $length) = @{$item};
    my $bytes = slurp_file($file);

    vec($bytes, $start + $at % $length, 8) ^= 1;
    write_file($file, $bytes);
    return;
}

sub swap {
    my ($one, $other) = @_;
    my ($file, $start, $length) = @{$one};
    my $bytes = slurp_file($file);

    substr $bytes, $start, $length,
      substr $bytes, $other->[1], $length, substr $bytes, $start, $length;
    write_file($file, $bytes);
    return;
}

my %rows = map { $_ => items($_, 0) } keys %PARTS;
my %chunks = map { $_ => chunks($_) } @TOASTED;
my $first_key = items('tde_heap.key_store', 0)->[1];

# Doing this twice undoes it.
sub toggle_damage {
    $node->stop;
    flip($rows{$_}[1], $PARTS{$_}) for keys %PARTS;
    flip($chunks{flipped}[1], 1000);
    swap(@{ $chunks{reordered} }[ 0, 1 ]);
    swap(@{ $chunks{exchanged} }[ 1, 3 ]);
    $node->start;
    return;
}

sub bad_row {
    my ($table) = @_;
    return qr/XX001: could not read row \(0,2\) of table "public\.$table": .*HINT: /s;
}

sub bad_chunk {
    my ($table, $number) = @_;
    return qr/XX001: could not read chunk $number of TOAST value \d+ of table "public\.$table"/;
}

toggle_damage();
fails_like($node, 'db', "TABLE $_", bad_row($_), "a bit of a row's $_") for sort keys %PARTS;
fails_like($node, 'db', "SET enable_indexscan = off; SET enable_bitmapscan = off; SELECT count(*) FROM $_",
    bad_row($_), "counting finds a bit of a row's $_")
  for sort keys %PARTS;
fails_like($node, 'db', $_, bad_row('tag'))
  for 'SET enable_seqscan = off; SELECT note FROM tag WHERE id = 2', 'COPY tag TO stdout',
  "UPDATE tag SET note = ''", 'CREATE INDEX ON tag (note)', 'ANALYZE tag', 'VACUUM FULL tag',
  'CLUSTER tag USING tag_pkey', 'ALTER TABLE tag SET ACCESS METHOD heap';
is($node->safe_psql('db', 'SET enable_seqscan = off; SELECT note FROM tag WHERE id = 1'),
    'intact', 'the row beside it can be read');

fails_like($node, 'db', 'TABLE flipped', bad_chunk('flipped', 1), 'a bit of a chunk');
fails_like($node, 'db', 'SELECT substr(large, 1960, 1) FROM flipped',
    bad_chunk('flipped', 1), 'a slice of that chunk');
is( $node->safe_psql(
        'db', "SELECT substr(large, 1, 1959) = left(noise('1', 130), 1959)::bytea FROM flipped"),
    "t\nf",
    'a slice of the chunk before it can be read');
fails_like($node, 'db', 'VACUUM FULL flipped', bad_chunk('flipped', 1));
fails_like($node, 'db', 'TABLE reordered', bad_chunk('reordered', 0), 'chunks out of order');
fails_like($node, 'db', 'TABLE exchanged', bad_chunk('exchanged', 1), "another value's chunk");

toggle_damage();
is(contents($node, 'db'), $intact, 'with the bytes put back, nothing is lost');

my ($owner) = sort keys %PARTS;
for my $is_damaged (1, 0) {
    $node->stop;
    flip($first_key, 50);
    $node->start;
    next if !$is_damaged;
    fails_like($node, 'db', "TABLE $owner", qr/XX001: .*"public\.$owner"/, 'a damaged wrapped key');
    is($node->safe_psql('db', 'SELECT count(note) FROM tag'), 2, 'spares the other tables');
    fails_like($node, 'db', "SELECT tde_heap.set_principal_key('second')",
        qr/XX001/, 'and is not wrapped again as if it were sound');
}
is(contents($node, 'db'), $intact, 'with the key put back, nothing is lost');

my $discard = "SELECT tde_heap.discard_damaged_row('tag', '(0,2)')";
fails_like($node, 'db', $discard, qr/55000: the row is not damaged/);
fails_like($node, 'db', "SELECT tde_heap.discard_damaged_row('pg_am', '(0,1)')", qr/42809/);
toggle_damage();
is($node->safe_psql('db', "$discard; VACUUM tag; VACUUM FULL tag; TABLE tag"),
    "\n1|intact", 'a table reads again once its damaged row is discarded');

done_testing();
