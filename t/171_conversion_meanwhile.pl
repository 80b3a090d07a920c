# What happens beside a conversion: older snapshots, locks, DDL, lost WAL, a crash and a failover.
use strict;
use warnings;

use Background qw(wait_until);
use Conversions qw(plain_node method_of finish_conversions await_phase hold_before_swap leftovers rows_of);
use Indexes qw(check_btrees);
use Keys qw(set_rate);
use Nodes qw(new_standby);
use PostgreSQL::Test::Utils;
use Slot;
use Test::More;

my $node = plain_node('primary', "wal_consistency_checking = all\nwal_keep_size = 1GB");
my $standby = new_standby('standby', $node, conf => "max_standby_streaming_delay = 0\nwal_receiver_status_interval = 1s");
sub sql { my ($sql) = @_; return $node->safe_psql('db', $sql) }

sub both {
    my ($sql) = @_;
    return sql('BEGIN;' . join(';', map { $sql =~ s/\bTHAT\b/$_/gr } qw(t twin)) . ';COMMIT');
}

sub is_like_twin {
    my ($method, $name) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    check_btrees($node, 't');
    return is(method_of($node, 't') . leftovers($node) . sql(rows_of('t')), $method . sql(rows_of('twin')), $name);
}

sub snapshot_on {
    my ($server, $level) = @_;
    my $session = $server->background_psql('db', on_error_stop => 0);
    $session->query_safe("\\set VERBOSITY sqlstate\nBEGIN ISOLATION LEVEL $level; SELECT 1");
    return $session;
}

sub sqlstate_of {
    my ($session, $sql) = @_;
    my ($state) = $session->query("$sql;\n\\echo :LAST_ERROR_SQLSTATE");
    $session->{stderr} = '';
    return $state =~ s/.*\n//sr;
}

sub copy_oid { return sql("SELECT to_regclass('pg_toast.tde_heap_copy_' || 't'::regclass::oid)::oid") }

both(<<'SQL');
CREATE TABLE THAT (id int PRIMARY KEY, v text);
INSERT INTO THAT SELECT g, noise(g::text, CASE WHEN g % 20 = 0 THEN 100 ELSE 2 END) FROM generate_series(1, 1000) g
SQL
my $CHANGE = <<'SQL';
UPDATE THAT SET v = reverse(v) WHERE id % 10 = 0;
DELETE FROM THAT WHERE id IN (SELECT id FROM THAT WHERE id > 20 ORDER BY id LIMIT 25);
INSERT INTO THAT SELECT max(id) + 1, noise('new', 100) FROM THAT
SQL

for my $case ([ encrypt => 'tde_heap' ], [ decrypt => 'heap' ]) {
    my ($function, $method) = @{$case};
    subtest "snapshots from before $function()" => sub {
        $standby->safe_psql('db', 'ALTER SYSTEM SET hot_standby_feedback = on; SELECT pg_reload_conf()');
        wait_until($node, 'db', 'SELECT backend_xmin IS NOT NULL FROM pg_stat_replication');
        $node->wait_for_catchup($standby);
        my @readers = map { snapshot_on($_, 'REPEATABLE READ') } $node, $standby;
        both($CHANGE);
        push @readers, snapshot_on($node, 'SERIALIZABLE');
        my $holder = hold_before_swap($node, $function, 't');
        both($CHANGE);
        push @readers, snapshot_on($node, 'REPEATABLE READ');
        both($CHANGE);
        $holder->quit;
        finish_conversions($node);
        sql('VACUUM t');
        $node->wait_for_catchup($standby);
        for my $reader (@readers) {
            my $expected = $reader->query_safe(rows_of('twin'));
            is($reader->query_safe(rows_of('t')), $expected, 'each sees its own rows');
            is($reader->query_safe('SET enable_seqscan = off;' . rows_of('(SELECT * FROM t WHERE id > 0)')), $expected, 'by the index too');
        }
        is(sqlstate_of($readers[0], 'UPDATE t SET v = NULL WHERE id = 10'), '40001', 'and cannot update a row that has changed');
        $_->quit for @readers;
        is_like_twin($method, 'a new one sees the latest');
    };
}

