# Files with an encrypted table's plaintext are overwritten before their blocks are given back.
use strict;
use warnings;

use Background qw(wait_until);
use Carp qw(croak);
use Files qw(table_file files_containing);
use Indexes qw(create_plain_btree);
use Keys qw(is_erased set_rate);
use PostgreSQL::Test::Utils;
use TdeHeap qw(encrypted_node);
use Test::More;

my $node = encrypted_node('trash', conf => "fsync = on\nallow_in_place_tablespaces = on\ntde_heap.allow_plain_indexes = on");
my $data = $node->data_dir;
my $trash = 'pgsql_tmp_tde_heap_trash';
my $links = 0;

sub sql { my ($sql) = @_; return $node->safe_psql('db', $sql) }

sub new_table {
    my ($method, $place) = @_;

    sql(<<"SQL");
DROP TABLE IF EXISTS t;
SET default_tablespace = '${\ ($place // '')}';
CREATE TABLE t (id int, v text, large text) USING $method;
INSERT INTO t SELECT g, 'SECRET' || g, 'SECRET' || noise('t', g / 2000 * 200) FROM generate_series(1, 2000) g;
CREATE INDEX i ON t USING gin ((ARRAY[v])) WITH (fastupdate = off);
SQL
    return;
}

# A second name for a file shows what becomes of its blocks.
sub watch {
    my ($path) = @_;
    my $link = "$data/../watched_" . ++$links;

    sql('CHECKPOINT');
    link $path, $link or croak "could not link $path: $!";
    files_containing('SECRET', $link) or croak "$path has no plaintext to lose";
    return { path => $link, size => -s $link };
}

sub watch_relation { my ($name) = @_; return watch(table_file($node, 'db', $name)) }

sub is_overwritten {
    my ($watched, $name) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;

    is_erased($node, 'db') or croak 'the trash stays';
    sql('CHECKPOINT');
    return ok(slurp_file($watched->{path}) eq "\0" x $watched->{size}, $name);
}

for my $command ('DROP INDEX i', 'DROP INDEX CONCURRENTLY i', 'DROP TABLE t', 'TRUNCATE t',
    'REINDEX INDEX i', 'REINDEX INDEX CONCURRENTLY i', 'VACUUM FULL t', 'ALTER TABLE t DROP v',
    "BEGIN; INSERT INTO t VALUES (0, 'SECRET'); SAVEPOINT s; DROP INDEX i; RELEASE s; COMMIT")
{
    new_table('tde_heap');
    my $index = watch_relation('i');
    sql($command);
    is_overwritten($index, "an index is overwritten after $command");
}

for my $command ('REINDEX INDEX i', 'REINDEX INDEX CONCURRENTLY i') {
    sql('DROP TABLE t; CREATE TABLE t (v text)');
    create_plain_btree($node, 'i', 't', 'v');
    sql("INSERT INTO t VALUES ('SECRET')");
    my $index = watch_relation('i');
    sql($command);
    is_overwritten($index, "and a B-tree of release 1.0 after $command");
}

new_table('heap');
my $toast = sql("SELECT reltoastrelid::regclass FROM pg_class WHERE relname = 't'");
my %converted = map { $_ => watch_relation($_) } 't', 'i', $toast;
sql('ALTER TABLE t SET ACCESS METHOD tde_heap');
is_overwritten($converted{$_}, "so is the file of $_ after a conversion") for sort keys %converted;

for my $undo ('ROLLBACK', 'ROLLBACK TO s; COMMIT') {
    my $session = $node->background_psql('db');
    my $path = $session->query_safe(
        "BEGIN; SAVEPOINT s; CREATE INDEX undone ON t USING gin ((ARRAY[v])); SELECT pg_relation_filepath('undone')");
    my $index = watch("$data/$path");
    $session->query_safe($undo);
    $session->quit;
    is_overwritten($index, "and a new index after $undo");
}

sql("BEGIN; DROP INDEX i; ROLLBACK; BEGIN; DROP INDEX i; PREPARE TRANSACTION 'p'");
sql("ROLLBACK PREPARED 'p'; BEGIN; SAVEPOINT s; REINDEX INDEX i; ROLLBACK TO s; COMMIT");
is_erased($node, 'db') or croak 'the trash stays';
$node->restart;
is(sql("SET enable_seqscan = off; SELECT id FROM t WHERE ARRAY[v] @> '{SECRET77}'"), 77, 'a DROP that is undone does no harm');

new_table('heap');
my $plain = watch_relation('i');
sql('DROP TABLE t');
is(-s $plain->{path}, 0, "control: a plain table's index is only truncated");

sql("CREATE TABLESPACE elsewhere LOCATION ''");
set_rate($node, erasure => '8kB');
new_table('tde_heap');
sql("INSERT INTO t SELECT g, 'SECRET' || g FROM generate_series(1, 40000) g");
my $moved = watch_relation('i');
sql('ALTER INDEX i SET TABLESPACE elsewhere');
my $elsewhere = watch_relation('i');
sql('DROP TABLE t');
ok(!is_erased($node, 'db', 0.3), 'a throttled erasure goes on after COMMIT');
is(files_containing('SECRET', glob "$data/{base,pg_tblspc/*/*}/$trash/*"), 2, 'in each tablespace');
$node->backup('meanwhile');
is_deeply([ glob $node->backup_dir . "/meanwhile/base/$trash/*" ], [], 'a backup leaves the trash out');
sql('DROP TABLESPACE elsewhere');
ok(slurp_file($elsewhere->{path}) eq "\0" x $elsewhere->{size}, 'DROP TABLESPACE empties its trash first');

$node->stop('immediate');
$node->start;
ok(files_containing('SECRET', $moved->{path}), 'a crash leaves the rest');
set_rate($node, erasure => 0);
is_overwritten($moved, 'which is not forgotten');

new_table('tde_heap');
my $store = "$data/../store";
link table_file($node, 'db', 'tde_heap.key_store'), $store or croak "could not link: $!";
sql('BEGIN; DROP TABLE t; DROP EXTENSION tde_heap; COMMIT');
wait_until($node, 'postgres', "SELECT count(*) = 0 FROM pg_ls_dir('base/$trash')");
like(slurp_file($store), qr/\A\0+\z/, 'DROP EXTENSION overwrites the key store');
unlike(slurp_file($node->logfile), qr/WARNING:  (?!invalid value)|PANIC/, 'the server has no complaint');

done_testing();
