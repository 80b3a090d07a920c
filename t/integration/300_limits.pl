# The widest row and very many subtransactions, on the smallest WAL segments.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/../lib";

use Formats qw(encrypted_formats);
use List::Util qw(uniq);
use PostgreSQL::Test::Utils;
use Test::More;
use Twins qw(is_stream);

my %twins = map { $_ => Twins->new($_) } encrypted_formats();

for my $node (uniq map { $_->nodes } values %twins) {
    $node->stop;
    system_or_bail('pg_resetwal', '--wal-segsize=1', $node->data_dir);
    $node->start;
    is($node->safe_psql('postgres', 'SHOW wal_segment_size'), '1MB', $node->name . ' has small segments');
}

sub same_table {
    my ($twins, $table, $name) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my ($expected, @got) = $twins->run(
        "SELECT count(*), md5(string_agg(t::text, ',' ORDER BY id)) FROM $table t HAVING count(*) > 0");

    is($_, $expected || 'some rows', "$name: the table reads") for @got;
    return;
}

# A list with an entry for each column but the key.
sub for_columns {
    my ($entry) = @_;
    return join ', ', map { $entry->($_) } 2 .. 1600;
}

sub check_columns {
    my ($twins, $name) = @_;
    my $columns = for_columns(sub { "c$_[0] " . ($_[0] % 4 ? 'int2' : 'text') });
    my $full = for_columns(sub { $_[0] % 4 ? $_[0] : "'$_[0]'" });
    my $sparse = for_columns(sub { $_[0] % 7 ? 'NULL' : $_[0] });
    my $external = for_columns(sub { $_[0] % 4 ? 'NULL' : "noise('$_[0]', 3)" });

    $twins->run("CREATE TABLE wide (id int PRIMARY KEY, $columns)");
    $twins->check($name, <<"SQL");
INSERT INTO wide VALUES (1, $full), (2, $sparse), (3, $external);
INSERT INTO wide (id, c1600) VALUES (4, noise('last', 200));
UPDATE wide SET c1600 = 'changed' WHERE id < 4;
UPDATE wide SET id = -id WHERE id = 1;
DELETE FROM wide WHERE id = 2;
SQL
    same_table($twins, 'wide', $name);
    return;
}

sub check_subtransactions {
    my ($twins, $name) = @_;

    $twins->run('CREATE TABLE nested (id int PRIMARY KEY, body text)');
    $twins->new_slots;
    $twins->run(<<'SQL');
DO $$
BEGIN
    FOR i IN 1 .. 10000 LOOP
        BEGIN
            INSERT INTO nested VALUES (i, noise(i::text, CASE WHEN i % 99 = 0 THEN 100 ELSE 1 END));
            ASSERT i % 10 <> 0;
        EXCEPTION WHEN assert_failure THEN NULL;
        END;
    END LOOP;
END $$;
SQL
    my %small = (settings => { logical_decoding_work_mem => '1MB' });
    my $stream = $twins->same_stream("$name, spilled", %small);
    is(scalar(grep { /^INSERT/ } @{$stream}), 9000, "$name: those that stayed are in the stream");
    $twins->same_stream("$name, streamed", %small, proto_version => 2, streaming => 'on', applied => 1);
    same_table($twins, 'nested', $name);
    return;
}

# Rows that fill most of a page, so that the end of a segment is nearly always within one.
sub check_segments {
    my ($twins, $name) = @_;

    $twins->run(<<'SQL');
CREATE TABLE spanning (id int PRIMARY KEY, inline text, external text);
ALTER TABLE spanning ALTER inline SET STORAGE plain;
SQL
    $twins->new_slots;
    $twins->run(<<'SQL');
INSERT INTO spanning SELECT g, repeat(md5(g::text), 240) FROM generate_series(1, 300) g;
SELECT pg_switch_wal();
INSERT INTO spanning VALUES (0, '', noise('longer than a segment', 40000));
SQL
    my $stream = $twins->same_stream($name, settings => { 'tdeoutput.position_cache' => 'off' });
    for my $slot ($twins->encrypted_slots) {
        is_stream(($slot->try_receive)[0] // [], $stream, "$name, through a walsender");
    }
    same_table($twins, 'spanning', $name);
    return;
}

for my $format (encrypted_formats()) {
    check_columns($twins{$format}, "$format, 1,600 columns");
    check_subtransactions($twins{$format}, "$format, 10,000 subtransactions");
    check_segments($twins{$format}, "$format, rows across segments");
}

done_testing();
