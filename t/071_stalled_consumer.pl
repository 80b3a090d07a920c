# A walsender that batches its sends still waits for a consumer that stops reading, and can be ended.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/lib";

use Formats qw(format_node create_database);
use PostgreSQL::Test::Utils;
use Receiver qw(inserted_ids);
use Slot;
use Test::More;

# Each row is less than a batch, and all of them are far more than the walsender may hold.
my ($rows, $row_size, $memory_limit) = (1500, 30_000, 15_000_000);
my $insert = "INSERT INTO t SELECT g, repeat('x', $row_size)";
my %backlogs = (
    one_transaction => "$insert FROM generate_series(1, $rows) g",
    many_transactions => "DO \$\$ BEGIN FOR g IN 1..$rows LOOP $insert; COMMIT; END LOOP; END \$\$",
);

my $node = format_node('primary', 'tde_heap', conf => 'wal_sender_timeout = 0');

sub stalled {
    my ($slot, $database) = @_;
    my $receiver = Receiver->start($slot, $database);

    $receiver->wait_until_stalled;
    return $receiver;
}

# Runs SQL, and returns what the server logs until the pattern appears.
sub logged_after {
    my ($sql, $pattern) = @_;
    my $offset = -s $node->logfile;

    $node->safe_psql('postgres', $sql);
    $node->wait_for_log($pattern, $offset);
    return slurp_file($node->logfile, $offset);
}

sub back_pressure {
    my ($slot, $name) = @_;
    my $receiver = stalled($slot, $name);
    my $total = qr/Grand total: (\d+) bytes/;
    my ($bytes) =
      logged_after("SELECT pg_log_backend_memory_contexts(${\ $receiver->pid})", $total) =~ $total;

    cmp_ok($bytes, '<', $memory_limit, "$name: a stalled walsender holds little");
    is_deeply([ inserted_ids(@{ $receiver->receive_backlog }) ],
        [ 1 .. $rows ], "$name: and later sends every row");
    $receiver->finish;
    return;
}

# The server logs the error at once. The consumer finds it after what was sent before.
sub interruption {
    my ($slot, $name, $function, $error) = @_;
    my $receiver = stalled($slot, $name);
    my $final;

    logged_after("SELECT $function(${\ $receiver->pid})", $error);
    my $messages = $receiver->receive_until(sub { ($final = $_[0])->{kind} eq 'error' });
    my @ids = inserted_ids(@{$messages});
    like($final->{text}, $error, "$name: $function reaches a stalled walsender");
    is_deeply(\@ids, [ 1 .. @ids ], "$name: the rows before it have no gap");
    cmp_ok(scalar @ids, '<', $rows, "$name: the rest is not sent");
    $receiver->vanish;
    return;
}

# The timeout is set only now, so that it cannot strike before the stall.
sub timeout {
    my ($slot, $name) = @_;
    my $receiver = stalled($slot, $name);

    logged_after('ALTER SYSTEM SET wal_sender_timeout = 50; SELECT pg_reload_conf()',
        qr/terminating walsender process due to replication timeout/);
    $receiver->wait_until_gone;
    is($node->slot($slot->name)->{active}, 'f', "$name: the timeout frees the slot");
    logged_after('ALTER SYSTEM RESET wal_sender_timeout; SELECT pg_reload_conf()',
        qr/"wal_sender_timeout" changed to "0"/);
    return;
}

for my $name (sort keys %backlogs) {
    create_database($node, $name, 'tde_heap');
    $node->safe_psql($name, 'CREATE TABLE t (id int, v text)');
    my $slot = Slot->create($node, $name, 'pgoutput');
    $node->safe_psql($name, $backlogs{$name});

    interruption($slot, $name, 'pg_cancel_backend', qr/canceling statement due to user request/);
    interruption($slot, $name, 'pg_terminate_backend', qr/due to administrator command/);
    timeout($slot, $name);
    back_pressure($slot, $name);
}

done_testing();
