# Debian's wal2json and decoderbufs, which know nothing of encryption.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/../lib";

use Docs;
use PostgreSQL::Test::Utils;
use Sources;
use Test::More;

my ($libraries) = run_command([qw(pg_config --pkglibdir)]);
plan skip_all => "the plugins are packaged for Debian's server only"
  if !-e "$libraries/wal2json.so" && !$ENV{TDEOUTPUT_NO_SKIPS};

my $sources = Sources->new('logical_decoding_work_mem = 64kB');
my $page = Docs->new('consumers');

$sources->run($page->block('sql', 'Consumers') . $page->block('sql', 'Other plugins'));
for my $format ($sources->formats) {
    my $node = $sources->node($format);
    is($page->shell($node, 'wal2json'), $page->block('json', 'wal2json'), "$format: wal2json's example");
    like(
        $page->shell($node, 'decoderbufs'),
        qr/column_name\[diagnosis\].*rickets/,
        "$format: decoderbufs' example");
}

$sources->run(<<'SQL');
SELECT pg_create_logical_replication_slot(name, name)
    FROM unnest('{wal2json,decoderbufs}'::text[]) name;
CREATE TABLE visits (id int PRIMARY KEY, at timestamptz, fee numeric, tags text[], scan bytea, note text);
INSERT INTO visits VALUES (1, '2020-02-29 12:00Z', 1.5, '{a,NULL}', '\x00ff', 'naïve');
INSERT INTO visits (id, note) VALUES (2, noise('external', 200)), (3, repeat('compressed', 1000));
COPY visits (id) FROM PROGRAM 'seq 10 19';
BEGIN;
INSERT INTO visits (id, note) SELECT g, noise(g::text, 100) FROM generate_series(100, 149) g;
SAVEPOINT undone;
INSERT INTO visits (id, note) VALUES (0, noise('undone', 200));
ROLLBACK TO undone;
COMMIT;
UPDATE visits SET fee = 2 WHERE id = 2;
UPDATE patients SET id = -id WHERE id = 2;
DELETE FROM visits WHERE id = 3;
ALTER TABLE visits REPLICA IDENTITY FULL, DROP tags, ADD ward text DEFAULT 'east';
:rotate;
VACUUM FULL visits;
UPDATE visits SET fee = 3 WHERE id = 1;
DELETE FROM visits WHERE id = 100;
SQL
my $changes = 3 + 10 + 50 + 5;

sub messages {
    my ($node, $slot, @options) = @_;
    my $arguments = join '', map { ", '$_'" } @options;
    my $peek = "pg_logical_slot_peek_binary_changes('$slot', NULL, NULL$arguments)";
    return map { pack 'H*', $_ } split /\n/,
      $node->safe_psql('clinic', "SELECT encode(data, 'hex') FROM $peek");
}

# Transactions without rows differ: the key stores have their own.
for my $version (1, 2) {
    my $lines = $sources->same("wal2json's format $version",
        sub { [ grep { /"table":/ } messages($_[1], 'wal2json', 'format-version' => $version) ] });
    is(scalar(map { /"table":/g } @{$lines}), $changes, "format $version has every change");
}

# A message begins with two varints, the transaction's id and its time, and then names the table.
my $varint = qr/[\x80-\xff]*[\x00-\x7f]/;
my $rows = $sources->same("decoderbufs' messages",
    sub { [ map { /^\x08$varint\x10$varint(\x1a.*)/s } messages($_[1], 'decoderbufs') ] });
is(scalar @{$rows}, $changes, 'decoderbufs has every change');

done_testing();
