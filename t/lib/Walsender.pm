# A replication connection that goes on after its stream has ended, which no stock client does.
package Walsender;

use strict;
use warnings;

use Carp qw(croak);
use IO::Select;
use PostgreSQL::Test::Utils;

my $PROTOCOL_3 = 3 << 16;

sub new {
    my ($class, $node, $database) = @_;
    my $user = $node->safe_psql($database, 'SELECT current_user');
    my $self = bless { socket => $node->raw_connect }, $class;

    $self->_send('', pack 'N(Z*)*', $PROTOCOL_3, user => $user, database => $database,
        replication => 'database', '');
    $self->_until_ready(sub { });
    return $self;
}

sub start {
    my ($self, $slot, $publications) = @_;

    $self->_send('Q', "START_REPLICATION SLOT $slot LOGICAL 0/0 "
          . "(proto_version '1', publication_names '$publications')\0");
    return;
}

# Throws away what a started stream sends, far faster than any client reads it, up to $text.
sub discard_until {
    my ($self, $text) = @_;
    my $bytes = '';

    while (index($bytes, $text) < 0) {
        $bytes = substr $bytes, -length $text;
        croak 'the stream has stalled'
          if !IO::Select->new($self->{socket})->can_read($PostgreSQL::Test::Utils::timeout_default);
        $self->{socket}->sysread($bytes, 1 << 20, length $bytes) or croak 'the server closed the connection';
    }
    return;
}

# Streams until the server is past $lsn or fails, and confirms nothing. Returns the error, or ''.
sub stream_to {
    my ($self, $lsn, $slot, $publications) = @_;
    my $target = pack 'NN', map { hex } split m{/}, $lsn;
    my $is_ending;

    $self->start($slot, $publications);
    return $self->_until_ready(
        sub {
            my ($type, $body) = @_;
            my $has_arrived = $type eq 'd' && $body =~ /^k(.{8})/s && $1 ge $target;
            $self->_send('c', '') if $has_arrived && !$is_ending++;
        });
}

sub select_row {
    my ($self, $query) = @_;
    my @values;

    $self->_send('Q', "$query\0");
    my $error = $self->_until_ready(sub { @values = unpack 'n/(N/a)', $_[1] if $_[0] eq 'D' });
    croak $error if $error ne '';
    return @values;
}

sub _send {
    my ($self, $type, $body) = @_;
    $self->{socket}->print($type . pack('N', 4 + length $body) . $body) or croak "cannot send: $!";
    return;
}

sub _read {
    my ($self, $length) = @_;
    my $bytes = '';

    $self->{socket}->read($bytes, $length) == $length or croak 'the server closed the connection';
    return $bytes;
}

# Hands each message's type and body to $visit. Returns the error, or ''.
sub _until_ready {
    my ($self, $visit) = @_;
    my ($type, $error) = ('', '');

    while ($type ne 'Z') {
        ($type, my $length) = unpack 'aN', $self->_read(5);
        my $body = $self->_read($length - 4);
        $error = $body =~ tr/\0/ /r if $type eq 'E';
        $visit->($type, $body);
    }
    return $error;
}

1;
