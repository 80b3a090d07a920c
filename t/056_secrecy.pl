# No value that passes through an encrypted table is anywhere in the data directory. Each has a
# marker of its own, which the same workload leaves in the files of a heap.
use strict;
use warnings;

use Background qw(wait_until);
use File::Find qw(find);
use IPC::Run;
use PostgreSQL::Test::Utils;
use TdeHeap qw(keyring_path);
use Test::More;
use Twins;

my $twins = Twins->new('tde_heap', conf => <<'CONF');
logical_decoding_work_mem = 64kB
allow_in_place_tablespaces = on
CONF
my ($stock, $encrypted) = $twins->nodes;
my $database = $twins->database;

# Markers are put together at run time, so no catalog has one. None is in an indexed column.
$twins->run(<<'SQL');
CREATE FUNCTION small(name text) RETURNS text LANGUAGE sql RETURN 'MARK' || '<' || name || '>';
CREATE FUNCTION large(name text) RETURNS text LANGUAGE sql
    RETURN noise(name, 70) || small(name) || noise(name, 3) || small(name);
CREATE TABLESPACE elsewhere LOCATION '';
CREATE TABLE old_rows (id int, inline text, external text);
ALTER TABLE old_rows REPLICA IDENTITY FULL, ALTER external SET STORAGE EXTERNAL;
INSERT INTO old_rows VALUES (1, small('updated'), large('updated external')),
                            (2, small('deleted'), large('deleted external'));
CREATE TABLE t (id int PRIMARY KEY, v text);
CREATE TABLE flusher (n int);
SQL
my @old_images = ('deleted', 'deleted external', 'updated', 'updated external');

sub markers_in {
    my @paths = @_;
    my %found;
    my $search = sub {
        $found{$_} = 1 for -f $_ ? slurp_file($_) =~ /MARK<([a-z ]+)>/g : ();
    };

    find({ wanted => $search, no_chdir => 1 }, @paths);
    return [ sort keys %found ];
}

sub only_heap_has {
    my ($markers, $folder, $name) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;

    is_deeply(markers_in($stock->data_dir . "/$folder"), [ sort @{$markers} ], "control: $name");
    is_deeply(markers_in($encrypted->data_dir . "/$folder"), [], "$name: no plaintext");
    return;
}

# Spill files last while their transaction is open and a walsender is past its changes.
sub start_spilling {
    my ($node) = @_;
    my $slot = "${database}_pgoutput";
    my $receiver = IPC::Run::start(
        [
            qw(pg_recvlogical --start --no-loop --file=/dev/null --option=proto_version=1),
            '--option=publication_names=pub', "--slot=$slot", '--dbname', $node->connstr($database)
        ]);

    wait_until($node, $database,
        "SELECT sent_lsn >= '${\ $node->lsn('flush')}' FROM pg_stat_replication");
    ok(scalar(() = glob $node->data_dir . "/pg_replslot/$slot/*.spill"), 'a slot has spilled');
    return $receiver;
}

# The old rows were written before the slots, so spill files can have them only as old images.
$twins->new_slots;
my @sessions = map { $_->background_psql($database) } $twins->nodes;
$_->query_safe(<<'SQL') for @sessions;
BEGIN;
UPDATE old_rows SET inline = NULL, external = NULL WHERE id = 1;
DELETE FROM old_rows WHERE id = 2;
INSERT INTO t SELECT g, large('spilled') FROM generate_series(100, 200) g;
SQL
$twins->run('INSERT INTO flusher VALUES (1)');
my @receivers = map { start_spilling($_) } $twins->nodes;
only_heap_has([ @old_images, 'spilled' ], 'pg_replslot', 'spill files with old images');
$_->kill_kill for @receivers;
for my $session (@sessions) {
    $session->query_safe('COMMIT');
    $session->quit;
}

my $workload = <<'SQL';
INSERT INTO t VALUES (1, small('insert')), (2, large('toast'));
INSERT INTO t VALUES (4, small('upsert')), (1, NULL)
    ON CONFLICT (id) DO UPDATE SET v = small('update');
BEGIN;
INSERT INTO t VALUES (5, large('aborted'));
ROLLBACK;
CREATE TABLE copied (id int, v text DEFAULT small('copy'));
COPY copied (id) FROM PROGRAM 'seq 3';
CREATE UNLOGGED TABLE unlogged AS SELECT small('unlogged');
CREATE MATERIALIZED VIEW summary AS SELECT large('view');
CREATE TABLE rewritten AS SELECT 1 AS id, small('rewrite') AS v;
VACUUM FULL rewritten;
CREATE INDEX by_id ON rewritten (id);
CLUSTER rewritten USING by_id;
ALTER TABLE rewritten ALTER v TYPE text USING large('new type');
ALTER TABLE rewritten SET TABLESPACE elsewhere;
SQL
$twins->run($workload);

# Only a shutdown writes the pages of unlogged tables.
$_->restart for $twins->nodes;

my @everything = (@old_images, 'spilled', $workload =~ /(?:small|large)\('(.+?)'\)/g);
only_heap_has([ grep { $_ ne 'unlogged' } @everything ], 'pg_wal', 'WAL');

@sessions = map { $_->background_psql($database) } $twins->nodes;
$_->query_safe(<<'SQL') for @sessions;
SET temp_buffers = 100;
CREATE TEMP TABLE scratch AS SELECT large('temporary') FROM generate_series(1, 600);
SQL
only_heap_has([ @everything, 'temporary' ], '.', 'the whole data directory');
$_->quit for @sessions;

my ($principal_key) = slurp_file(keyring_path($encrypted)) =~ /^(\w{64}) main$/m;
my $key_pattern = join '|', map { quotemeta } $principal_key, pack 'H*', $principal_key;
my @holders;
find({ no_chdir => 1, wanted => sub { push @holders, $_ if -f && slurp_file($_) =~ $key_pattern } },
    $encrypted->data_dir, $encrypted->logfile, keyring_path($encrypted));
is_deeply(\@holders, [ keyring_path($encrypted) ], 'the principal key is only in the keyring');

done_testing();
