# What pg_tde's files and WAL no longer determine is reported, never guessed.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/lib";

use Files qw(write_file key_file);
use Formats qw(pg_tde_is_real);
use PostgreSQL::Test::Utils;
use Test::More;
use Twins;
use Undecodable qw(is_undecodable);

sub new_twins {
    my ($database, %options) = @_;
    my $twins = Twins->new('pg_tde', database => $database, %options);

    $twins->run('CREATE TABLE intact (v text); CREATE PUBLICATION others FOR TABLE intact');
    return $twins;
}

sub write_after_new_slots {
    my ($twins, $sql) = @_;
    my $intact = "INSERT INTO intact VALUES (noise('intact', 100));";

    $twins->new_slots;
    $twins->run("$intact $sql; $intact");
    return;
}

# Returns a function that puts the key files back as they are now, as from a backup.
sub back_up_key_files {
    my ($twins) = @_;
    my %saved;

    for my $node ($twins->encrypted_nodes) {
        $saved{$_} = slurp_file($_) for map { key_file($node, $twins->database, $_) } qw(map dat);
    }
    return sub { write_file($_, $saved{$_}) for keys %saved };
}

sub old_keys {
    my $twins = new_twins('old_keys');
    $twins->run("CREATE PUBLICATION no_updates FOR ALL TABLES WITH (publish = 'insert, delete')");
    my %tables = (
        'a nullable column before the key' =>
          'CREATE TABLE t (opt int, id int PRIMARY KEY); INSERT INTO t VALUES (5, 777), (NULL, 7770)',
        'a dropped column before the key' => q{
            CREATE TABLE t (gone int NOT NULL, id int PRIMARY KEY);
            INSERT INTO t VALUES (5, 777);
            ALTER TABLE t DROP gone;
            INSERT INTO t VALUES (7770)},
        'a key that is an unstored default' => q{
            CREATE TABLE t (n int NOT NULL);
            INSERT INTO t VALUES (1);
            ALTER TABLE t ADD id int PRIMARY KEY DEFAULT 777},
        'a key of variable length' =>
          'CREATE TABLE t (id numeric PRIMARY KEY); INSERT INTO t VALUES (777)',
        'a column of variable length before the key' => q{
            CREATE TABLE t (label text NOT NULL, id int PRIMARY KEY);
            INSERT INTO t VALUES ('label', 777)},
    );

    for my $name (sort keys %tables) {
      SKIP: {
            skip "the real pg_tde crashes on $name", 1 if pg_tde_is_real() && $name =~ /variable/;
            $twins->run("DROP TABLE IF EXISTS t; $tables{$name}");
            write_after_new_slots($twins, 'UPDATE t SET id = id * 1000 + 777');
            is_undecodable(
                $twins, "a key change with $name",
                table => 't',
                sqlstate => '0A000',
                cause => 'its old key is not determined',
                is_permanent => 1,
                lost => qr/^UPDATE/,
                secret => '777777');
            $twins->same_stream('a publication without updates', publication_names => 'no_updates');
        }
    }
    return;
}

# With the preload, these two keys would be kept.
sub erased_key {
    my $twins = new_twins('erased', without => 'pg_tde_preloaded');

    $twins->run('CREATE TABLE t (id int PRIMARY KEY, v text)');
    my $restore = back_up_key_files($twins);
    write_after_new_slots($twins, <<'SQL');
INSERT INTO t VALUES (1, 'SECRET'), (2, 'SECRET' || noise('lost', 100));
VACUUM FULL t;
:rotate;
INSERT INTO t VALUES (3, 'under the new key')
SQL
    is_undecodable(
        $twins, 'a key freed by a rewrite, then erased by a rotation',
        table => 't',
        sqlstate => '42704',
        cause => 'its key is missing',
        lost => qr/SECRET/,
        secret => 'SECRET');
    $restore->();
    $twins->same_stream('key files from a backup mend that');
    return;
}

sub ambiguous_key {
    my $twins = new_twins('ambiguous', without => 'pg_tde_preloaded');

    $twins->run('CREATE TABLE t (n int); CREATE TABLE alike (n int)');
    my $restore = back_up_key_files($twins);
    write_after_new_slots($twins, 'INSERT INTO t VALUES (777777), (777778); DROP TABLE t, alike');
    is_undecodable(
        $twins, 'rows of integers and two unlabelled keys',
        table => 't',
        sqlstate => '55000',
        cause => 'its key cannot be identified',
        lost => qr/^INSERT public\.t /,
        secret => '777777');
    $restore->();
    $twins->same_stream('key files from a backup mend that');
    return;
}

old_keys();
erased_key();
ambiguous_key();

done_testing();
