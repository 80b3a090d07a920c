# The history of keys: its events, its durability, its bounds, and that no consumer gets it.
use strict;
use warnings;

use Background qw(wait_until);
use Docs;
use Files qw(table_file);
use Keys qw(active_key finish_rekeying is_erased wrappings_of);
use Nodes qw(new_standby);
use PostgreSQL::Test::Utils;
use Slot;
use TdeHeap qw(encrypted_node fails_like);
use Test::More;

my $node = encrypted_node('history', conf => 'tde_heap.standby_timeout = 0');
my $page = Docs->new('audit');

sub sql { my ($sql) = @_; return $node->safe_psql('db', $sql) }
sub as_alice { my ($sql) = @_; return $node->safe_psql('db', $sql, extra_params => ['--username=alice']) }

# The events that $code leaves, and those that it logs. A worker's line may overtake a session's.
sub events_of {
    my ($code) = @_;
    my ($start, $offset) = (sql('SELECT now()'), -s $node->logfile);
    ref $code ? $code->() : as_alice($code);
    is_erased($node, 'db') or BAIL_OUT('keys are not erased');
    my $stored = sql(<<"SQL");
SET ROLE pg_monitor;
SELECT string_agg(concat_ws(' ', event, key_kind, coalesce(relation, principal_key), user_name), ', ' ORDER BY event_time)
    FROM tde_heap.key_history WHERE event_time > '$start'
SQL
    my @logged = slurp_file($node->logfile, $offset) =~ /key history of database \d+: (\S+): /g;
    return ($stored, sort @logged);
}

