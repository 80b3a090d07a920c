# Absent, damaged and wrong key material stops a slot cleanly, until it is mended.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/lib";

use Files qw(write_file key_file keyring_file files_containing);
use PostgreSQL::Test::Utils;
use Test::More;
use Twins qw(is_stream);
use Undecodable qw(is_undecodable);

my $twins = Twins->new('pg_tde');
my $database = $twins->database;

my @missing = (sqlstate => '42704', cause => 'its key is missing');
my @unreadable = (sqlstate => '58030', cause => 'a key source is unreadable');
my @damaged = (sqlstate => 'XX001', cause => 'a key source is damaged');
my @wrong = (sqlstate => 'XX001', cause => 'its key is wrong');
my @unparsed = (sqlstate => 'XX001', cause => '(?:the row is damaged or )?its key is wrong');
my @unsupported = (sqlstate => '0A000', cause => 'its format is not supported');

my %paths;
for my $node ($twins->encrypted_nodes) {
    $paths{ $node->name } = {
        map => key_file($node, $database, 'map'),
        data => key_file($node, $database, 'dat'),
        providers => key_file($node, $database, 'keyring'),
        keyring => keyring_file($node, $database),
    };
}

# Each of these returns a function that spoils the file at a path.
sub removed {
    return sub { unlink $_[0] }
}

sub forbidden {
    return sub { chmod 0, $_[0] }
}

sub cut_to {
    my ($size) = @_;
    return sub { truncate $_[0], $size }
}

# A negative offset counts from the end.
sub flipped_at {
    my ($offset) = @_;
    return sub {
        my ($path) = @_;
        my $bytes = slurp_file($path);
        vec($bytes, $offset % length $bytes, 8) ^= 0x40;
        write_file($path, $bytes);
    };
}

# Returns a function that mends the file.
sub spoil {
    my ($file, $how) = @_;
    my %saved = map { $_->{$file} => slurp_file($_->{$file}) } values %paths;

    $how->($_) for keys %saved;
    return sub {
        unlink keys %saved;
        write_file($_, $saved{$_}) for keys %saved;
    };
}

# Makes a table that is older than the slots, so its keys are only in the files: in the first
# entries, since the rotation drops those of its predecessor. Then writes three rows.
sub write_rows {
    my ($columns, $values) = @_;

    $twins->run("DROP TABLE IF EXISTS t; :rotate; CREATE TABLE t ($columns)");
    $twins->new_slots;
    $twins->run(<<"SQL");
INSERT INTO plain VALUES (noise('before', 100));
BEGIN;
INSERT INTO t SELECT $values FROM generate_series(1, 3) g;
INSERT INTO plain VALUES (noise('beside', 100));
COMMIT;
SQL
    return;
}

sub check_case {
    my ($name, $file, $how, @error) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my $mend = spoil($file, $how);

    is_undecodable($twins, $name, @error,
        table => 't',
        lost => qr/^INSERT public\.t /,
        secret => 'SECRET');
    $mend->();
    return;
}

my ($header_size, $data_entry_size, $keyring_entry_size) = (560, 24, 292);
my $last_principal_key = 256 - $keyring_entry_size;
my $last_principal_name = -$keyring_entry_size;

$twins->run('CREATE TABLE plain (v text) USING heap; CREATE PUBLICATION others FOR TABLE plain');

write_rows('a text, b text, c text, d text', q{'SEC' || 'RET', g, 'third', noise(g::text, 100)});
check_case('no keyring', keyring => removed(), @unreadable);
check_case('a keyring without read permission', keyring => forbidden(), @unreadable);
check_case('no map file', map => removed(), @unreadable);
check_case('no data file', data => removed(), @unreadable);
check_case('no provider file', providers => removed(), @unreadable);
check_case('a keyring cut short', keyring => cut_to(100), @damaged);
check_case('a map file with another magic number', map => flipped_at(0), @damaged);
check_case('a data file cut within its header', data => cut_to(100), @damaged);
check_case('a data file cut within an entry', data => cut_to($header_size + 10), @damaged);
check_case('a provider file cut short', providers => cut_to(500), @damaged);
check_case('provider options that are not JSON', providers => flipped_at(132), @damaged);
check_case('a provider of an unknown type', providers => flipped_at(1156), @unsupported);
check_case('a keyring without the principal key',
    keyring => flipped_at($last_principal_name), @missing);
check_case('a wrong principal key', keyring => flipped_at($last_principal_key), @unparsed);
check_case('a wrong relation key', data => flipped_at($header_size), @unparsed);
check_case('a wrong key for uncompressed text',
    data => flipped_at($header_size + $data_entry_size), @unparsed);
$twins->same_stream('the slots resume after all of those are mended');

my $mend = spoil(keyring => removed());
for my $slot ($twins->encrypted_slots) {
    my (undef, $stderr) = $slot->try_receive;
    like($stderr, qr/could not decode a row of table "public\.t"/, 'a walsender stops too');
}
$mend->();
my @rows = grep { /^INSERT public\.t / } @{ $twins->expected };
for my $slot ($twins->encrypted_slots) {
    my ($lines) = $slot->try_receive;
    is_stream([ grep { /^INSERT public\.t / } @{$lines} ], \@rows, 'and resumes');
}

write_rows('v bytea', q{repeat(noise(g::text, 12), 900)::bytea});
check_case('a wrong key for compressed values',
    data => flipped_at($header_size + $data_entry_size), @unparsed);
$twins->same_stream('the slots resume');

write_rows('id int PRIMARY KEY, n bigint', 'g, g');
check_case('a wrong key for rows of integers, caught by the index',
    data => flipped_at($header_size), @wrong);
$twins->same_stream('the slots resume');

for my $node ($twins->encrypted_nodes) {
    my $key = substr slurp_file($paths{ $node->name }{keyring}), $last_principal_key, 16;

    is(files_containing($_, $node->logfile), 0, 'no row or key is in the log of ' . $node->name)
      for 'SECRET', $key, unpack 'H*', $key;
    $node->psql($database, "SELECT ('SEC' || 'RET' || v)::int FROM plain");
    is(files_containing('SECRET', $node->logfile), 1, 'control: a logged value is found');
}

done_testing();
