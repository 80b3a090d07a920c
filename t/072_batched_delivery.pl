# Batched sends lose nothing, announce nothing early, and keep nobody waiting.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/lib";

use Background qw(start_query wait_until);
use Formats qw(encrypted_formats format_node create_database);
use IPC::Run;
use List::Util qw(max);
use Receiver qw(inserted_ids);
use Slot;
use Test::More;

# Several times what a socket holds, in transactions of one row and of more than a batch.
my $backlog = <<'SQL';
DO $$ BEGIN
    FOR round IN 1..600 LOOP
        INSERT INTO t SELECT nextval('ids'), repeat('x', 500)
            FROM generate_series(1, CASE round % 50 WHEN 0 THEN 200 ELSE 1 END);
        COMMIT;
        INSERT INTO unpublished VALUES (round);
        COMMIT;
    END LOOP;
END $$;
SQL
my @all_ids = 1 .. 588 + 12 * 200;

# Without a timeout there are no periodic keepalives, which would push out a forgotten batch.
my $node = format_node('primary', 'tde_heap', preload => ['pg_tde'], conf => <<'CONF');
wal_sender_timeout = 0
synchronous_commit = local
synchronous_standby_names = '*'
CONF

sub slot_with_backlog {
    my ($format) = @_;
    my $slot = Slot->create($node, $format, 'pgoutput');

    $node->safe_psql($format, "ALTER SEQUENCE ids RESTART; $backlog");
    return $slot;
}

sub keepalives_follow_their_changes {
    my ($slot, $format) = @_;
    my $receiver = Receiver->start($slot, $format);
    my ($announced, $count, @late, %positions) = (0, 0);

    my $messages = $receiver->receive_until(
        sub {
            my ($message) = @_;
            my $position = $message->{position};

            $receiver->confirm(0, ask_for_keepalive => 1) if $message->{bytes} && ++$count % 40 == 0;
            push @late, $position if $message->{kind} eq 'C' && $position <= $announced;
            $positions{ $announced = $position } = 1 if $message->{kind} eq 'keepalive';
            return $receiver->is_at_end($message);
        });
    $receiver->finish;
    cmp_ok(scalar keys %positions, '>', 3, "$format: keepalives arrive amid the backlog");
    is_deeply(\@late, [], "$format: none precedes a commit that it covers");
    is_deeply([ inserted_ids(@{$messages}) ], \@all_ids, "$format: the last follows every row");
    return;
}

# The consumer keeps whole transactions, and confirms every position that it may.
sub killed_consumer_resumes {
    my ($slot, $format) = @_;
    my ($lives, $is_done, @kept) = (0, 0);

    while (!$is_done) {
        my $receiver = Receiver->start($slot, $format);
        my ($safe, $count, @open) = (0, 0);

        $lives++;
        $receiver->receive_until(
            sub {
                my ($message) = @_;
                my $kind = $message->{kind};

                push @open, inserted_ids($message);
                push @kept, splice @open if $kind eq 'C';
                $safe = max($safe, $message->{position}) if $kind =~ /^(?:C|keepalive)$/;
                $is_done = $receiver->is_at_end($message);
                return $is_done || ++$count > 900 && @open;
            });
        $receiver->confirm($safe);
        wait_until($node, $format, "SELECT confirmed_flush_lsn - '0/0' = $safe "
              . "FROM pg_replication_slots WHERE slot_name = '${\ $slot->name}'");
        $receiver->vanish;
    }
    cmp_ok($lives, '>', 3, "$format: the consumer dies several times within a transaction");
    is_deeply(\@kept, \@all_ids, "$format: and gets each row once");
    return;
}

sub synchronous_commits_return {
    my ($slot, $format) = @_;
    my $receiver = Receiver->start($slot, $format);
    my %statements = (
        'INSERT INTO t VALUES (1)' => 1,
        'INSERT INTO t SELECT generate_series(1, 3000)' => 3000,
        'INSERT INTO unpublished VALUES (1)' => 0);

    for my $statement (sort keys %statements) {
        my $writer = start_query($node, $format, "SET synchronous_commit = on; $statement;");
        wait_until($node, $format,
            "SELECT count(*) = 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'");
        my $end = $node->safe_psql($format, "SELECT pg_current_wal_flush_lsn() - '0/0'");

        my $messages = $receiver->receive_until(
            sub {
                my ($message) = @_;
                return 0 if $message->{kind} !~ /^(?:C|keepalive)$/;
                $receiver->confirm($message->{position});
                return $message->{position} >= $end;
            });
        is(scalar inserted_ids(@{$messages}), $statements{$statement}, "$format: $statement is sent");
        is($writer->query_safe("SELECT 'returned'"), 'returned', "$format: and its commit returns");
        $writer->quit;
    }
    $receiver->finish;
    return;
}

sub fast_shutdown_sends_the_backlog {
    my ($slot, $format) = @_;
    my $receiver = Receiver->start($slot, $format);
    my $offset = -s $node->logfile;

    $receiver->wait_until_stalled;
    my $stop = IPC::Run::start([ qw(pg_ctl stop --silent --mode=fast -D), $node->data_dir ]);
    $node->wait_for_log(qr/LOG: +shutting down/, $offset);
    my $messages = $receiver->receive_until(
        sub {
            my ($message) = @_;
            $receiver->confirm($message->{position}) if $receiver->is_at_end($message);
            return $message->{kind} eq 'done';
        });
    is_deeply([ inserted_ids(@{$messages}) ], \@all_ids, "$format: a fast shutdown sends the backlog");
    ok($stop->finish, "$format: and completes");
    $node->stop('fast', fail_ok => 1);    # only tells the node that its server is gone
    $node->start;
    return;
}

for my $format (encrypted_formats()) {
    create_database($node, $format, $format);
    $node->safe_psql($format, <<'SQL');
CREATE TABLE t (id int, v text);
CREATE TABLE unpublished (id int);
CREATE SEQUENCE ids;
DROP PUBLICATION pub;
CREATE PUBLICATION pub FOR TABLE t;
SQL
    my $slot = slot_with_backlog($format);
    keepalives_follow_their_changes($slot, $format);
    killed_consumer_resumes($slot, $format);
    synchronous_commits_return($slot, $format);
    fast_shutdown_sends_the_backlog(slot_with_backlog($format), $format);
}

done_testing();
