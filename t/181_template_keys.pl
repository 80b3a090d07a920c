# After CREATE DATABASE, neither the copy nor its template writes under a key that the other holds.
use strict;
use warnings;

use Background qw(wait_until);
use Docs;
use Files qw(table_file);
use Keys qw(active_key keys_on_pages finish_rekeying set_rate is_erased);
use Nodes qw(new_standby);
use PostgreSQL::Test::Utils;
use Slot;
use TdeHeap qw(encrypted_node run_clients);
use Test::More;

my $node = encrypted_node('tenants', conf => "allow_in_place_tablespaces = on\ntde_heap.rekey_rate = 0");
my $CHECK = "SELECT bt_index_check('t_pkey', true); SELECT count(*) FROM t";

$node->safe_psql('db', <<'SQL');
CREATE EXTENSION pageinspect;
CREATE EXTENSION amcheck;
CREATE TABLESPACE elsewhere LOCATION '';
CREATE TABLE t (id serial PRIMARY KEY, body text);
INSERT INTO t (body) SELECT noise('seed', g) FROM generate_series(1, 200) g;
ANALYZE t;
SQL

sub copy {
    my ($name, $template) = @_;
    return $node->safe_psql('postgres', "CREATE DATABASE $name TEMPLATE $template STRATEGY file_copy");
}

# All that begins an envelope in a file, as bytes. In the store, those are the ids of its keys.
sub ids_in {
    my ($database, $relation) = @_;
    $node->safe_psql($database, 'CHECKPOINT');
    return grep { /[^\0]/ } slurp_file(table_file($node, $database, $relation)) =~ /(?=\xE1(.{8}))/gs;
}

sub is_held_by {
    my ($database, $id) = @_;
    return scalar grep { $_ eq $id } ids_in($database, 'tde_heap.key_store');
}

