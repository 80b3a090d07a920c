# Tables of every shape are converted and keep all that they had, and nothing plain stays behind.
use strict;
use warnings;

use Background qw(wait_until);
use Conversions qw(plain_node method_of finish_conversions hold_before_swap leftovers rows_of);
use Docs;
use File::Find;
use Files qw(files_containing table_file);
use Indexes qw(check_btrees);
use Keys qw(active_key finish_rekeying is_erased);
use PostgreSQL::Test::Utils;
use Slot;
use TdeHeap qw(fails_like);
use Test::More;

my $node = plain_node('conversion', 'tde_heap.standby_timeout = 0');
sub sql { my ($sql) = @_; return $node->safe_psql('db', $sql) }

# The restriction key is random, and the access method is the one intended difference.
sub dump_of_database {
    my ($dump) = run_command([ 'pg_dump', '--no-table-access-method', '--schema-only', $node->connstr('db') ]);
    return $dump =~ s/^\\(?:un)?restrict .*$//gmr;
}

sub files_with_marker {
    my @files;
    sql('CHECKPOINT');
    find({ wanted => sub { push @files, $_ }, no_chdir => 1 }, $node->data_dir . '/base');
    return files_containing('WEREwolf', @files);
}

sql(<<'SQL');
CREATE ROLE app;
CREATE SCHEMA billing;
CREATE TYPE mood AS ENUM ('low', 'high');
CREATE TABLE patients (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, gone text, name text NOT NULL, notes text,
    place int UNIQUE DEFERRABLE INITIALLY DEFERRED, twice int GENERATED ALWAYS AS (place * 2) STORED,
    EXCLUDE (twice WITH =)) WITH (fillfactor = 80, toast.autovacuum_enabled = off);
ALTER TABLE patients ALTER notes SET STORAGE EXTERNAL;
INSERT INTO patients (gone, name, notes, place)
    SELECT 'gone', 'WERE' || 'wolf' || g % 50, repeat('WERE' || 'wolf', g % 7 * 200), g FROM generate_series(1, 600) g;
ALTER TABLE patients DROP gone, ADD mood mood DEFAULT 'high', ENABLE ROW LEVEL SECURITY, OWNER TO app;
CREATE INDEX by_name ON patients (lower(name) DESC, (name COLLATE "C") text_pattern_ops) INCLUDE (place) WHERE id > 5;
CREATE POLICY own ON patients USING (id > 0);
GRANT SELECT (name) ON patients TO PUBLIC;
CLUSTER patients USING patients_pkey;
ALTER TABLE patients ADD later text DEFAULT 'later';
CREATE TABLE fired (n int);
CREATE FUNCTION fire() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO fired VALUES (1); RETURN NULL; END';
CREATE TABLE billing.keyless (patient int REFERENCES patients, amount int);
INSERT INTO billing.keyless SELECT g % 3 + 1, 1 FROM generate_series(1, 500) g;
ALTER TABLE billing.keyless REPLICA IDENTITY FULL;
CREATE TRIGGER fire AFTER INSERT OR UPDATE OR DELETE ON billing.keyless FOR EACH ROW EXECUTE FUNCTION fire();
CREATE UNLOGGED TABLE billing.scratch AS SELECT id, notes FROM patients;
CREATE UNIQUE INDEX ON billing.scratch (id);
CREATE MATERIALIZED VIEW summary AS SELECT id, name FROM patients;
CREATE UNIQUE INDEX ON summary (id);
CREATE TABLE no_columns ();
INSERT INTO no_columns DEFAULT VALUES;
CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY HASH (id);
CREATE TABLE even PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE odd PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 1);
INSERT INTO parted SELECT generate_series(1, 100);
CREATE TABLE parent (id int);
CREATE TABLE child () INHERITS (parent);
INSERT INTO child VALUES (1);
ANALYZE;
SQL
fails_like($node, 'db', 'CREATE UNIQUE INDEX CONCURRENTLY broken ON billing.keyless ((1 / (patient - 1)))', qr/22012/);
my @TABLES = qw(patients billing.keyless billing.scratch summary no_columns even odd parent child fired);
my $ROWS = join ';', map { rows_of($_) } @TABLES;
my $DEPENDENTS = "SELECT count(*) FROM pg_depend d JOIN pg_am a ON refobjid = a.oid WHERE classid = 'pg_class'::regclass";
my $ESTIMATE = "EXPLAIN SELECT FROM patients WHERE name = 'WERE' || 'wolf1'";
my ($rows, $dump) = (sql($ROWS), dump_of_database());
like($dump, qr/CREATE POLICY/, 'the dump shows the definitions');
my $slot = Slot->create($node, 'db', 'test_decoding');

