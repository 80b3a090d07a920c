# Template copies, and dumps with their restores.
use strict;
use warnings;

use Formats qw(format_node);
use PostgreSQL::Test::Utils;
use TdeHeap qw(encrypted_node fails_like create_samples change_samples contents);
use Test::More;

my $source = encrypted_node('source', conf => 'allow_in_place_tablespaces = on');
my $target = format_node('target', 'tde_heap');
my $folder = PostgreSQL::Test::Utils::tempdir();

create_samples($source, 'db');
$source->safe_psql('db', 'DROP PUBLICATION pub');
my $original = contents($source, 'db');
like($original, qr/^documents\|tde_heap\|150\|.*^unencrypted\|heap\|150\|/ms, 'the samples');

my $changed;

sub is_working_copy {
    my ($node, $database, $name) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;

    is(contents($node, $database), $original, "$name has the rows and access methods");
    change_samples($node, $database);
    $changed //= contents($node, $database);
    isnt($changed, $original, 'it can be written');
    $node->safe_psql($database, "SELECT tde_heap.set_principal_key('of $database')");
    is(contents($node, $database), $changed, 'and rotated');
    return;
}

sub key_ids {
    my ($node, $database) = @_;
    return split /\n/, $node->safe_psql($database, 'SELECT key_id FROM tde_heap.keys');
}

$source->safe_psql('postgres', "CREATE TABLESPACE elsewhere LOCATION ''");
for my $strategy (qw(wal_log file_copy)) {
    $source->safe_psql('postgres',
        "CREATE DATABASE $strategy TEMPLATE db STRATEGY $strategy TABLESPACE elsewhere");
    is_working_copy($source, $strategy, "a $strategy copy in another tablespace");
}
$source->safe_psql('postgres', <<'SQL');
CREATE DATABASE moved TEMPLATE db;
ALTER DATABASE moved SET TABLESPACE elsewhere;
SQL
is_working_copy($source, 'moved', 'a database that was moved');
is($source->safe_psql('db', 'SELECT DISTINCT principal_key FROM tde_heap.keys'),
    'main', 'the template keeps its principal key');

$source->safe_psql('postgres', 'CREATE DATABASE apart TEMPLATE db');
$source->safe_psql('apart', 'ALTER TABLE documents SET TABLESPACE elsewhere');
$source->safe_psql('postgres', 'CREATE DATABASE apart_copy TEMPLATE apart');
is_working_copy($source, 'apart_copy', 'a copy with a table in another tablespace');
$source->safe_psql('postgres', "DROP DATABASE $_") for qw(wal_log file_copy moved apart apart_copy);
$source->safe_psql('postgres', 'DROP TABLESPACE elsewhere');

$source->command_ok([ 'pg_dump', "--file=$folder/plain", 'db' ], 'a plain dump');
$source->command_ok([ 'pg_dump', '--format=custom', "--file=$folder/custom", 'db' ],
    'a custom dump');
unlike(slurp_file("$folder/plain"), qr/key_store/, 'a dump has nothing of the key store');

my @psql = qw(psql --no-psqlrc --quiet --set=ON_ERROR_STOP=1);
$target->safe_psql('postgres', 'CREATE DATABASE prepared; CREATE DATABASE unprepared');
$target->safe_psql('prepared',
    "CREATE EXTENSION tde_heap CASCADE; SELECT tde_heap.set_principal_key('theirs')");
$target->command_ok([ @psql, "--file=$folder/plain", 'prepared' ], 'the plain dump is restored');
is_working_copy($target, 'prepared', 'a database under another keyring');
my %source_keys = map { $_ => 1 } key_ids($source, 'db');
is_deeply([ grep { $source_keys{$_} } key_ids($target, 'prepared') ], [], 'with keys of its own');

fails_like(
    $target, 'unprepared',
    "\\i $folder/plain",
    qr/55000: this database has no principal key.*HINT: .*initial_principal_key/s,
    'without a principal key, the restore says what to do');
fails_like(
    $target, 'unprepared',
    "SET tde_heap.initial_principal_key = typo; CREATE TABLE t () USING tde_heap",
    qr/42704: .*"typo" is not in keyring/s,
    'the initial principal key is never made up');

local $ENV{PGOPTIONS} = '-c tde_heap.initial_principal_key=theirs';
$target->command_ok(
    [ qw(pg_restore --exit-on-error --create --jobs=3 --dbname=postgres), "$folder/custom" ],
    'the custom dump is restored in parallel into a database that it creates');
is_working_copy($target, 'db', 'that database');

$target->safe_psql('postgres', 'DROP DATABASE db');
$source->command_ok([ 'pg_dumpall', "--file=$folder/all" ], 'a dump of the cluster');
$target->safe_psql('postgres', slurp_file("$folder/all") =~ s/^CREATE ROLE .*//mr);
is_working_copy($target, 'db', 'its database');

done_testing();
