# What the tests of defaults and of enforcement have in common.
package Policy;

use strict;
use warnings;

use Exporter qw(import);

our @EXPORT_OK = qw(methods);

# "name:method" for each table and materialized view that meets the condition.
sub methods {
    my ($node, $database, $condition) = @_;
    $condition //= "relnamespace = 'public'::regnamespace";

    return $node->safe_psql($database, <<"SQL");
SELECT string_agg(relname || ':' || amname, ' ' ORDER BY relname)
    FROM pg_class JOIN pg_am a ON a.oid = relam WHERE relkind IN ('r', 'm') AND ($condition)
SQL
}

1;
