# A consumer that reads a walsender's stream one message at a time, and so can stall, confirm and
# vanish at chosen points. Positions are numbers.
package Receiver;

use strict;
use warnings;

use parent 'Walsender';

use Background qw(wait_until);
use Carp qw(croak);
use Exporter qw(import);
use PostgreSQL::Test::Utils;
use Socket qw(SOL_SOCKET SO_RCVTIMEO);

our @EXPORT_OK = qw(inserted_ids);

# The first column of each INSERT among messages that are not streamed.
sub inserted_ids {
    my @messages = @_;
    return map { unpack 'x26 N/a', $_->{bytes} } grep { $_->{kind} eq 'I' } @messages;
}

# Receiver->start(slot, database, options) starts streaming. Takes pgoutput's options, and
# settings => {name => value}.
sub start {
    my ($class, $slot, $database, %options) = @_;
    my $node = $slot->node;
    my $settings = delete $options{settings} // {};
    my $self = $class->new($node, $database);

    $self->{socket}
      ->setsockopt(SOL_SOCKET, SO_RCVTIMEO, pack 'l!l!', $PostgreSQL::Test::Utils::timeout_default, 0)
      or croak "cannot set a timeout: $!";
    $self->select_row("SET $_ = '$settings->{$_}'") for sort keys %{$settings};
    @{$self}{qw(pid end)} =
      $self->select_row("SELECT pg_backend_pid(), pg_current_wal_flush_lsn() - '0/0'");
    $self->{node} = $node;

    %options = (proto_version => 1, publication_names => 'pub', %options);
    $self->_send('Q', sprintf "START_REPLICATION SLOT %s LOGICAL 0/0 (%s)\0",
        $slot->name, join ', ', map { "$_ '$options{$_}'" } sort keys %options);
    return $self;
}

sub pid { my ($self) = @_; return $self->{pid} }

# Where WAL ended when the stream began.
sub end { my ($self) = @_; return $self->{end} }

# The next message as a hash, whose "kind" is keepalive, error, done, or pgoutput's letter. "bytes"
# is all that was sent, apart from the time of sending.
sub receive {
    my ($self) = @_;
    my ($type, $length) = unpack 'aN', $self->_read(5);
    my $body = $self->_read($length - 4);

    return $self->receive if $type eq 'W';
    return { kind => 'error', text => $body =~ tr/\0/ /r } if $type eq 'E';
    return { kind => 'done' } if $type eq 'C';
    croak "unexpected message $type: $body" if $type ne 'd';

    my ($tag, $position) = unpack 'aQ>', $body;
    return { kind => 'keepalive', position => $position } if $tag eq 'k';
    substr $body, 17, 8, '';
    return { kind => substr($body, 17, 1), position => $position, bytes => $body };
}

# Reads until $is_last accepts a message, and returns pgoutput's messages up to there. An error that
# it does not accept is fatal.
sub receive_until {
    my ($self, $is_last) = @_;
    my (@messages, $is_over);

    while (!$is_over) {
        my $message = $self->receive;
        push @messages, $message if $message->{bytes};
        $is_over = $is_last->($message);
        croak $message->{text} if !$is_over && $message->{kind} eq 'error';
    }
    return \@messages;
}

sub is_at_end {
    my ($self, $message) = @_;
    return $message->{kind} eq 'keepalive' && $message->{position} >= $self->{end};
}

sub receive_backlog {
    my ($self) = @_;
    return $self->receive_until(sub { $self->is_at_end(@_) });
}

# Position 0 confirms nothing.
sub confirm {
    my ($self, $position, %options) = @_;
    $self->_send('d', pack 'aQ>4C', 'r', ($position) x 3, 0, $options{ask_for_keepalive} // 0);
    return;
}

# A logical walsender waits in its main loop only if the socket filled between two transactions.
sub wait_until_stalled {
    my ($self) = @_;
    return $self->_wait_until("SELECT lower(wait_event) IN ('walsenderwritedata', 'walsendermain') "
          . "FROM pg_stat_activity WHERE pid = $self->{pid}");
}

sub wait_until_gone {
    my ($self) = @_;
    return $self->_wait_until("SELECT count(*) = 0 FROM pg_stat_activity WHERE pid = $self->{pid}");
}

# Ends the stream in good order, which frees the slot.
sub finish {
    my ($self) = @_;
    $self->_send('c', '');
    $self->_until_ready(sub { });
    return $self->{socket}->close;
}

# Drops the connection without a word, as the death of a consumer does.
sub vanish {
    my ($self) = @_;
    $self->{socket}->close;
    return $self->wait_until_gone;
}

sub _wait_until {
    my ($self, $query) = @_;
    return wait_until($self->{node}, 'postgres', $query);
}

1;