# Inserts a row, and returns its key. The open transaction keeps a worker from resealing it.
sub key_of_new_row {
    my ($database, $before) = @_;
    my $id = $node->safe_psql($database, <<"SQL");
BEGIN;
${\ ($before // '')};
INSERT INTO t (body) VALUES (noise('new', 200)) RETURNING ctid AS place \\gset
SELECT 'key ' || encode(substr(t_data, 2, 8), 'hex')
    FROM heap_page_items(get_raw_page('t', (:'place'::point)[0]::int)) WHERE t_ctid = :'place';
COMMIT;
SQL
    return pack 'H*', $id =~ /key (\w{16})/;
}

sub writes_apart {
    my ($database, $other, $name, $before) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my $key = key_of_new_row($database, $before);
    return is_deeply([ map { !!is_held_by($_, $key) } $database, $other ], [ 1, '' ], $name);
}

sub ends_under_one_key {
    my ($database, $rows, $name) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;

    finish_rekeying($node, $database);
    is_erased($node, $database);
    return is_deeply(
        [   keys_on_pages($node, $database, 't'),
            $node->safe_psql($database, "SELECT count(*) FROM tde_heap.keys; $CHECK") ],
        [ active_key($node, $database, 't'), "1\n\n$rows" ], $name);
}

subtest 'a copy, its sibling and its template' => sub {
    my $original = active_key($node, 'db', 't');
    copy($_, 'db') for qw(acme globex);
    is(active_key($node, 'acme', 't'), $original, 'control: a copy begins with the same key');
    ok(is_held_by('globex', scalar reverse pack 'H*', $original), 'control: which is found in its store');

    my $slot = Slot->create($node, 'acme', 'test_decoding');
    writes_apart('acme', 'globex', 'the first write has another', "SELECT tde_heap.set_principal_key('acme')");
    is(scalar(grep { /^table public.t: INSERT/ } @{ $slot->lines }), 1, 'a slot decodes it');
    $node->safe_psql('acme', 'SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots');
    ends_under_one_key('acme', 201, 'the older rows and the index follow');
    writes_apart('db', 'globex', 'so it is in the template');
    ends_under_one_key('db', 201, 'whose rows follow too');
    is(active_key($node, 'globex', 't'), $original, 'a table that is not written is left alone');

    my $key = active_key($node, 'acme', 't');
    $node->safe_psql('acme', 'ALTER DATABASE acme RESET ALL');
    key_of_new_row('acme');
    ends_under_one_key('acme', 202, 'later writes');
    is(active_key($node, 'acme', 't'), $key, 'keep the key, also after RESET ALL');

    writes_apart('acme', 'staging', 'a session that copies its own database',
        "UPDATE t SET id = id WHERE id = 1; COMMIT; CREATE DATABASE staging TEMPLATE acme; BEGIN");
    writes_apart('staging', 'acme', 'the copy of a copy');
};

subtest statistics => sub {
    my $keys_of_statistics = sub {
        my ($database) = @_;
        return map { pack 'H*', $_ } split /\n/, $node->safe_psql($database, <<'SQL');
SELECT DISTINCT substr(stavalues1::text, 8, 16) FROM pg_statistic WHERE starelid = 't'::regclass
SQL
    };
    is_deeply([ map { !!is_held_by('db', $_) } $keys_of_statistics->('globex') ], [1], 'control: theirs is shared at first');
    $node->safe_psql('globex', 'ANALYZE t');
    is_deeply([ map { !!is_held_by('db', $_) } $keys_of_statistics->('globex') ], [''], 'ANALYZE takes another');
    like($node->safe_psql('globex', 'EXPLAIN SELECT FROM t WHERE id <= 10'), qr/rows=10 /, 'and the planner reads them');
};

subtest 'a first write that does not last' => sub {
    my %writes = (
        rolled_back => 'INSERT INTO t DEFAULT VALUES',
        moved => 'ALTER TABLE t SET TABLESPACE elsewhere; INSERT INTO t DEFAULT VALUES',
        rotated => "SELECT tde_heap.set_principal_key('brief'); INSERT INTO t DEFAULT VALUES");
    for my $name (sort keys %writes) {
        copy($name, 'db');
        $node->safe_psql($name, "BEGIN; $writes{$name}; ROLLBACK");
        ends_under_one_key($name, 201, $name);
    }
};

subtest 'at once' => sub {
    copy('busy', 'db');
    run_clients($node, 'busy', 'first writes', ['--transactions=10'], write => 'INSERT INTO t DEFAULT VALUES');
    ends_under_one_key('busy', 241, 'make one key');
    run_clients($node, 'postgres', 'copies', ['--transactions=1'],
        copy => 'CREATE DATABASE copy_:client_id TEMPLATE db STRATEGY file_copy');
};

subtest 'during a re-keying' => sub {
    set_rate($node, rekey => '40kB');
    $node->safe_psql('db', "SELECT tde_heap.rekey('t')");
    wait_until($node, 'db', 'SELECT blocks_done > 0 FROM tde_heap.rekey_progress');
    copy('halfway', 'db');
    writes_apart('halfway', 'db', 'a write');
    set_rate($node, rekey => 0);
    ends_under_one_key('halfway', 202, 'the copy finishes');
    ends_under_one_key('db', 201, 'and so does the template');
    isnt(active_key($node, 'halfway', 't'), active_key($node, 'db', 't'), 'under different keys');
};

subtest 'a first write while a re-keying waits its turn' => sub {
    copy('queued', 'db');
    $node->safe_psql('queued', <<'SQL');
CREATE TABLE brief USING tde_heap AS SELECT 1;
VACUUM FULL t;
CREATE DATABASE bystander TEMPLATE queued;
SQL
    my $log_start = -s $node->logfile;
    # The worker lists both tables, and pauses for half a second after the older file.
    set_rate($node, rekey => '16kB');
    $node->safe_psql('queued', <<'SQL');
SELECT tde_heap.rekey('brief'), tde_heap.rekey('t');
DO $$ BEGIN
    WHILE EXISTS (SELECT FROM tde_heap.rekey_progress WHERE relation = 'brief'::regclass) LOOP
        PERFORM pg_sleep(0.01);
    END LOOP;
END $$;
INSERT INTO t DEFAULT VALUES;
SELECT pg_sleep(0.6);
SQL
    cmp_ok($node->safe_psql('queued', "SELECT count(*) FROM tde_heap.rekey_progress WHERE phase <> 'queued'"),
        '<=', 1, 'two keys are never introduced at once');
    set_rate($node, rekey => 0);
    $node->safe_psql('queued', 'DROP TABLE brief');
    ends_under_one_key('queued', 202, 'both re-keyings finish');
    unlike(slurp_file($node->logfile, $log_start), qr/could not re-key/, 'and meet no row of an unknown key');
};

subtest "while the template's settings change" => sub {
    my $session = $node->background_psql('postgres');
    $session->query_safe("BEGIN; ALTER DATABASE db SET work_mem = '5MB'");
    my $copier = $node->background_psql('postgres', on_error_stop => 0);
    $copier->query_until(qr/started/, "\\echo started\nCREATE DATABASE patient TEMPLATE db;\n");
    wait_until($node, 'postgres', 'SELECT count(*) > 0 FROM pg_locks WHERE NOT granted');
    $session->query_safe('COMMIT');
    is(scalar $copier->query("SELECT count(*) FROM pg_database WHERE datname = 'patient'"), 1, 'the copy is made');
    $_->quit for $session, $copier;
    is($node->safe_psql('db', 'SHOW work_mem'), '5MB', 'and the change stays');
};

subtest 'a copy that release 1.0 made' => sub {
    copy($_, 'db') for qw(old idle);
    $node->safe_psql('postgres', "ALTER DATABASE $_ RESET tde_heap.key_id_prefix") for qw(old idle);
    writes_apart('old', 'db', 'has no prefix, and is known all the same');
    Docs->new('tde_heap')->sql($node, 'idle', 'Template copies');
    ends_under_one_key('idle', 201, "the manual's statement");
    isnt(active_key($node, 'idle', 't'), active_key($node, 'db', 't'), 'parts a table that is not written');
};

# Last, since erasure would wait for the standby.
subtest 'a crash' => sub {
    my $standby = new_standby('standby', $node);
    copy('crashed', 'db');
    my $session = $node->background_psql('crashed');
    $session->query_safe('BEGIN; INSERT INTO t DEFAULT VALUES');
    $node->safe_psql('crashed', 'INSERT INTO t DEFAULT VALUES');
    $node->stop('immediate');
    $session->quit;
    $node->start;
    finish_rekeying($node, 'crashed');
    is($node->safe_psql('crashed', $CHECK), "\n202", 'another writer does not wait for the first, and outlasts it');
    $node->wait_for_catchup($standby);
    is($standby->safe_psql('crashed', $CHECK), "\n202", 'on a standby too');
};

done_testing();
