# The tables of an extension's script stay heap where tde_heap is the default, unless it says so.
use strict;
use warnings;

use Files qw(write_file);
use PostgreSQL::Test::Utils;
use TdeHeap qw(encrypted_node);
use Test::More;

my $node = encrypted_node('extended');

# In the test's private copy of the server.
my $stem = (run_command([qw(pg_config --sharedir)]))[0] . '/extension/catalogs';
my %files = (
    '.control' => "default_version = '1'\nrequires = 'tde_heap'",
    '--1.sql' => <<'SQL',
CREATE TABLE unnamed (v text);
CREATE MATERIALIZED VIEW viewed AS SELECT 1;
DO $$ BEGIN CREATE TABLE nested AS SELECT 1; END $$;
CREATE TABLE named (v text) USING tde_heap;
SQL
    '--1--2.sql' => <<'SQL',
CREATE TABLE updated ();
SET LOCAL default_table_access_method = tde_heap;
CREATE TABLE chosen ();
SQL
    '--2--3.sql' => 'SELECT 1 / 0;');
write_file("$stem$_", $files{$_}) for keys %files;

$node->safe_psql('db', 'CREATE ACCESS METHOD alias TYPE TABLE HANDLER tde_heap.handler');
for my $default (qw(tde_heap alias)) {
    is( $node->safe_psql('db', <<"SQL"),
BEGIN;
SET LOCAL default_table_access_method = $default;
CREATE EXTENSION catalogs;
CREATE TABLE users ();
ALTER EXTENSION catalogs UPDATE TO '2';
SELECT string_agg(relname || ':' || amname, ' ' ORDER BY relname)
    FROM pg_class JOIN pg_am a ON a.oid = relam WHERE relnamespace = 'public'::regnamespace;
ROLLBACK;
SQL
        "chosen:tde_heap named:tde_heap nested:heap unnamed:heap updated:heap users:$default viewed:heap",
        "with $default as the default");
}

my (undef, $default, $errors) = $node->psql('db',
    "CREATE EXTENSION catalogs VERSION '3'; SHOW default_table_access_method", on_error_stop => 0);
like("$errors $default", qr/division by zero.* tde_heap\z/s, 'a script that fails leaves the default');

unlink map { "$stem$_" } keys %files;
done_testing();