subtest 'a standby without feedback' => sub {
    $standby->safe_psql('db', 'ALTER SYSTEM SET hot_standby_feedback = off; SELECT pg_reload_conf()');
    wait_until($node, 'db', 'SELECT backend_xmin IS NULL FROM pg_stat_replication');
    sql('CREATE TABLE quiet AS SELECT 1 AS id; ALTER TABLE quiet REPLICA IDENTITY FULL');
    $node->wait_for_catchup($standby);
    my $offset = -s $standby->logfile;
    my $reader = snapshot_on($standby, 'REPEATABLE READ');
    my ($xid, $file, $start) = split /[|]/,
      sql("INSERT INTO quiet VALUES (2) RETURNING txid_current(), pg_relation_filenode('quiet'), pg_current_wal_flush_lsn()");

    # While anything here holds an older snapshot, the row keeps its history and needs no conflict.
    wait_until($node, 'db', <<"SQL");
SELECT bool_and(held IS NULL OR age(held) < age('$xid'::xid))
    FROM (SELECT unnest(ARRAY[backend_xmin, backend_xid]) FROM pg_stat_activity UNION ALL SELECT xmin FROM pg_replication_slots) h(held)
SQL
    finish_conversions($node, "SELECT tde_heap.encrypt('quiet')");
    ok($standby->wait_for_log(qr/conflict with recovery/, $offset), 'cancels a snapshot that would see a later row');

    # The pruning of a catalog may have been the first to do so.
    my ($wal) = run_command([ qw(pg_waldump --rmgr=Btree), '--path=' . $node->data_dir, "--start=$start" ]);
    like($wal, qr{REUSE_PAGE rel:? \d+/\d+/$file\b.* 0:$xid\b}, 'by a conflict with that row');
    $reader->quit;
};

subtest 'open and prepared writers' => sub {
    my $slot = Slot->create($node, 'db', 'test_decoding');
    both($CHANGE);
    sql("BEGIN; UPDATE $_ SET v = 'kept' WHERE id = 1; INSERT INTO $_ VALUES (-1); PREPARE TRANSACTION 'keep $_';"
          . "BEGIN; DELETE FROM $_ WHERE id = 2; INSERT INTO $_ VALUES (-2); PREPARE TRANSACTION 'undo $_'")
      for qw(t twin);
    sql("SELECT tde_heap.encrypt('t')");
    await_phase($node, 'waiting for lock');
    both("UPDATE THAT SET v = 'meanwhile' WHERE id = 3");
    is(method_of($node, 't'), 'heap', 'are waited for, while others write');
    sql("COMMIT PREPARED 'keep $_'; ROLLBACK PREPARED 'undo $_'") for qw(t twin);
    finish_conversions($node);
    is_like_twin('tde_heap', 'and their outcome counts');
    both($CHANGE);
    finish_conversions($node, "SELECT tde_heap.decrypt('t')");
    both($CHANGE);
    my @lines = grep { !/^(?:BEGIN|COMMIT)/ } @{ $slot->lines };
    my @expected = map { s/^table public[.]twin:/table public.t:/r } grep { /^table public[.]twin:/ } @lines;
    cmp_ok(scalar @expected, '>', 300, 'a slot lags across both swaps');
    is_deeply([ sort grep { !/^table public[.]twin:/ } @lines ], [ sort @expected ], 'and has each change once, and nothing else');
    sql("SELECT pg_drop_replication_slot('${\ $slot->name}')");
};

subtest 'serializable transactions' => sub {
    my $early = snapshot_on($node, 'SERIALIZABLE');
    sql(<<'SQL');
BEGIN ISOLATION LEVEL SERIALIZABLE;
SET LOCAL enable_seqscan = off;
SELECT v FROM t WHERE id = 20;
UPDATE quiet SET id = 3 WHERE id = 2;
COMMIT;
SQL
    finish_conversions($node, "SELECT tde_heap.encrypt('t')");
    $early->query_safe('TABLE quiet');
    is(sqlstate_of($early, "UPDATE t SET v = 'skew' WHERE id = 20"), '40001', 'still find a write skew');
    $early->quit;
};

subtest 'a statement that began before the swap' => sub {
    my $gate = $node->background_psql('db');
    $gate->query_safe('SELECT pg_advisory_lock(1)');
    my $late = snapshot_on($node, 'READ COMMITTED');
    $late->query_safe('COMMIT; PREPARE pick (bool) AS SELECT FROM quiet WHERE id = 3 FOR UPDATE');
    $late->query_until(qr/sent/, "\\echo sent\nEXECUTE pick (pg_advisory_lock(1) IS NULL);\n");
    wait_until($node, 'db', "SELECT count(*) = 1 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted");
    finish_conversions($node, "UPDATE quiet SET id = id; SELECT tde_heap.decrypt('quiet')");
    $gate->quit;
    is(sqlstate_of($late, ''), '40001', 'does not miss a row that was updated meanwhile');
    $late->quit;
};