subtest 'encrypting' => sub {
    finish_conversions($node, "SELECT tde_heap.encrypt('parted'), tde_heap.encrypt('parent')");
    is(method_of($node, qw(even odd parent child)), 'tde_heap', 'a parent stands for partitions and children');
    is(sql("SELECT tde_heap.encrypt_all('billing')"), 2, 'a schema has its tables queued');
    finish_conversions($node);
    is(method_of($node, qw(patients summary)), 'heap', 'and no others');

    my $old_file = PostgreSQL::Test::Utils::tempdir() . '/old';
    link table_file($node, 'db', 'patients'), $old_file or BAIL_OUT("could not link: $!");
    ok(files_with_marker() > 4 && files_containing('WEREwolf', $old_file), 'the search finds plain rows');
    Docs->new('conversion')->sql($node, 'db', 'Online conversion');
    finish_conversions($node);
    is(method_of($node, @TABLES), 'tde_heap', 'the manual encrypts the database');
    is(sql('SELECT tde_heap.encrypt_all()'), 0, 'which leaves nothing to do');
    is(sql($ROWS), $rows, 'the rows are the same');
    is(dump_of_database(), $dump, 'and so are the definitions');
    is(check_btrees($node, 'patients'), 4, 'the indexes are whole');
    is(sql("SELECT bool_and(tdeoutput.index_is_sealed(indexrelid)) FROM pg_index WHERE indrelid = 'patients'::regclass"), 't', 'and sealed');
    like(sql($ESTIMATE), qr/rows=12 /, 'the planner has its statistics');
    is(sql("SELECT relallvisible >= (SELECT count(DISTINCT (ctid::text::point)[0]) FROM patients) FROM pg_class WHERE relname = 'patients'"),
        't', 'and its visibility map');
    is(sql("SELECT reltoastrelid = ('pg_toast.pg_toast_' || oid)::regclass FROM pg_class WHERE relname = 'patients'"), 't', 'the TOAST table has its name');
    is(leftovers($node), '', 'no copy is left');
    is_deeply([ grep { !/^(?:BEGIN|COMMIT)/ } @{ $slot->lines } ], [], 'a consumer gets nothing');

    sql("SELECT pg_drop_replication_slot('${\ $slot->name}')");
    ok(is_erased($node, 'db'), 'the old files are erased');
    is(files_containing('WEREwolf', $old_file), 0, 'by overwriting');
    is(files_with_marker(), 0, 'and no file of any database has a value');
};

subtest 'the tables work as before' => sub {
    fails_like($node, 'db', "INSERT INTO patients (name, place) VALUES ('x', 1)", qr/23P01/);
    fails_like($node, 'db', 'INSERT INTO parted VALUES (1)', qr/23505/);
    fails_like($node, 'db', 'DELETE FROM patients WHERE id = 1', qr/23503/);
    is(sql($DEPENDENTS), scalar @TABLES, 'each depends on its access method');
    sql('REFRESH MATERIALIZED VIEW CONCURRENTLY summary');

    my $key = active_key($node, 'db', 'child');
    sql("SELECT tde_heap.rekey('parent')");
    finish_rekeying($node, 'db');
    isnt(active_key($node, 'db', 'child'), $key, 'rekey() of a parent reaches its children');
};

subtest 'decrypting' => sub {
    my $holder = hold_before_swap($node, 'decrypt', 'patients');
    is(dump_of_database(), $dump, 'a dump does not see the copy');
    is(sql("SELECT count(*) FROM pg_publication_tables WHERE schemaname <> ALL ('{public,billing}')"), 0, 'nor does a publication of all tables');
    cmp_ok(files_with_marker(), '>', 0, 'which is plain');
    sql(<<'SQL');
ANALYZE;
SET ROLE app;
SELECT format('REFRESH MATERIALIZED VIEW %I.%I WITH NO DATA', schemaname, matviewname) FROM pg_matviews WHERE schemaname <> 'public' \gexec
SQL
    is(sql("SELECT tde_heap.cancel_conversion('patients')"), 't', 'the request outlasts a refresh, and is cancelled');
    finish_conversions($node);
    $holder->quit;
    is(sql("SELECT tde_heap.cancel_conversion('patients')"), 'f', 'once');
    is(method_of($node, 'patients') . leftovers($node), 'tde_heap', 'the table stays, and the copy goes');
    ok(is_erased($node, 'db') && !files_with_marker(), 'with all its values, of which ANALYZE took none');

    finish_conversions($node, 'SELECT tde_heap.decrypt_all()');
    is(method_of($node, @TABLES), 'heap', 'all are plain again');
    is(sql($ROWS), $rows, 'with the same rows');
    is(dump_of_database(), $dump, 'and definitions');
    is(check_btrees($node, 'patients'), 4, 'and whole indexes');
    like(sql($ESTIMATE), qr/rows=12 /, 'and statistics');
    is(sql("SELECT count(*) FROM verify_heapam('patients', check_toast => true)"), 0, 'and sound pages');
    is(sql($DEPENDENTS), 0, 'none needs the access method');
};

