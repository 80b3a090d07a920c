# What the tests of online conversion have in common. The database is "db".
package Conversions;

use strict;
use warnings;

use Background qw(wait_until);
use Exporter qw(import);
use TdeHeap qw(encrypted_node);

our @EXPORT_OK =
  qw(plain_node method_of finish_conversions await_phase hold_before_swap leftovers rows_of);

# It has the extension and a key, and heap as its default.
sub plain_node {
    my ($name, $conf) = @_;
    my $node = encrypted_node($name, conf => "tde_heap.conversion_rate = 0\n" . ($conf // ''));

    $node->safe_psql('db', 'ALTER DATABASE db RESET default_table_access_method; CREATE EXTENSION amcheck');
    return $node;
}

sub method_of {
    my ($node, @tables) = @_;
    return $node->safe_psql('db', <<"SQL");
SELECT string_agg(DISTINCT amname, ' ') FROM pg_class c JOIN pg_am a ON a.oid = relam
    WHERE c.oid = ANY ('{${\ join ',', @tables}}'::regclass[])
SQL
}

# Runs the SQL, if any, and waits for the queue to empty.
sub finish_conversions {
    my ($node, $sql) = @_;

    $node->safe_psql('db', $sql) if defined $sql;
    wait_until($node, 'db', 'SELECT count(*) = 0 FROM tde_heap.conversion_progress');
    return;
}

sub await_phase {
    my ($node, $phase) = @_;

    wait_until($node, 'db', "SELECT count(*) > 0 FROM tde_heap.conversion_progress WHERE phase = '$phase'");
    return;
}

# Returns a session whose transaction keeps the finished copy from being swapped in.
sub hold_before_swap {
    my ($node, $function, $table) = @_;
    my $holder = $node->background_psql('db');

    $holder->query_safe("BEGIN; LOCK $table IN ACCESS SHARE MODE");
    $node->safe_psql('db', "SELECT tde_heap.$function('$table')");
    await_phase($node, 'waiting for lock');
    return $holder;
}

# Copies, and files of the database that have content and belong to no relation.
sub leftovers {
    my ($node) = @_;
    return $node->safe_psql('db', <<'SQL');
SELECT relname FROM pg_class WHERE relrewrite <> 0 OR relname LIKE 'tde_heap_copy%'
UNION ALL
SELECT file FROM pg_database d, concat('base/', d.oid, '/') folder, pg_ls_dir(folder) file
    WHERE datname = 'db' AND CASE WHEN file ~ '^\d+$' THEN pg_filenode_relation(0, file::oid) IS NULL END
        AND (pg_stat_file(folder || file, true)).size > 0
SQL
}

sub rows_of {
    my ($table) = @_;
    return "SELECT count(*), md5(string_agg(r::text, ',' ORDER BY r::text)) FROM $table r";
}

1;
