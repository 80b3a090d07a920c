# No restore leaves an encrypted table plain, loses a key, or gives tenants one principal key.
use strict;
use warnings;

use Files qw(private_folder write_file);
use Nodes qw(new_node);
use PostgreSQL::Test::Utils;
use Slot;
use TdeHeap qw(encrypted_node keyring_path fails_like create_samples change_samples contents);
use Test::More;

my $source = encrypted_node('source');
my $folder = private_folder();
my $target = new_node('target', preload => ['tdeoutput'], conf => "tde_heap.keyring_file = '${\ keyring_path($source)}'");

# Returns what the program says on standard error.
sub run_on {
    my ($node, @command) = @_;
    local @ENV{qw(PGHOST PGPORT)} = ($node->host, $node->port);
    return (run_command(\@command))[1];
}

sub tables_in {
    my ($database) = @_;
    return $target->safe_psql($database,
        "SELECT string_agg(relname, ' ') FROM pg_class WHERE relkind IN ('r', 'm') AND relnamespace = 'public'::regnamespace");
}

create_samples($source, 'db');
my $rows = contents($source, 'db');
$source->command_ok([ qw(pg_dump --format=custom), "--file=$folder/custom", 'db' ], 'a dump');

subtest 'without the extension' => sub {
    $source->safe_psql('db', <<'SQL');
CREATE ACCESS METHOD alias TYPE TABLE HANDLER tde_heap.handler;
CREATE TABLE aliased USING alias AS SELECT 1 AS n;
SQL
    run_on($source, qw(pg_dump -t aliased -t documents -t unencrypted), "--file=$folder/tables", 'db');
    $source->safe_psql('db', 'DROP ACCESS METHOD alias CASCADE');
    $target->safe_psql('postgres', 'CREATE ROLE app LOGIN');

    my %restores = (
        psql => [ qw(psql --no-psqlrc), "--file=$folder/tables" ],
        chosen => [ qw(pg_restore -t documents -t summary -t unencrypted), "$folder/custom" ],
        parallel => [ qw(pg_restore --jobs=2 -t documents -t unencrypted), "$folder/custom" ],
        unprivileged => [ qw(pg_restore --username=app --no-owner), "$folder/custom" ]);
    for my $name (sort keys %restores) {
        $target->safe_psql('postgres', "CREATE DATABASE $name OWNER app");
        like(run_on($target, @{ $restores{$name} }, "--dbname=$name"),
            qr/ERROR:  access method "tde_heap" does not exist/, "the restore '$name' says what it lacks");
        is(tables_in($name), 'unencrypted', 'and makes only the plain table');
    }

    run_on($target, qw(pg_restore --no-table-access-method -t documents --dbname=chosen), "$folder/custom");
    is($target->safe_psql('chosen', 'SELECT count(*) FROM documents'), 150, 'plain tables can be asked for');
    $target->safe_psql('postgres', 'ALTER DATABASE chosen SET default_table_access_method = tde_heap');
    fails_like($target, 'chosen', 'CREATE TABLE t ()', qr/42704/, "nor does a database's default fall back to heap");
    like(($target->psql('postgres', 'SET default_table_access_method = tde_heap'))[2],
        qr/WARNING: .* its tables cannot be made.*CREATE EXTENSION tde_heap/s, 'setting it gives the remedy');
    fails_like($target, 'postgres', 'SET default_table_access_method = typo', qr/22023/, 'a typo is refused as ever');
    $target->safe_psql('postgres', "DROP DATABASE $_") for keys %restores;
};

subtest 'over the old tables' => sub {
    my $slot = Slot->create($source, 'db', 'test_decoding');
    $source->safe_psql('db', "INSERT INTO parted VALUES (0, 'before the restore')");

    for my $options ('--if-exists', '--if-exists --single-transaction', '--jobs=2') {
        change_samples($source, 'db');
        is(run_on($source, qw(pg_restore --clean --dbname=db), split(/ /, $options), "$folder/custom"),
            '', "pg_restore --clean $options");
        is(contents($source, 'db'), $rows, 'brings the tables back');
    }
    like("@{ $slot->lines }", qr/before the restore/, 'a lagging slot has lost nothing');
    $source->safe_psql('db', "SELECT pg_drop_replication_slot('db_test_decoding')");
};

subtest 'a cluster of tenants' => sub {
    my %keys = (db => 'main', copy => 'of "one", it\'s', one => 'of "one", it\'s', old => 'of old');
    $source->safe_psql('postgres', "CREATE DATABASE $_") for qw(one old);
    $source->safe_psql($_, <<"SQL") for qw(one old);
CREATE EXTENSION tdeoutput;
CREATE EXTENSION tde_heap VERSION '${\ ($_ eq 'old' ? '1.0' : '1.1')}';
SELECT tde_heap.set_principal_key('main');
CREATE TABLE t USING tde_heap AS SELECT 1;
CREATE ROLE keeper_of_$_;
GRANT EXECUTE ON FUNCTION tde_heap.set_principal_key TO keeper_of_$_;
SET ROLE keeper_of_$_;
SELECT tde_heap.set_principal_key(\$\$$keys{$_}\$\$);
SQL

    # Release 1.0 kept no name.
    $source->safe_psql('old', 'ALTER DATABASE old RESET ALL; ALTER EXTENSION tde_heap UPDATE');
    $source->safe_psql('postgres', 'CREATE DATABASE copy TEMPLATE one');
    run_on($source, 'pg_dumpall', "--file=$folder/all");

    for my $options ('', '-c tde_heap.initial_principal_key=main') {
        local $ENV{PGOPTIONS} = $options;
        run_on($target, qw(psql --no-psqlrc --dbname=postgres), "--file=$folder/all");
        is_deeply({ map { $_ => $target->safe_psql($_, 'SELECT DISTINCT principal_key FROM tde_heap.keys') } keys %keys },
            \%keys, "each keeps its principal key, with options '$options'");
        $target->safe_psql('postgres', "DROP DATABASE $_") for keys %keys;
    }

    write_file("$folder/nameless", slurp_file("$folder/all") =~ s/^ALTER DATABASE .*initial_principal_key.*$//mgr);
    {
        local $ENV{PGOPTIONS} = '-c tde_heap.initial_principal_key=main';
        like(run_on($target, qw(psql --no-psqlrc --dbname=postgres), "--file=$folder/nameless"),
            qr/WARNING: .* now shares principal key "main"/, 'a dump that names no keys does not join them in silence');
        $target->safe_psql('postgres', "DROP DATABASE $_") for keys %keys;
    }

    $target->safe_psql('postgres', "ALTER SYSTEM SET tde_heap.keyring_file = '$folder/another'");
    $target->restart;
    $target->safe_psql('postgres', "CREATE EXTENSION tde_heap CASCADE; SELECT tde_heap.create_principal_key('main')");
    local $ENV{PGOPTIONS} = '-c tde_heap.initial_principal_key=main';
    like(run_on($target, qw(psql --no-psqlrc --dbname=postgres), "--file=$folder/all"),
        qr/WARNING:  database "old" takes principal key "main" in place of its own/,
        'a key that the provider lacks is not replaced in silence');
};

done_testing();
