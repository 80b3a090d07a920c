# Online re-keying, and all that can happen to a table meanwhile.
use strict;
use warnings;

use Background qw(wait_until);
use Files qw(write_file table_file);
use Keys qw(active_key is_erased keys_on_pages finish_rekeying set_rate);
use PostgreSQL::Test::Utils;
use Slot;
use TdeHeap qw(encrypted_node keyring_path fails_like create_samples contents);
use Test::More;

my $node = encrypted_node('rekeying', conf => <<'CONF');
allow_in_place_tablespaces = on
ignore_checksum_failure = on
CONF
my $ROWS = "SELECT md5(string_agg(t::text, ',' ORDER BY id)) FROM t";
my $PROGRESS = 'SELECT phase, blocks_done > 0, blocks_done < blocks_total FROM tde_heap.rekey_progress';

sub sql { my ($sql) = @_; return $node->safe_psql('db', $sql) }

sub is_under_one_key {
    my ($table, $old_key, $name) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;

    finish_rekeying($node, 'db');
    my $key = active_key($node, 'db', $table);
    return is(keys_on_pages($node, 'db', $table), $key eq $old_key ? 'another key' : $key, $name);
}

# Makes table t, and returns its key and the hash of its rows.
sub new_table {
    sql(<<'SQL');
DROP TABLE IF EXISTS t;
CREATE TABLE t (id int PRIMARY KEY, v text);
INSERT INTO t SELECT g, noise(g::text, CASE WHEN g % 10 = 0 THEN 250 ELSE 40 END) FROM generate_series(1, 600) g;
SQL
    return (active_key($node, 'db', 't'), sql($ROWS));
}

# The same, with a slow re-keying under way.
sub start_slowly {
    my @table = new_table();

    set_rate($node, rekey => '80kB');
    sql("SELECT tde_heap.rekey('t')");
    wait_until($node, 'db', 'SELECT blocks_done > 0 FROM tde_heap.rekey_progress');
    return @table;
}

sql("CREATE EXTENSION pageinspect; CREATE TABLESPACE elsewhere LOCATION ''");

subtest 'every kind of table' => sub {
    create_samples($node, 'db');
    sql(<<'SQL');
CREATE UNLOGGED TABLE unlogged AS TABLE documents;
CREATE TABLE empty ();
UPDATE documents SET body = reverse(body) WHERE id % 5 = 0;
BEGIN; INSERT INTO parted SELECT -id, body FROM documents; ROLLBACK;
CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE $$fired$$; END';
CREATE TRIGGER any_write BEFORE INSERT OR UPDATE OR DELETE ON documents EXECUTE FUNCTION fail();
SQL
    my $places = 'SELECT md5(string_agg(ctid || xmin::text, $$$$ ORDER BY id)) FROM documents';
    my @before = (contents($node, 'db'), sql($places));
    my %old = map { $_ => active_key($node, 'db', $_) } qw(documents even odd summary unlogged);
    my @slots = map { Slot->create($node, 'db', $_) } qw(pgoutput test_decoding);

    sql("SELECT tde_heap.rekey('$_'), tde_heap.rekey('$_')") for qw(documents parted summary unlogged empty);
    is_under_one_key($_, $old{$_}, "$_ is under a new key, dead versions too") for sort keys %old;
    is_deeply($_->lines, [], $_->plugin . ' has nothing to send') for @slots;
    is(sql("SELECT count(*) FROM tde_heap.keys WHERE key_id = '$old{odd}' AND needed_by LIKE 'slot%'"), 1, 'an old key waits for the slots');
    sql('SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots');
    ok(is_erased($node, 'db'), 'and is then erased');
    $node->restart;
    is_deeply([ contents($node, 'db'), sql($places) ], \@before, 'no row has changed or moved');
    is(sql('SELECT count(body) FROM unlogged'), 150, 'nor in an unlogged table');
};

