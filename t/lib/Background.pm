# Work that goes on in another session while a test does something else.
package Background;

use strict;
use warnings;

use Carp qw(croak);
use Exporter qw(import);

our @EXPORT_OK = qw(start_query wait_until while_repeating);

# Sends SQL to a new session and returns it at once. Its next query waits for that SQL.
sub start_query {
    my ($node, $database, $sql) = @_;
    my $session = $node->background_psql($database);

    $session->query_until(qr/started\n/, "\\echo started\n$sql\n");
    return $session;
}

sub wait_until {
    my ($node, $database, $query) = @_;
    $node->poll_query_until($database, $query) or croak "gave up waiting for: $query";
    return;
}

# Runs $code while another session commits the PL/pgSQL $statements over and over, with the variable
# "round" counting from 1. Returns the number of rounds that began meanwhile.
sub while_repeating {
    my ($node, $database, $statements, $code) = @_;

    $node->safe_psql($database, 'CREATE SEQUENCE rounds; CREATE SEQUENCE stop');
    my $session = start_query($node, $database, <<"SQL");
DO \$\$
DECLARE round int;
BEGIN
    WHILE NOT (SELECT is_called FROM stop) LOOP
        round := nextval('rounds');
        $statements;
        COMMIT;
        PERFORM pg_sleep(0.002);
    END LOOP;
END \$\$;
SQL
    wait_until($node, $database, 'SELECT last_value > 3 FROM rounds');
    my $first = $node->safe_psql($database, 'SELECT last_value FROM rounds');
    $code->();
    my $rounds =
      $node->safe_psql($database, "SELECT last_value - $first FROM rounds, nextval('stop')");
    $session->query_safe('DROP SEQUENCE rounds, stop');
    $session->quit;
    return $rounds;
}

1;
