# The fast paths change no byte of a stream. With all of them off, pgoutput writes every message.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/lib";

use Formats qw(encrypted_formats format_node create_database);
use Receiver;
use Slot;
use Test::More;
use Twins qw(is_stream);

my $tables = <<'SQL';
CREATE TYPE mood AS ENUM ('calm', 'tëns');
CREATE TYPE pair AS (n int, word text);
CREATE DOMAIN positive AS bigint CHECK (VALUE > 0);
CREATE DOMAIN label AS varchar(20);
CREATE DOMAIN blob AS bytea;
CREATE TABLE typed (id int PRIMARY KEY, small int2, big int8, flag bool, words text, padded char(6),
    bounded varchar(9), raw bytea, doc json, docb jsonb, exact numeric, rough float8, at timestamptz,
    span interval, key uuid, list text[], one "char", ident name, feeling mood, couple pair,
    amount positive, tag label, lump blob, right_to aclitem, day date, local timestamp,
    single float4);
CREATE TABLE toasted (id int PRIMARY KEY, n int, words text, raw bytea, list text[]);
CREATE SCHEMA here;
CREATE TABLE here.t (id int PRIMARY KEY, v text NOT NULL, feeling mood, tag label);
CREATE TABLE keyed (id int PRIMARY KEY);
CREATE TABLE bystander (id int);
CREATE TABLE tree (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
CREATE TABLE leaf (v text, id int PRIMARY KEY);
CREATE TABLE computed (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED);
CREATE SEQUENCE ids;
DROP PUBLICATION pub;
CREATE PUBLICATION pub FOR TABLE typed, toasted, here.t, keyed, bystander, tree, computed;

-- pgoutput sends the first change of each kind itself, so each kind comes more than once.
CREATE PROCEDURE touch() LANGUAGE plpgsql SET search_path = here, there, public AS $$
DECLARE base int := nextval('ids') * 10;
BEGIN
    INSERT INTO keyed SELECT base + g FROM generate_series(1, 2) g;
    UPDATE keyed SET id = -id WHERE id > base;
    INSERT INTO t (id, v, feeling, tag)
        SELECT base + g, 'é' || base + g, enum_last(NULL::mood), 'tag' FROM generate_series(1, 4) g;
    UPDATE t SET v = v || '+' WHERE id > base;
    DELETE FROM t WHERE id > base + 1;
    INSERT INTO leaf SELECT 'leaf', base + g FROM generate_series(1, 2) g;
    INSERT INTO computed SELECT base + g FROM generate_series(1, 2) g;
END $$;
SQL

my $values = <<'SQL';
INSERT INTO typed SELECT g, small, big, g % 2 = 0, words, left(words, 3), left(words, 9), raw,
        json_build_object('k', words), jsonb_build_array(words, g), big / 7.0, big / 7.0,
        timestamptz '2020-02-29Z' + g * interval '1 h', g * interval '1 day 1 s', md5(words)::uuid,
        ARRAY[words, NULL], 'c', words, 'tëns', (g, words)::pair, abs(g::int8) + 1, left(words, 20),
        raw, makeaclitem(0, 10, 'SELECT', false), date '2020-02-29' + g,
        timestamp '2020-02-29' + g * interval '0.25 s', small / 7.0
    FROM (VALUES (1, 1, 1::int8, 'first', '\x01'::bytea), (0, 0, 0, '', ''),
        (-1, -32768, -9223372036854775808, 'crème brûlée', '\x005c27ff80'),
        (2, 32767, 9223372036854775807, E'tab\t"quote"\\\n', 'plain')) v (g, small, big, words, raw);
INSERT INTO typed (id) VALUES (-2147483648), (2147483647);
UPDATE typed SET flag = NOT flag;
ALTER TABLE typed REPLICA IDENTITY FULL;
DELETE FROM typed;

INSERT INTO toasted SELECT g, 0, words, convert_to(words, 'UTF8'), ARRAY[words]
    FROM unnest(ARRAY['short', repeat('é', 3000), 'é' || noise('external', 200),
        repeat(noise('both', 25), 300)]) WITH ORDINALITY v (words, g);
UPDATE toasted SET n = 1;
UPDATE toasted SET words = words || 'é';
SQL

# pg_tde cannot write this.
my $external_old_values = <<'SQL';
ALTER TABLE toasted REPLICA IDENTITY FULL;
UPDATE toasted SET n = 2;
DELETE FROM toasted;
SQL

# Each alters what pgoutput sends for the next row. Together they end where they began.
my @changes = split /\n/, <<'SQL';
ALTER TABLE here.t ADD extra int DEFAULT 7
ALTER TABLE here.t ALTER extra TYPE text
ALTER TABLE here.t RENAME extra TO spare
ALTER TABLE here.t DROP spare
ALTER TABLE here.t REPLICA IDENTITY FULL
ALTER TABLE here.t REPLICA IDENTITY DEFAULT
ALTER TABLE here.t ADD derived int GENERATED ALWAYS AS (id + 1) STORED
ALTER TABLE here.t DROP derived
TRUNCATE here.t
ALTER TYPE mood RENAME VALUE 'tëns' TO 'wild'
ALTER TYPE mood RENAME VALUE 'wild' TO 'tëns'
ALTER DOMAIN label RENAME TO caption
ALTER DOMAIN caption RENAME TO label
ALTER SCHEMA here RENAME TO there
ALTER SCHEMA there RENAME TO here
ALTER PUBLICATION pub SET (publish = 'insert')
ALTER PUBLICATION pub SET (publish = 'insert, update, delete, truncate')
ALTER PUBLICATION pub DROP TABLE here.t
ALTER PUBLICATION pub ADD TABLE here.t WHERE (id % 2 = 1)
ALTER PUBLICATION pub DROP TABLE here.t; ALTER PUBLICATION pub ADD TABLE here.t (id, v)
ALTER PUBLICATION pub DROP TABLE here.t; ALTER PUBLICATION pub ADD TABLES IN SCHEMA here
ALTER PUBLICATION pub DROP TABLES IN SCHEMA here
ALTER PUBLICATION pub ADD TABLE here.t
ALTER TABLE tree ATTACH PARTITION leaf DEFAULT
ALTER PUBLICATION pub SET (publish_via_partition_root)
ALTER PUBLICATION pub SET (publish_via_partition_root = false)
ALTER TABLE tree DETACH PARTITION leaf
SQL
my $changing = join '', "CALL touch();\n", map { "$_;\nCALL touch();\n" } @changes;

# Large enough to be streamed. Another session commits between the two parts.
my $large_start = <<'SQL';
BEGIN;
INSERT INTO bystander SELECT generate_series(1, 700);
SAVEPOINT undone;
INSERT INTO bystander SELECT generate_series(1, 700);
ROLLBACK TO undone;
SQL
my $large_end = <<'SQL';
COPY bystander FROM PROGRAM 'seq 700';
COMMIT;
SQL

# Each BEGIN but the first few is written directly, unless an origin or a message comes with it.
my $small_transactions = <<'SQL';
SELECT format('INSERT INTO bystander VALUES (%s)', g) FROM generate_series(1, 4) g \gexec
BEGIN; SELECT pg_logical_emit_message(true, 'app', 'first'); INSERT INTO bystander VALUES (5); COMMIT;
BEGIN; SAVEPOINT undone; INSERT INTO bystander VALUES (6); ROLLBACK TO undone; COMMIT;
SELECT pg_replication_origin_create('from_' || current_database());
SELECT pg_replication_origin_session_setup('from_' || current_database());
INSERT INTO bystander VALUES (7);
INSERT INTO bystander VALUES (8);
SQL

# More tables than the server's cache keeps lists for, around a change of the publication that an
# open transaction does not see.
my $each_table = q{FROM generate_series(1, 80) g \gexec};
my $many_tables = "SELECT format('CREATE TABLE many%s (id int)', g) $each_table";
my $fill_many = "SELECT format('INSERT INTO many%s VALUES (1), (2)', g) $each_table";
my $publish_many = q{SELECT 'ALTER PUBLICATION pub ADD TABLE ' || string_agg('many' || g, ', ')
    FROM generate_series(1, 80, 2) g \gexec};

my %small_memory = (logical_decoding_work_mem => '64kB');

# "proof" matches the hex of some message only if the way took effect.
my %ways = (
    text => { proof => qr/^49.*${\ unpack 'H*', '\x005c27ff80'}/ },
    'with messages' => { messages => 'true', proof => qr/^4d/ },
    'binary, spilled' =>
      { binary => 'true', settings => \%small_memory, proof => qr/^49.*6200000005005c27ff80/ },
    streamed =>
      { proto_version => 2, streaming => 'on', settings => \%small_memory, proof => qr/^41/ },
    'Latin-1, escaped bytea' => {
        settings => { client_encoding => 'LATIN1', bytea_output => 'escape' },
        proof => qr/^49.*${\ unpack 'H*', "cr\xe8me"}.*${\ unpack 'H*', '\377\200'}/
    },
);
my @paths = qw(batch_sends direct_encoding pack_spills position_cache);

# The paths named in "alone" are also tried one at a time, on the streamed way. It has no packs.
my %readers = (
    'SQL function' => {
        alone => ['direct_encoding'],
        read => sub {
            my ($slot, undef, %options) = @_;
            my ($messages, $stderr) = $slot->try_messages(%options);
            die "$stderr\n" if $stderr ne '';
            return @{$messages};
        },
    },
    walsender => {
        alone => [qw(batch_sends direct_encoding)],
        header => 17,
        read => sub {
            my $receiver = Receiver->start(@_);
            my $messages = $receiver->receive_backlog;
            $receiver->finish;
            return map { $_->{bytes} } @{$messages};
        },
    },
);

sub compare {
    my ($slot, $format, $way, $reader) = @_;
    my %options = %{ $ways{$way} };
    my $proof = delete $options{proof};
    my $label = "${\ $slot->name}, $way, $reader";
    my $read_with = sub {
        my %settings = (
            %{ $options{settings} // {} },
            (map { ("tdeoutput.$_" => 'off') } @paths),
            (map { ("tdeoutput.$_" => 'on') } @_));
        return [ map { unpack 'H*', $_ }
              $readers{$reader}{read}->($slot, $format, %options, settings => \%settings) ];
    };

    my $slow = $read_with->();
    my $header = 2 * ($readers{$reader}{header} // 0);
    ok(scalar(grep { substr($_, $header) =~ $proof } @{$slow}), "$label: the options took effect");
    is_stream($read_with->(@paths), $slow, "$label: every fast path");
    is_stream($read_with->('pack_spills'), $slow, "$label: packs alone") if $way =~ /spilled/;
    return if $way ne 'streamed' || $slot->plugin ne 'pgoutput';
    is_stream($read_with->($_), $slow, "$label: $_ alone") for @{ $readers{$reader}{alone} };
    return;
}

my $node = format_node('primary', 'tde_heap', preload => ['pg_tde']);

for my $format ('heap', encrypted_formats()) {
    create_database($node, $format, $format);
    $node->safe_psql($format, $tables);
    my ($pgoutput, $tdeoutput) = map { Slot->create($node, $format, $_) } qw(pgoutput tdeoutput);

    $node->safe_psql($format, $values);
    $node->safe_psql($format, $external_old_values) if $format ne 'pg_tde';
    $node->safe_psql($format, "$changing BEGIN; $changing COMMIT;");
    my $large = $node->background_psql($format);
    $large->query_safe($large_start);
    $node->safe_psql($format, 'CALL touch()');
    $large->query_safe("CALL touch(); $large_end");
    $node->safe_psql($format, "CALL touch(); $small_transactions");
    $node->safe_psql($format, $many_tables);
    $large->query_safe('BEGIN; INSERT INTO many1 VALUES (0);');
    $node->safe_psql($format, "$publish_many\n$fill_many\nANALYZE many1;");
    $large->query_safe('INSERT INTO many1 VALUES (3); COMMIT;');
    $large->quit;
    $node->safe_psql($format, "$fill_many\nANALYZE;\n$fill_many");

    for my $reader (sort keys %readers) {
        compare($pgoutput, $format, $_, $reader) for sort keys %ways;
        compare($tdeoutput, $format, 'streamed', $reader);
    }
}

done_testing();
