# Databases that are not UTF-8, with names in other scripts. This file is UTF-8.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/../lib";

use Files qw(private_folder keyring_file);
use Formats qw(encrypted_formats);
use List::Util qw(uniq);
use PostgreSQL::Test::Utils;
use TdeHeap qw(fails_like);
use Test::More;
use Twins;

local $ENV{PGCLIENTENCODING} = 'UTF8';

# The bytes of this name are not valid in EUC_JP.
my $folder = private_folder() . '/鍵 ключи';
my $keyring = "$folder/keyring";
mkdir $folder or BAIL_OUT("could not make $folder: $!");

my $conf = "tde_heap.keyring_file = '$keyring'";
my %in_utf8 = map { $_ => Twins->new($_, database => "utf8_$_", conf => $conf) } encrypted_formats();
my ($tde_heap_node) = $in_utf8{tde_heap}->encrypted_nodes;

# New databases take their encoding from template1.
sub use_encoding {
    my ($encoding) = @_;

    $_->safe_psql('postgres', <<"SQL") for uniq map { $_->nodes } values %in_utf8;
ALTER DATABASE template1 IS_TEMPLATE false;
DROP DATABASE template1;
CREATE DATABASE template1 TEMPLATE template0 ENCODING '$encoding' STRATEGY file_copy;
SQL
    return;
}

sub check_rows {
    my ($twins, $name, $word) = @_;
    my $rotate = $name =~ /tde_heap/ ? 'tde_heap.set_principal_key' : 'pg_tde_rotate_principal_key';

    $_->safe_psql($twins->database, "SELECT $rotate('ключ $word')") for $twins->encrypted_nodes;
    $twins->run(qq{CREATE TABLE "$word" (id int PRIMARY KEY, "поле" text, long text)});
    $twins->new_slots;
    $twins->run(<<"SQL");
INSERT INTO "$word" VALUES (1, '$word', NULL), (2, 'нет', repeat('$word', 2000)),
    (3, 'да', replace(noise('external', 300), 'a', '$word'));
UPDATE "$word" SET "поле" = "поле" || '$word';
DELETE FROM "$word" WHERE id = 2;
SQL
    my $stream = $twins->same_stream($name);
    like($stream->[2], qr/^INSERT public\.$word /, "$name: the stream is in the client's encoding");

    my ($expected, @got) = $twins->run(qq{SELECT * FROM "$word" ORDER BY id});
    is($_, $expected, "$name: the table reads") for @got;

    local $ENV{PGCLIENTENCODING} = 'SQL_ASCII';
    $twins->same_stream("$name, without conversion");
    return;
}

sub check_errors {
    my ($twins, $name, $word) = @_;
    my $slot = ($twins->encrypted_slots)[-1];
    my ($node, $database) = ($slot->node, $twins->database);
    my $file = $node == $tde_heap_node ? $keyring : keyring_file($node, $database);

    rename $file, "$file.away" or BAIL_OUT("could not move $file: $!");
    fails_like($node, $database, $slot->query,
        qq{58030: could not decode a row of table "public.$word"},
        "$name: a slot's error names the table");
    if ($node == $tde_heap_node) {
        fails_like($node, $database, qq{TABLE "$word"},
            qq{58030: could not read row .* of table "public.$word".*\nDETAIL: .*keyring},
            "$name: and so does a query's");
        like($node->safe_psql($database, 'SELECT * FROM tdeoutput.check()'),
            qr/^key_unavailable\|.*keyring/m, "$name: check() reports it");
        for my $reader ($database, 'utf8_tde_heap') {
            like(
                $node->safe_psql($reader,
                    "SELECT last_error FROM tdeoutput.stats WHERE slot_name = '${\ $slot->name}'"),
                qr/^could not decode a row of table "public\..+" at /,
                "$name: the statistics show it in database $reader");
        }
    }
    rename "$file.away", $file or BAIL_OUT("could not restore $file: $!");
    return;
}

# Such a database holds any bytes, so they are no sign of a wrong key.
sub check_any_bytes {
    my ($twins, $name) = @_;
    local $ENV{PGCLIENTENCODING} = 'SQL_ASCII';

    $twins->run(<<'SQL');
CREATE TABLE t (v text);
INSERT INTO t VALUES (E'caf\xe9'), (E'\xff\xfe' || noise('external', 300));
SQL
    $twins->same_stream("$name, text that is valid in no encoding");
    return;
}

for my $case ([ EUC_JP => '患者' ], [ SQL_ASCII => 'ασθενείς' ]) {
    my ($encoding, $word) = @{$case};

    use_encoding($encoding);
    for my $format (encrypted_formats()) {
        my $name = "$format in $encoding";
        my $twins = Twins->new($format, database => lc "${encoding}_$format");

        is(($twins->run('SHOW server_encoding'))[-1], $encoding, "$name: the database is made");
        check_rows($twins, $name, $word);
        check_errors($twins, $name, $word);
        check_any_bytes($twins, $name) if $encoding eq 'SQL_ASCII';
    }
    is($tde_heap_node->safe_psql(lc "${encoding}_tde_heap", 'SELECT DISTINCT principal_key FROM tde_heap.keys'),
        "ключ $word", "$encoding: the view shows the key's name");
    like(slurp_file($keyring), qr/ ключ $word$/m, "$encoding: the keyring has it in UTF-8");
}

fails_like($tde_heap_node, 'sql_ascii_tde_heap', q{SELECT tde_heap.set_principal_key(E'caf\xe9')},
    '22021: invalid byte sequence for encoding "UTF8"', "a key's name must convert to UTF-8");

done_testing();
