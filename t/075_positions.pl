# A walsender that decodes ahead waits for no WAL, and reports no position behind what it has sent.
use strict;
use warnings;

use Background qw(wait_until);
use Formats qw(format_node create_database);
use Receiver;
use Slot;
use Test::More;

my $node = format_node('primary', 'tde_heap', conf => "wal_sender_timeout = 0\nwal_writer_delay = 10ms");
my $FLUSHED = "pg_current_wal_flush_lsn() - '0/0'";

sub sent_lsn {
    my ($receiver) = @_;
    return $node->safe_psql('postgres', "SELECT sent_lsn - '0/0' FROM pg_stat_replication WHERE pid = " . $receiver->pid);
}

# The WAL writer flushes whole pages only, so an open transaction leaves a record cut in two.
sub before_unfinished_record {
    my ($format) = @_;
    my $slot = Slot->create($node, $format, 'pgoutput');
    my $writer = $node->background_psql($format);

    $node->safe_psql($format, 'INSERT INTO t VALUES (1);' x 5);
    my $before = $node->safe_psql($format, "SELECT $FLUSHED");
    $writer->query_safe("BEGIN; INSERT INTO t SELECT g, noise('', 47) FROM generate_series(1, 30) g");
    wait_until($node, $format, "SELECT $FLUSHED > $before + 30000");

    my $receiver = Receiver->start($slot, $format);
    my $commits = 0;
    my $last = $receiver->receive_until(sub { $_[0]{kind} eq 'C' && ++$commits == 5 })->[-1]{position};
    $receiver->confirm(0, ask_for_keepalive => 1);
    my $keepalive = $receiver->receive;
    cmp_ok($keepalive->{position}, '>=', $last, "$format: a keepalive is not behind the last commit");
    cmp_ok(sent_lsn($receiver), '>=', $last, "$format: nor is sent_lsn");

    # Which is what --endpos and a synchronous commit of something unpublished wait for.
    $keepalive = $receiver->receive while $keepalive->{position} < $before + 20_000;
    is($writer->query_safe('SELECT count(*) FROM t WHERE v IS NOT NULL'), 30,
        "$format: the flushed records are announced while their transaction is open");
    $receiver->finish;
    $writer->quit;
    return;
}

# Stock's position too moves past a commit only after the message is on its way.
sub within_backlog {
    my ($format) = @_;
    my $slot = Slot->create($node, $format, 'pgoutput');

    $node->safe_psql($format, <<'SQL');
DO $$ BEGIN
    FOR i IN 1..400 LOOP INSERT INTO t SELECT g, repeat('x', 9000) FROM generate_series(1, 3) g; COMMIT; END LOOP;
END $$
SQL
    my $receiver = Receiver->start($slot, $format);
    my ($commit, $latest, $commits, $keepalives, @behind) = (0, 0, 0, 0);

    $receiver->receive_until(
        sub {
            my ($message) = @_;
            if ($message->{kind} eq 'C') {
                ($commit, $latest) = ($latest, $message->{position});
                $receiver->confirm(0, ask_for_keepalive => 1) if ++$commits % 7 == 0;
                push @behind, "sent_lsn at $commit" if $commits % 50 == 0 && sent_lsn($receiver) < $commit;
            }
            if ($message->{kind} eq 'keepalive') {
                $keepalives++;
                push @behind, "keepalive at $commit" if $message->{position} < $commit;
            }
            return $receiver->is_at_end($message);
        });
    $receiver->finish;
    cmp_ok($keepalives, '>', 10, "$format: keepalives arrive amid a backlog");
    is_deeply(\@behind, [], "$format: no position is behind the last commit but one");
    return;
}

for my $format (qw(heap tde_heap)) {
    create_database($node, $format, $format);
    $node->safe_psql($format, 'CREATE TABLE t (id int, v text)');
    before_unfinished_record($format);
    within_backlog($format);
}

done_testing();
