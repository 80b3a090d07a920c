# What the tests of memory use have in common.
package Memory;

use strict;
use warnings;

use Carp qw(croak);
use Exporter qw(import);
use Formats qw(format_node create_database);
use PostgreSQL::Test::Utils;

our @EXPORT_OK = qw(node_with_both_formats private_kb);

# Its database "db" has the tables "theirs", of pg_tde, and "ours", of tde_heap.
sub node_with_both_formats {
    my ($conf) = @_;
    my $node = format_node('main', 'tde_heap', preload => ['pg_tde'], conf => $conf);

    create_database($node, 'db', 'pg_tde');
    $node->safe_psql('db', <<'SQL');
CREATE EXTENSION tde_heap CASCADE;
SELECT tde_heap.set_principal_key('main');
CREATE TABLE theirs (id int, body text) USING tde_heap_basic;
CREATE TABLE ours (id int, body text) USING tde_heap;
SQL
    return $node;
}

# The kernel's figure, because the server's own leaves out what C++ and OpenSSL allocate.
sub private_kb {
    my ($pid) = @_;
    return (slurp_file("/proc/$pid/status") =~ /^RssAnon:\s*(\d+) kB/m)[0]
      // croak "process $pid has no RssAnon";
}

1;
