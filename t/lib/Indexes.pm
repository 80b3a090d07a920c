# What the tests of sealed indexes have in common. The database is "db" unless one is given.
package Indexes;

use strict;
use warnings;

use Exporter qw(import);
use Files qw(table_file);
use PostgreSQL::Test::Utils;

our @EXPORT_OK = qw(is_sealed create_plain_btree index_bytes check_btrees);

sub is_sealed {
    my ($node, $index) = @_;
    return $node->safe_psql('db', "SELECT tdeoutput.index_is_sealed('$index')") eq 't';
}

# Gives an empty encrypted table the index that release 1.0 would have: one built for a heap.
sub create_plain_btree {
    my ($node, $index, $table, $columns, $database) = @_;

    $node->safe_psql($database // 'db', <<"SQL");
CREATE TABLE donor (LIKE $table) USING heap;
CREATE INDEX donated ON donor ($columns);
CREATE INDEX $index ON $table ($columns);
UPDATE pg_class c SET relfilenode = other.relfilenode FROM pg_class other
    WHERE (c.relname, other.relname) IN (('donated', '$index'), ('$index', 'donated'));
DROP TABLE donor;
SQL
    return;
}

sub index_bytes {
    my ($node, $index) = @_;

    $node->safe_psql('db', 'CHECKPOINT');
    return slurp_file(table_file($node, 'db', $index));
}

# Returns the number of the table's indexes, and dies unless each is sound and whole. Needs amcheck.
sub check_btrees {
    my ($node, $table) = @_;
    return $node->safe_psql('db', <<"SQL");
SELECT count(CASE WHEN pg_is_in_recovery() THEN bt_index_check(indexrelid, true)::text
                  ELSE bt_index_parent_check(indexrelid, true)::text END)
    FROM pg_index WHERE indrelid = '$table'::regclass AND indisvalid
SQL
}

1;