subtest 'an audit' => sub {
    my $holder = hold_before_swap($node, 'encrypt', 'patients');
    like(($node->psql('db', 'CALL tde_heap.verify_database()'))[2], qr/verified 0 encrypted/, 'passes over the copy');
    my $still_plain = sql('SELECT now()');
    $holder->quit;
    finish_conversions($node);
    is(sql("SELECT count(*) FROM tde_heap.verify('patients')"), 0, 'finds the result sound');
    is(sql("SELECT since > '$still_plain' FROM tde_heap.coverage WHERE object = 'public.patients' AND kind = 'table'"), 't', 'dates it from the swap');
    my $key = active_key($node, 'db', 'patients');
    finish_conversions($node, "CREATE ROLE dba SUPERUSER; SET SESSION AUTHORIZATION dba; SELECT tde_heap.decrypt('patients')");
    my $me = sql('SELECT session_user');
    is(sql("SELECT event, relation, user_name FROM tde_heap.key_history WHERE key_id = '$key' LIMIT 3"),
        "created|public.patients|$me\nencrypted|public.patients|$me\ndecrypted|public.patients|dba", 'and learns who converted what');
};

subtest 'new partitions' => sub {
    my $named = $node->pg_version >= 17 ? 'USING heap' : '';
    sql(<<"SQL");
CREATE TABLE months (id int) PARTITION BY LIST (id) $named;
CREATE TABLE january PARTITION OF months FOR VALUES IN (1);
CREATE TABLE barren (id int) PARTITION BY LIST (id);
CREATE SCHEMA later CREATE TABLE barren (id int) PARTITION BY LIST (id) $named;
SQL
    my $holder = hold_before_swap($node, 'encrypt', 'january');
    sql("SELECT tde_heap.encrypt('months'); CREATE TABLE february (LIKE months); CREATE TABLE unrelated (LIKE parted)");
    is(method_of($node, 'february'), 'tde_heap', 'are encrypted while their siblings wait their turn');
    is(method_of($node, 'unrelated'), 'heap', 'unlike those of other tables');
    $holder->quit;
    finish_conversions($node, "SELECT tde_heap.encrypt('barren'), tde_heap.encrypt_all('later')");
    sql(join ';', map { "CREATE TABLE ${_}_rest PARTITION OF $_ DEFAULT" } qw(months barren later.barren));
    is(method_of($node, "${_}_rest"), 'tde_heap', "and afterwards, in $_") for qw(months barren later.barren);
};

subtest 'refusals' => sub {
    sql(<<'SQL');
CREATE TABLE tagged AS SELECT g AS id, ARRAY[g] AS tags FROM generate_series(1, 500) g;
CREATE INDEX ON tagged USING gin (tags);
CREATE INDEX ON tagged USING brin (id int4_minmax_multi_ops (values_per_range = 16));
CREATE TABLE listed (id int) WITH (user_catalog_table);
GRANT EXECUTE ON FUNCTION tde_heap.encrypt TO app;
CREATE VIEW seen AS SELECT 1;
CREATE DATABASE keyless;
SQL
    fails_like($node, 'db', "SELECT tde_heap.encrypt('tagged')", qr/0A000: index "tagged_tags_idx" would hold/);
    fails_like($node, 'db', "SELECT tde_heap.encrypt('$_')", qr/42809: cannot convert/)
      for qw(pg_class seen listed tde_heap.key_store tde_heap.conversion_queue);
    fails_like($node, 'db', "CREATE TEMP TABLE t (); SELECT tde_heap.encrypt('t')", qr/42809: cannot convert/);
    fails_like($node, 'db', "SET ROLE app; SELECT tde_heap.encrypt('parent')", qr/42501: must be owner/);
    fails_like($node, 'db', "SET ROLE app; SELECT tde_heap.decrypt('patients')", qr/42501: permission denied/);
    fails_like($node, 'keyless', "CREATE EXTENSION tde_heap CASCADE; CREATE TABLE t (); SELECT tde_heap.encrypt('t')", qr/.*principal key/);
    is(sql("BEGIN; SELECT FROM tde_heap.encrypt('parent'); ROLLBACK; SET ROLE pg_monitor; TABLE tde_heap.conversion_progress"), '', 'nothing is queued');

    finish_conversions($node, "SET tde_heap.allow_plain_indexes = on; SELECT tde_heap.encrypt('tagged')");
    is(method_of($node, 'tagged'), 'tde_heap', 'plain indexes can be allowed');
    is(sql("SET enable_seqscan = off; SELECT id FROM tagged WHERE tags @> '{7}' UNION ALL SELECT id FROM tagged WHERE id = 9"), "7\n9", 'and work');
};

subtest 'a failure' => sub {
    sql(<<'SQL');
CREATE TABLE wide (id serial PRIMARY KEY, v text);
ALTER TABLE wide ALTER v SET STORAGE PLAIN;
INSERT INTO wide (v) VALUES (repeat('x', 8120));
SELECT tde_heap.encrypt('wide'), tde_heap.encrypt('child');
SQL
    wait_until($node, 'db', "SELECT bool_and(phase = 'queued' AND coalesce(last_error, '') <> '') FROM tde_heap.conversion_progress");
    like(sql('SELECT relation, last_error FROM tde_heap.conversion_progress'), qr/^wide\|.*too big/, 'is shown');
    is(method_of($node, 'child'), 'tde_heap', 'and holds up no other table');
    finish_conversions($node, "UPDATE wide SET v = 'short'");
    is(method_of($node, 'wide') . leftovers($node), 'tde_heap', 'it is tried again');
};

done_testing();
