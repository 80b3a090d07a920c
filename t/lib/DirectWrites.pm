# Writes to tables as extensions do that know only heap.
package DirectWrites;

use strict;
use warnings;

use Exporter qw(import);
use Formats qw(pg_tde_is_real);
use TdeHeap qw(encrypted_node);
use Test::More;

our @EXPORT_OK = qw(node_with_direct_writes direct);

sub node_with_direct_writes {
    my ($name, %options) = @_;

    plan skip_all => 'the direct writer is part of the stand-in for pg_tde' if pg_tde_is_real();
    my $node = encrypted_node($name, preload => ['pg_tde'], %options);
    $node->safe_psql('db', <<'SQL');
CREATE FUNCTION write_directly(routine text, relation regclass, place tid, new_row record)
    RETURNS void LANGUAGE c STRICT AS 'pg_tde', 'stand_in_write_directly';
SQL
    return $node;
}

# The statement that gives one of test/pg_tde/instruments.cpp's routines a row, and the first place.
sub direct {
    my ($routine, $table, $values) = @_;
    return "SELECT write_directly('$routine', '$table', '(0,1)', ROW($values)::$table);";
}

1;
