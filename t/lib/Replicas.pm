# Comparing a table with its logical replica.
package Replicas;

use strict;
use warnings;

use Exporter qw(import);
use Test::More;

our @EXPORT_OK = qw(same_rows);

# Each side is [node, database]. An empty table fails.
sub same_rows {
    my ($replica, $source, $table, $name) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my $query = "SELECT count(*), md5(string_agg(t::text, ',' ORDER BY t::text)) FROM $table t "
      . 'HAVING count(*) > 0';
    my ($got, $expected) = map { $_->[0]->safe_psql($_->[1], $query) } $replica, $source;

    return is($got, $expected || 'some rows', $name);
}

1;
