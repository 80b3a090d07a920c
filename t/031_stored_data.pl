# Every release opens and decodes what the earlier ones stored. t/stored_data/write.pl describes
# the archives.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/lib";

use Background qw(wait_until);
use Docs;
use File::Basename qw(basename);
use Files qw(private_folder);
use Pgoutput qw(parse_messages);
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Slot;
use Test::More;
use Twins qw(is_stream);

my ($version) = run_command([qw(pg_config --version)]);
plan skip_all => 'the data directories are of PostgreSQL 15' if $version !~ /^PostgreSQL 15\./;

local $ENV{PGUSER} = 'postgres';

# With no worker, so that all stays as it was stored.
sub start_from {
    my ($folder, $name) = @_;
    my $node = PostgreSQL::Test::Cluster->new($name);

    rename "$folder/data", $node->data_dir or BAIL_OUT("could not move the data directory: $!");
    $node->append_conf('postgresql.conf', <<"CONF");
port = ${\ $node->port}
listen_addresses = ''
unix_socket_directories = '${\ $node->host}'
fsync = off
wal_level = logical
shared_preload_libraries = tdeoutput
tde_heap.keyring_file = '$folder/keyring'
max_worker_processes = 0
CONF
    $node->append_conf('postgresql.conf', slurp_file("$folder/settings")) if -e "$folder/settings";
    $node->start;
    return $node;
}

sub start_workers {
    my ($node) = @_;

    $node->adjust_conf('postgresql.conf', max_worker_processes => 8);
    return $node->restart;
}

sub same_tables {
    my ($node, $folder, $when) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;

    is($node->safe_psql('db', "SELECT * FROM $_ ORDER BY id"), slurp_file("$folder/tables/$_"), "$_ reads $when")
      for map { basename($_) } glob "$folder/tables/*";
    return;
}

# Sealed statistics, a key behind a command, the history of keys and an unfinished conversion.
sub check_later_formats {
    my ($node, $folder) = @_;
    my ($queries, $answers) = map { slurp_file("$folder/more.$_") } qw(sql out);
    my %history = map { $_ => 1 } split /\n/, slurp_file("$folder/history");

    $node->safe_psql('more', 'ALTER EXTENSION tdeoutput UPDATE; ALTER EXTENSION tde_heap UPDATE');
    is($node->safe_psql('more', $queries), $answers, 'estimates and searches are those of the twin');
    is($node->safe_psql('more', 'SELECT relation FROM tde_heap.conversion_progress'), 'converting', 'a conversion is unfinished');
    delete @history{ split /\n/,
        $node->safe_psql('more', 'SELECT event, key_kind, key_id, relation, principal_key FROM tde_heap.key_history') };
    is(join("\n", keys %history), '', 'the history lacks no event');

    start_workers($node);
    wait_until($node, 'more', 'SELECT count(*) = 0 FROM tde_heap.conversion_progress');
    is($node->safe_psql('more', "$queries; SELECT object FROM tde_heap.coverage WHERE NOT encrypted"),
        $answers, 'the conversion ends, and all is covered');
    return;
}

sub check_archive {
    my ($archive) = @_;
    my $folder = private_folder();

    system_or_bail('tar', '-xpf', $archive, '-C', $folder);
    my $release = basename($archive, '.tar.xz');
    my $node = start_from($folder, $release);
    my $slot = Slot->existing($node, 'db', 'pgoutput', 'lagging');
    my $expected = parse_messages(map { pack 'H*', $_ } split /\n/, slurp_file("$folder/stream"));

    same_tables($node, $folder, 'as it was stored');
    is_stream($slot->lines, $expected, 'the lagging slot decodes');

    $node->safe_psql('db', 'ALTER EXTENSION tdeoutput UPDATE; ALTER EXTENSION tde_heap UPDATE');
    is($node->safe_psql('db', "SELECT state FROM tde_heap.keys WHERE needed_by LIKE '%lagging%'"),
        'retired', "it needs a dropped table's key");
    is($node->safe_psql('db', 'SELECT relation FROM tde_heap.rekey_progress'),
        'rekeyed', 'a re-keying is unfinished');

    if ($release eq '1.0.0') { start_workers($node) }
    else { check_later_formats($node, $folder) }
    wait_until($node, 'db', 'SELECT count(*) = 0 FROM tde_heap.rekey_progress');
    $node->safe_psql('db', "SELECT tde_heap.set_principal_key('later')");
    is_stream($slot->lines, $expected, 'the slot decodes after that and a rotation');

    my $exposed = "SELECT count(*) FROM tdeoutput.check() WHERE finding = 'index_exposes_columns'";
    my $search = 'SET enable_seqscan = off; SELECT count(*) FROM rekeyed WHERE id BETWEEN 11 AND 110';
    if ($release eq '1.0.0') {
        is($node->safe_psql('db', "$exposed; $search"), "2\n100", 'its plain indexes work, and are reported');
        Docs->new('upgrading')->sql($node, 'db', '4. Seal old indexes and statistics');
    }
    is($node->safe_psql('db', "$exposed; $search"), "0\n100", 'its indexes are sealed');

    # Which takes the key's mark from the table's definition, on heap too.
    $node->safe_psql('db', 'ALTER TABLE documents DROP CONSTRAINT documents_pkey; ANALYZE documents');
    my ($got, $wanted) = map { [ grep { !/^RELATION/ } @{$_} ] } $slot->lines(consume => 1), $expected;
    is_stream($got, $wanted, 'old keys outlast their index');

    $node->safe_psql('db', "SELECT pg_drop_replication_slot('lagging')");
    is($node->safe_psql('db', "SELECT tde_heap.wait_for_erasure('3 min')"), 't', 'the old keys are erased');
    same_tables($node, $folder, 'without them');
    $node->stop;
    return;
}

subtest basename($_) => \&check_archive, $_ for glob "$FindBin::RealBin/stored_data/*.tar.xz";

done_testing();