fails_like($node, 'db', "SELECT tde_heap.rekey('$_')", qr/42809/) for qw(unencrypted documents_pkey pg_tables);
fails_like($node, 'db', "CREATE TEMP TABLE scratch (); SELECT tde_heap.rekey('scratch')", qr/42809/);
fails_like($node, 'db', <<'SQL', qr/42501: must be owner/, 'a grantee re-keys only her own tables');
CREATE ROLE alice;
GRANT EXECUTE ON FUNCTION tde_heap.rekey TO alice;
SET ROLE alice;
SELECT tde_heap.rekey('documents');
SQL

subtest 'open transactions' => sub {
    my ($key) = new_table();
    my ($writer, $reader) = map { $node->background_psql('db') } 1, 2;

    $writer->query_safe("BEGIN; SELECT tde_heap.rekey('t'); INSERT INTO t VALUES (-1); ROLLBACK");
    $writer->query_safe('INSERT INTO t VALUES (-2)');
    is(keys_on_pages($node, 'db', 't'), $key, 'a request that is rolled back leaves nothing');

    $reader->query_safe('BEGIN; DECLARE c CURSOR FOR SELECT length(v) FROM t WHERE id < 11; MOVE 9 IN c');
    $writer->query_safe('BEGIN; INSERT INTO t VALUES (-3)');
    sql("SELECT tde_heap.rekey('t')");
    wait_until($node, 'db', "SELECT count(*) = 1 FROM tde_heap.keys WHERE state = 'superseded'");
    is(sql($PROGRESS), 'waiting for writers|f|', 'an older writer is waited for');
    $writer->query_safe("INSERT INTO t VALUES (-4); PREPARE TRANSACTION 'p'");
    $writer->query_safe('BEGIN; INSERT INTO t VALUES (-5)');
    is_under_one_key('t', $key, 'but no reader, prepared transaction or later writer');
    ok(is_erased($node, 'db'), 'the old key goes');
    is($reader->query_safe('FETCH c'), 8000, 'a cursor goes on');
    $writer->query_safe("COMMIT; COMMIT PREPARED 'p'");
    $_->quit for $writer, $reader;
    is(sql('SELECT count(t.*) FROM t WHERE id < 0'), 4, 'and all their rows are read');
};

subtest 'cancelling' => sub {
    my ($key, $rows) = start_slowly();
    is(sql($PROGRESS), 're-encrypting table|t|t', 'the view shows how far it is');
    is(sql("SELECT tde_heap.rekey('t'); SELECT tde_heap.cancel_rekey('t'), tde_heap.cancel_rekey('t')"), "\nt|f", 'it and the next in the queue are cancelled');
    ok(is_erased($node, 'db'), "the latter's key is erased");
    is(sql("SELECT string_agg(state, ' ' ORDER BY state) FROM tde_heap.keys WHERE relation = 't'::regclass"), 'active superseded', 'the table keeps two');
    is(sql("$ROWS; TABLE tde_heap.rekey_progress"), $rows, 'and its rows');
    set_rate($node, rekey => 0);
    sql("SELECT tde_heap.rekey('t')");
    is_under_one_key('t', $key, 'another re-keying replaces both');
};

for my $command ('VACUUM FULL t', 'ALTER TABLE t SET TABLESPACE elsewhere', "SELECT tde_heap.set_principal_key('next')", 'BEGIN; TRUNCATE t; ROLLBACK') {
    my ($key, $rows) = start_slowly();
    sql($command);
    set_rate($node, rekey => 0);
    is_under_one_key('t', $key, "one new key is left after $command");
    ok(is_erased($node, 'db') && sql($ROWS) eq $rows, 'and reads every row');
}
for my $command ('TRUNCATE t', 'DROP TABLE t') {
    start_slowly();
    is(sql("$command; TABLE tde_heap.rekey_progress"), '', "$command ends it");
    ok(is_erased($node, 'db'), 'and retires both keys');
}