subtest 'DDL' => sub {
    my $holder = hold_before_swap($node, 'decrypt', 't');
    my $copy = copy_oid();
    both("GRANT SELECT ON THAT TO PUBLIC; $CHANGE");
    sql('VACUUM (FREEZE, ANALYZE)');
    both($CHANGE);
    is(copy_oid(), $copy, 'that leaves the definition alone does not disturb');
    $holder->query_safe(join ';', (map { "ALTER TABLE $_ ADD added int DEFAULT 7; CREATE INDEX ON $_ (added, id)" } qw(t twin)), 'COMMIT');
    finish_conversions($node);
    is_like_twin('heap', 'a new column and index are in the result');

    sql("CREATE TYPE mood AS ENUM ('low'); CREATE TABLE doomed AS SELECT 'low'::mood");
    $holder->quit;
    $holder = hold_before_swap($node, 'encrypt', 'doomed');
    $holder->query_safe('DROP TABLE doomed; DROP TYPE mood; COMMIT');
    $holder->quit;
    finish_conversions($node);
    is(leftovers($node), '', 'a dropped table takes its copy along');

    # The next converter has not seen the index while it could still be opened.
    sql("CREATE EXTENSION citext; CREATE TABLE doomed (name citext PRIMARY KEY)");
    $holder = hold_before_swap($node, 'encrypt', 'doomed');
    $holder->query_safe(<<'SQL');
DROP TABLE doomed;
DROP EXTENSION citext;
ALTER MATERIALIZED VIEW tde_heap.conversion_queue OWNER TO CURRENT_USER;
SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE backend_type = 'tde_heap converter';
COMMIT;
SQL
    $holder->quit;
    finish_conversions($node, 'VACUUM');
    is(leftovers($node), '', 'even if its operator class is gone too');
};

subtest 'an unlogged table' => sub {
    sql('CREATE UNLOGGED TABLE loose AS TABLE t; CREATE UNIQUE INDEX ON loose (id)');
    my $holder = hold_before_swap($node, 'encrypt', 'loose');
    my $COUNT = 'SELECT count(*) > 0 FROM pg_toast.tde_heap_copy_' . sql("SELECT 'loose'::regclass::oid");
    is(sql("$COUNT; SET ROLE pg_read_all_data; $COUNT"), "t\nf", 'has a copy that is no way round its policies');
    my $rows = $holder->query_safe(($CHANGE =~ s/THAT/loose/gr) . ';' . rows_of('loose') . ';COMMIT');
    $holder->quit;
    finish_conversions($node);
    is(method_of($node, 'loose') . sql(rows_of('loose')), "tde_heap$rows", 'has its changes found without WAL');
};

subtest 'WAL that is gone' => sub {
    my $holder = hold_before_swap($node, 'encrypt', 't');
    my $copy = copy_oid();
    my $gate = $node->background_psql('db');
    $gate->query_safe('BEGIN; ALTER MATERIALIZED VIEW tde_heap.conversion_queue OWNER TO CURRENT_USER');
    wait_until($node, 'db', "SELECT count(*) = 1 FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE NOT granted AND backend_type = 'tde_heap converter'");
    my $segment = sql('SELECT pg_walfile_name(pg_current_wal_insert_lsn())');
    both($CHANGE);
    sql('SELECT pg_switch_wal(); CREATE TABLE filler (); DROP TABLE filler');
    $node->wait_for_catchup($standby);
    sql('ALTER SYSTEM SET wal_keep_size = 0; SELECT pg_reload_conf()');
    sql("CHECKPOINT") while sql("SELECT count(*) FROM pg_ls_waldir() WHERE name = '$segment'");
    sql('ALTER SYSTEM RESET wal_keep_size; SELECT pg_reload_conf()');
    $gate->quit;
    my $file = sql("SELECT pg_relation_filenode($copy)");
    $holder->quit;
    finish_conversions($node);
    is_like_twin('tde_heap', 'is made up for by a comparison');
    is(sql("SELECT pg_relation_filenode('t')"), $file, 'with the same copy');
};

subtest 'interruptions' => sub {
    my $IS_HALFWAY = 'SELECT blocks_done BETWEEN 1 AND blocks_total - 1 FROM tde_heap.conversion_progress';
    set_rate($node, conversion => '16kB');
    sql('CREATE DATABASE doomed TEMPLATE db');
    $node->safe_psql('doomed', "SELECT tde_heap.decrypt('t')");
    wait_until($node, 'doomed', $IS_HALFWAY);
    sql("SELECT tde_heap.decrypt('t')");
    is(sql('SELECT phase FROM tde_heap.conversion_progress'), 'queued', 'one database waits for another');
    sql('DROP DATABASE doomed');
    wait_until($node, 'db', $IS_HALFWAY);

    my $copy = copy_oid();
    $node->stop('immediate');
    $node->start;
    wait_until($node, 'db', $IS_HALFWAY);
    isnt(copy_oid(), $copy, 'after a crash the table starts over');
    both($CHANGE);
    $node->wait_for_catchup($standby);
    $node->stop('immediate');
    $standby->promote;
    $node = $standby;
    finish_conversions($node);
    is_like_twin('heap', 'and a promoted standby finishes, with nothing left behind');
};

done_testing();
