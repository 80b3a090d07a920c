# Where one pg_tde row says too little about its key, other rows and tables speak.
use strict;
use warnings;

use Files qw(write_file keyring_file);
use PostgreSQL::Test::Utils;
use Test::More;
use Twins;
use Undecodable qw(is_undecodable);

my @wrong = (
    sqlstate => 'XX001',
    cause => '(?:the row is damaged or )?its key is wrong',
    table => 't',
    lost => qr/^INSERT public\.t /,
    secret => '777777');

sub write_rows {
    my ($database, $tables, $rows) = @_;
    my $twins = Twins->new('pg_tde', database => $database);

    $twins->run(
        "CREATE TABLE plain (n int) USING heap; CREATE PUBLICATION others FOR TABLE plain; $tables");
    $twins->new_slots;
    $twins->run("INSERT INTO plain VALUES (1); $rows");
    return $twins;
}

# Doing this twice undoes it.
sub toggle_principal_key {
    my ($twins) = @_;

    for my $path (map { keyring_file($_, $twins->database) } $twins->encrypted_nodes) {
        my $bytes = slurp_file($path);
        vec($bytes, 256, 8) ^= 1;
        write_file($path, $bytes);
    }
    return;
}

sub other_table_as_witness {
    my $twins = write_rows(
        'witness', q{
        CREATE TABLE t (id int PRIMARY KEY, n int);
        CREATE TABLE witness (id int PRIMARY KEY);
        INSERT INTO witness VALUES (1), (2)},
        'INSERT INTO t VALUES (1, 777777), (2, 777777)');

    $twins->run("BEGIN; LOCK t; PREPARE TRANSACTION 'locking'");
    $twins->same_stream('a locked table does not hold up its slot');
    toggle_principal_key($twins);
    is_undecodable($twins, 'a wrong key for integers while their table is locked', @wrong);
    $twins->run("ROLLBACK PREPARED 'locking'; ALTER TABLE t DROP CONSTRAINT t_pkey");
    is_undecodable($twins, 'and once their index is gone', @wrong);
    toggle_principal_key($twins);
    $twins->same_stream('the slots resume');
    return;
}

# One in 128 of these rows fits any key. The first has eight booleans, so it never does.
sub chance_fits {
    my $columns = join ', ', map { "b$_ bool" } 1 .. 8;
    my $twins = write_rows(
        'chance', "CREATE TABLE t (id bigint, $columns)", q{
        INSERT INTO t VALUES (777777, true, true, true, true, true, true, true, true);
        INSERT INTO t SELECT g, true FROM generate_series(1, 1500) g});

    toggle_principal_key($twins);
    is_undecodable($twins, 'a refuted key stays refuted while rows are skipped', @wrong);
    return;
}

sub later_rows {
    my $twins = write_rows(
        'later', 'CREATE TABLE t (id int, v text); CREATE TABLE alike (id int)', q{
        INSERT INTO t VALUES (1, NULL);
        INSERT INTO t SELECT g, 'some text ' || g FROM generate_series(2, 20) g;
        DROP TABLE t, alike});

    $twins->same_stream('later rows tell freed keys apart where the first cannot');
    return;
}

other_table_as_witness();
chance_fits();
later_rows();

done_testing();