subtest 'a TOAST table that is rewritten alone' => sub {
    new_table();
    sql('DELETE FROM t WHERE id % 10 > 0; VACUUM FULL t; DELETE FROM t WHERE id < 200; VACUUM t');
    my ($key, $rows) = (active_key($node, 'db', 't'), sql($ROWS));
    set_rate($node, rekey => '40kB');
    sql("SELECT tde_heap.rekey('t')");
    wait_until($node, 'db', "SELECT phase LIKE '%TOAST' AND blocks_done > 3 FROM tde_heap.rekey_progress");
    sql('VACUUM FULL ' . sql("SELECT reltoastrelid::regclass FROM pg_class WHERE relname = 't'"));
    set_rate($node, rekey => 0);
    is_under_one_key('t', $key, 'is walked again');
    ok(is_erased($node, 'db') && sql($ROWS) eq $rows, 'and read');
};

subtest 'databases are copied and dropped meanwhile' => sub {
    my ($key, $rows) = start_slowly();
    $node->safe_psql('postgres', "CREATE DATABASE $_ TEMPLATE db OWNER alice") for qw(copy dropped forced);
    for my $drop ('dropped', 'forced WITH (FORCE)') {
        my ($name) = split / /, $drop;
        $node->safe_psql($name, "SELECT tde_heap.rekey('t')");
        wait_until($node, 'postgres', <<"SQL");
SELECT count(*) > 0 FROM pg_stat_activity WHERE datname = '$name' AND query = 're-keying'
SQL
        $node->safe_psql('postgres', "SET SESSION AUTHORIZATION alice; DROP DATABASE $drop");
    }

    my $locker = $node->background_psql('postgres');
    $locker->query_safe('BEGIN; ALTER DATABASE copy RENAME TO locked');
    set_rate($node, rekey => 0);
    is_under_one_key('t', $key, 'a locked database holds up no other');
    $locker->quit;
    finish_rekeying($node, 'copy');
    is(keys_on_pages($node, 'copy', 't'), active_key($node, 'copy', 't'), 'a copy finishes by itself');
    is($node->safe_psql('copy', $ROWS), $rows, 'and has the rows');
    $node->safe_psql('postgres', 'DROP DATABASE copy');
};

subtest 'trouble' => sub {
    my ($key, $rows) = start_slowly();
    my $keyring = keyring_path($node);
    my $error = 'SELECT last_error FROM tde_heap.rekey_progress';
    my $file = table_file($node, 'db', 't');

    rename $keyring, "$keyring.away" or BAIL_OUT("could not move the keyring: $!");
    wait_until($node, 'db', 'SELECT last_error IS NOT NULL FROM tde_heap.rekey_progress');
    like(sql($error), qr/could not re-key table "public.t": a key source is unreadable/, 'the view tells why it is stuck');
    $node->stop;
    rename "$keyring.away", $keyring or BAIL_OUT("could not move the keyring: $!");
    my $bytes = slurp_file($file);
    vec($bytes, length($bytes) - 100, 8) ^= 1;
    write_file($file, $bytes);
    $node->start;
    set_rate($node, rekey => 0);

    wait_until($node, 'db', 'SELECT last_error IS NOT NULL FROM tde_heap.rekey_progress');
    my ($place) = sql($error) =~ /could not re-key row (\(\d+,1\)) of table "public.t"/;
    ok($place, 'a damaged row stops it');
    my $other = active_key($node, 'db', 'summary');
    sql("SELECT tde_heap.rekey('summary')");
    wait_until($node, 'db', "SELECT count(*) = 0 FROM tde_heap.keys WHERE key_id = '$other'");
    is(sql("SELECT state FROM tde_heap.keys WHERE key_id = '$key'"), 'superseded', 'and keeps the old key, while others finish');
    sql("SELECT tde_heap.discard_damaged_row('t', '$place'); VACUUM t");
    is_under_one_key('t', $key, 'it goes on once the row is given up');
};

done_testing();
