# A connection's memory and open files stay flat over ten thousand errors. It is a replication
# connection, which takes both SQL and START_REPLICATION.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/../lib";

use Files qw(keyring_file);
use Memory qw(node_with_both_formats private_kb);
use Slot;
use TdeHeap qw(keyring_path);
use Test::More;
use Walsender;

my ($warm_up, $errors, $slack_kb) = (300, 10_000, 64);
my $node = node_with_both_formats('log_min_messages = fatal');

$node->safe_psql('db', <<'SQL');
CREATE TABLE readable (id int PRIMARY KEY, body text, inline text) USING tde_heap;
ALTER TABLE readable ALTER inline SET STORAGE plain;
INSERT INTO readable VALUES (1, noise('external', 100));
SQL

# Each slot fails in its first transaction. After a later one, a stock walsender too keeps a copy
# of the error.
my %slots;
for my $table (qw(theirs ours)) {
    $slots{$table} = Slot->create($node, 'db', 'tdeoutput', name => $table);
    $node->safe_psql('db', "INSERT INTO $table VALUES (1, noise('external', 100))");
}
my $end = $node->lsn('flush');

# The connection learns the key of one table, and then loses its keyrings.
my $connection = Walsender->new($node, 'db');
my ($pid) = $connection->select_row('SELECT pg_backend_pid() FROM readable');
unlink(keyring_path($node), keyring_file($node, 'db')) == 2 or BAIL_OUT("could not remove a keyring: $!");

# An attempt is a function that returns true if it failed as it should.
sub statement {
    my ($sql, $error) = @_;
    return sub { !eval { $connection->select_row($sql); 1 } && $@ =~ / C$error/ };
}

sub decoding {
    my ($table) = @_;
    my $error = qq{58030 Mcould not decode a row of table "public.$table"};
    return (statement($slots{$table}->query, $error),
        sub { $connection->stream_to($end, $table, 'pub') =~ / C$error/ });
}

sub open_files { return scalar(() = glob "/proc/$pid/fd/*") }

# Makes the attempts in turn, and returns by how many kB the memory grew.
sub growth {
    my ($name, $count, @attempts) = @_;

    $attempts[ $_ % @attempts ]->() for 1 .. $warm_up;
    my ($memory, $files) = (private_kb($pid), open_files());
    is(scalar(grep { $attempts[ $_ % @attempts ]->() } 1 .. $count), $count, "$name: each fails as it should");
    cmp_ok(open_files() - $files, '<', 10, "$name: files do not pile up");
    return private_kb($pid) - $memory;
}

my $kb = growth(
    'statements on tde_heap', $errors,
    statement(q{INSERT INTO readable VALUES (1, 'taken')}, '23505'),
    statement(q{UPDATE readable SET inline = repeat('x', 9000)}, '54000'),
    statement(q{SELECT body::int FROM readable FOR UPDATE}, '22P02'),
    statement(q{TABLE ours}, '58030'),
    statement(q{INSERT INTO ours VALUES (2)}, '58030'),
    statement(q{SELECT tde_heap.set_principal_key('next')}, '58030'));
cmp_ok($kb, '<=', $slack_kb, "memory grows by $kb kB");

$kb = growth('decoding', $errors, map { decoding($_) } sort keys %slots);
cmp_ok($kb, '<=', $slack_kb, "memory grows by $kb kB");

my $leak = q{DO $$ BEGIN EXECUTE format('PREPARE p%s AS SELECT', txid_current()); RAISE 'x'; END $$};
$kb = growth('statements that leak', 300, statement($leak, 'P0001'));
cmp_ok($kb, '>', $slack_kb, "that shows, as $kb kB");

done_testing();
