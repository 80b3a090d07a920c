# A server with an encrypted database and its heap twin, for comparing what the planner expects.
package Estimates;

use strict;
use warnings;

use Exporter qw(import);
use File::Find qw(find);
use Formats qw(create_database);
use PostgreSQL::Test::Utils;
use TdeHeap qw(encrypted_node);
use Test::More;

our @EXPORT_OK = qw(twin_node on_both estimates same_estimates files_with_marker);

# Its databases are "db" and "plain". In each, mark(n) returns a value that names the database, and
# that no definition holds.
sub twin_node {
    my ($name, %options) = @_;
    my $node = encrypted_node($name, %options);

    create_database($node, 'plain', 'heap');
    $node->safe_psql($_, <<"SQL") for qw(db plain);
DROP PUBLICATION pub;
CREATE FUNCTION mark(n int) RETURNS text LANGUAGE plpgsql IMMUTABLE
    AS \$\$ BEGIN RETURN 'MARK' || '_${\ substr $_, 0, 2}_' || n; END \$\$;
SQL
    return $node;
}

sub on_both {
    my ($node, $sql) = @_;
    $node->safe_psql($_, $sql) for qw(db plain);
    return;
}

# For each query, the rows and width of its plan's top. A line that starts with SET is run as it is.
sub estimates {
    my ($node, $database, $queries) = @_;
    my @lines = split /\n/, $queries;
    my $script = join '', map { /^SET / ? "$_;\n" : "\\echo >\nEXPLAIN $_;\n" } @lines;
    my @figures = $node->safe_psql($database, $script) =~ /^>\n.*?(rows=\d+ width=\d+)/mg;

    return [ map { "$_: " . shift @figures } grep { !/^SET / } @lines ];
}

sub same_estimates {
    my ($node, $queries, $name) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return is_deeply(estimates($node, 'db', $queries), estimates($node, 'plain', $queries), $name);
}

# Those below the paths, after a checkpoint, that hold a value of that database's mark().
sub files_with_marker {
    my ($node, $database, @paths) = @_;
    my $marker = 'MARK_' . substr($database, 0, 2) . '_';
    my @found;

    $node->safe_psql('postgres', 'CHECKPOINT');
    find({ no_chdir => 1, wanted => sub { push @found, $_ if -f && index(slurp_file($_), $marker) >= 0 } },
        map { $node->data_dir . "/$_" } @paths);
    return \@found;
}

1;