sub records {
    my ($code, $expected, $name) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return is_deeply([ events_of($code) ], [ $expected, sort map { /^(\S+)/ } split /, /, $expected ], $name // $code);
}

sub needed {
    my (@times) = @_;
    return sql(<<"SQL");
SET ROLE pg_monitor;
SELECT string_agg(principal_key || CASE WHEN destroyed_at IS NULL THEN '' ELSE '!' END, ' ')
    FROM tde_heap.principal_keys_needed(@{[ join ', ', map { "'$_'" } @times ]})
SQL
}

sql('CREATE ROLE alice SUPERUSER LOGIN; CREATE ROLE stranger');
is(sql('SELECT event, principal_key, key_provider FROM tde_heap.key_history'), "created|main|file\nset|main|file", 'the first key');
fails_like($node, 'db', "SET ROLE stranger; $_", qr/42501/) for 'TABLE tde_heap.key_history', 'SELECT tde_heap.recorded_events()';

my $gone = 'retired table public.t, erased table public.t';
records('CREATE TABLE t (id int); INSERT INTO t VALUES (1)', 'created table public.t alice');
records($_, "created table public.t alice, $gone") for 'VACUUM FULL t', 'ALTER TABLE t ALTER id TYPE bigint';
records(sub { as_alice("SELECT tde_heap.rekey('t')"); finish_rekeying($node, 'db') },
    "created table public.t alice, re-keyed table public.t, $gone", 'a re-keying');
records("BEGIN; TRUNCATE t; SELECT tde_heap.set_principal_key('main'); ROLLBACK", '');
records('BEGIN; CREATE TABLE a (); SAVEPOINT s; CREATE TABLE b (); ROLLBACK TO s; CREATE TABLE c (); COMMIT',
    'created table public.a alice, created table public.c alice');
records("BEGIN; CREATE TABLE p (); PREPARE TRANSACTION 'p'; COMMIT PREPARED 'p'", 'created table public.p alice');
records('DROP TABLE p', 'dropped table public.p alice, retired table public.p, erased table public.p');
records('ALTER TABLE c SET ACCESS METHOD heap', 'decrypted table public.c alice, retired table public.c, erased table public.c');
records('ALTER TABLE c SET ACCESS METHOD tde_heap', 'created table public.c alice');
records('CREATE TEMP TABLE scratch ()', '');
records('ANALYZE t', 'created statistics public.t alice');

subtest "a worker's key is no user's doing" => sub {
    my $makers = q{SELECT array_agg(user_name ORDER BY event_time) FROM tde_heap.key_history WHERE (key_kind, event) = ('statistics', 'created')};
    my $session = $node->background_psql('db');
    $session->query_safe('BEGIN; LOCK t IN SHARE UPDATE EXCLUSIVE MODE');
    as_alice("SELECT tde_heap.rekey('t')");
    $session->quit;
    finish_rekeying($node, 'db');
    wait_until($node, 'db', "SELECT cardinality(($makers)) = 2");
    is(sql($makers), '{alice,NULL}', 'the statistics were locked, and re-keyed later');
    ok(is_erased($node, 'db'), 'the old keys go');
};

my @times = sql('SELECT now()');
records("SELECT tde_heap.set_principal_key('second')", 'created principal second alice, rotated principal second alice');
push @times, sql('SELECT now()');
as_alice("SELECT tde_heap.set_principal_key('third')");
records("BEGIN; SELECT tde_heap.create_principal_key('spare'); ROLLBACK", 'created principal spare alice');
records("BEGIN; SELECT tde_heap.destroy_principal_key(name) FROM unnest('{spare, main}'::text[]) name; ROLLBACK",
    'destroyed principal spare alice, destroyed principal main alice');
my ($line) = $page->block('text', 'The history of keys') =~ s/2027/third/r =~ s/16384/\\d+/r;
like(slurp_file($node->logfile), qr/$line$/m, "the manual's line is in the log");

is(needed($times[0]), 'main!', 'an old backup needs a key that is destroyed');
is(needed($times[1]), 'second', 'a later one the next');
is(needed($times[1], 'infinity'), 'second third', 'and its recovery all since');
fails_like($node, 'db', "SELECT tde_heap.principal_keys_needed('2000-01-01')", qr/55000: the history of keys begins at/);
fails_like($node, 'db', "SELECT tde_heap.principal_keys_needed('$times[1]', '$times[0]')", qr/22023/);
like($page->sql($node, 'db', 'Which keys a backup needs'), qr/\Amain\|file\|\d.*\nsecond\|file\|\nthird\|file\|\z/, "the manual's query");

subtest 'it holds no key, and stays where it is' => sub {
    my $id = active_key($node, 'db', 't');
    my @wrapped = wrappings_of($node, 'db', $id);
    my $file = slurp_file(table_file($node, 'db', 'tde_heap.key_events'));
    like($file, qr/$id/, "control: the file has the key's id");
    is(scalar(grep { index($file, $_) >= 0 } @wrapped), 0, 'but not the key');
    my $rows = sql('TABLE tde_heap.key_history');
    sql('REFRESH MATERIALIZED VIEW tde_heap.key_events WITH NO DATA; VACUUM FULL tde_heap.key_events; VACUUM FREEZE');
    fails_like($node, 'db', "ALTER MATERIALIZED VIEW tde_heap.key_events $_", qr/0A000/) for 'RENAME TO x', 'SET ACCESS METHOD tde_heap';
    is(sql('TABLE tde_heap.key_history'), $rows, 'maintenance loses nothing');
};

subtest 'retention' => sub {
    my $kept = "SELECT * FROM tde_heap.key_history WHERE key_id IS NULL OR key_id IN (SELECT key_id FROM tde_heap.coverage)";
    my $count = 'SELECT count(*) FROM tde_heap.recorded_events()';
    my $churn = q{DO $$ BEGIN FOR i IN 1 .. 4000 LOOP EXECUTE 'TRUNCATE churned' || i % 50; COMMIT; END LOOP; END $$};
    my $before = sql($kept);
    sql(q{SELECT format('CREATE TABLE churned%s ()', i) FROM generate_series(0, 49) i \gexec});
    sql($churn);
    ok(is_erased($node, 'db'), '4,000 keys come and go');
    wait_until($node, 'db', "SELECT ($count) BETWEEN 10000 AND 11100");

    # Now every deletion, too, is in the slot's part of the WAL.
    sql('CREATE PUBLICATION everything FOR ALL TABLES; CREATE TABLE marker (id int) USING heap');
    my $slot = Slot->create($node, 'db', 'test_decoding');
    my $oldest = sql("SELECT min(event_time) FROM tde_heap.key_history WHERE event = 'retired'");
    sql($churn =~ s/4000/600/r);
    wait_until($node, 'db', "SELECT min(event_time) > '$oldest' FROM tde_heap.key_history WHERE event = 'retired'");
    sql('INSERT INTO marker VALUES (1)');
    is_deeply([ grep { /^table/ && !/TRUNCATE/ } @{ $slot->lines } ], ['table public.marker: INSERT: id[integer]:1'], 'no slot gets an event');
    is(sql("SELECT count(*) FROM pg_publication_tables WHERE schemaname = 'tde_heap'"), 0, 'and no publication');
    sql("SELECT pg_drop_replication_slot('${\ $slot->name}'); DROP PUBLICATION everything");
    ok(is_erased($node, 'db'), 'more come and go');
    wait_until($node, 'db', "SELECT ($count) <= 11100");
    cmp_ok(sql("SELECT pg_relation_size('tde_heap.key_events') / 1024"), '<', 2048, 'the file stays small');
    is(sql("$kept AND relation !~ 'churned'"), $before, 'principal keys and keys in use keep their events');
};

subtest 'crashes and failover' => sub {
    my $standby = new_standby('standby', $node);
    my $session = $node->background_psql('db');
    $session->query_safe("SET client_min_messages = warning; BEGIN; SELECT tde_heap.set_principal_key('fourth')");
    my $rows = $page->sql($node, 'db', 'The history of keys');
    like($rows, qr/created\|principal\|\|\|fourth\|\w+\z/, 'an open transaction has made a key');
    $node->stop('immediate');
    $session->quit;
    $node->start;
    is($page->sql($node, 'db', 'The history of keys'), $rows, 'a crash keeps that, but not its rotation');
    $node->wait_for_catchup($standby);
    $node->stop;
    $standby->promote;
    $standby->safe_psql('db', "SELECT tde_heap.set_principal_key('fourth')");
    my $after = $page->sql($standby, 'db', 'The history of keys');
    like(substr($after, length $rows), qr/\A\n[^\n]*rotated\|principal\|\|\|fourth\|\w+\z/, 'a promoted standby goes on');
    $standby->stop;
    $node->start;
};

subtest 'a prepared rotation' => sub {
    as_alice("BEGIN; SELECT tde_heap.set_principal_key('fifth'); CREATE TABLE along (); PREPARE TRANSACTION 'rotation'");
    my $between = sql('SELECT now()');
    sql("COMMIT PREPARED 'rotation'");
    is(needed($between), 'third fifth', 'a backup from before its commit needs the old key');
    sql('CREATE TABLE afterwards ()');
    is(needed($between), 'third fifth', 'whatever follows');
    is(needed(sql('SELECT now()')), 'fifth', 'a later one does not');
};

subtest 'release 1.0' => sub {
    my $offset = -s $node->logfile;
    sql('CREATE DATABASE old');
    my $before = $node->safe_psql('old', <<'SQL');
CREATE EXTENSION tdeoutput VERSION '1.0';
CREATE EXTENSION tde_heap VERSION '1.0';
DO $$ BEGIN PERFORM tde_heap.set_principal_key('third'); END $$;
CREATE TABLE t (id int PRIMARY KEY) USING tde_heap;
SELECT now();
SQL
    like(slurp_file($node->logfile, $offset), qr/created: table key \w{16} of public[.]t, by user/, 'has the log');
    $node->safe_psql('old', 'ALTER EXTENSION tde_heap UPDATE');
    is($node->safe_psql('old', 'SELECT principal_key FROM tde_heap.principal_keys_needed(now())'), 'third', 'the update begins the history');
    fails_like($node, 'old', "SELECT tde_heap.principal_keys_needed('$before')", qr/55000: the history of keys begins at/);
    is($node->safe_psql('old', 'SELECT count(key_id), count(since) FROM tde_heap.coverage'), '2|0', 'older keys have no date');

    my $backup = $node->safe_psql('old', 'SELECT now()');
    $node->safe_psql('old', 'DROP TABLE t');
    ok(is_erased($node, 'old'), 'its last table goes');
    $node->safe_psql('old', "DROP EXTENSION tde_heap; CREATE EXTENSION tde_heap; SELECT tde_heap.set_principal_key('fifth')");
    fails_like($node, 'old', "SELECT tde_heap.principal_keys_needed('$backup')", qr/55000: the history of keys begins at/);
    my (undef, $keys, $warning) = $node->psql('old', "SELECT principal_key FROM tde_heap.principal_keys_needed('$backup', now())");
    like("$keys $warning", qr/\Afifth .*WARNING:  the history of keys begins at/, 'a new history does not speak for the old');
};

done_testing();
