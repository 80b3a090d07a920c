# A loopback listener that sends what no real key service would.
package FakeService;

use strict;
use warnings;

use Daemon;
use Files qw(private_folder write_file);
use IO::Socket::SSL;
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;

# It speaks TLS if given a folder of make_certificates, and is silent until it has a reply.
sub new {
    my ($class, $certificates) = @_;
    my $port = PostgreSQL::Test::Cluster::get_free_port();
    my $self = bless { port => $port, folder => private_folder() }, $class;

    $self->reply_with('');
    $self->{daemon} = Daemon->start($port, sub { $self->_serve($certificates) });
    return $self;
}

sub port { my ($self) = @_; return $self->{port} }

# With stay_open => 1, the client can send further requests, whose replies it has already.
sub reply_with {
    my ($self, $bytes, %options) = @_;

    write_file("$self->{folder}/stay_open", $options{stay_open} || $bytes eq '');
    write_file("$self->{folder}/reply", $bytes);
    write_file("$self->{folder}/$_", '') for qw(request line);
    return;
}

sub _http {
    my ($status, $body, @headers) = @_;
    return join "\r\n", "HTTP/1.1 $status Status", 'Connection: close',
      'Content-Length: ' . length $body, @headers, '', $body;
}

sub reply_with_http { my ($self, @reply) = @_; return $self->reply_with(_http(@reply)) }

# Each [status, body, headers] answers one request, and the last all that follow.
sub reply_in_turn {
    my ($self, @replies) = @_;

    $self->reply_with('none yet');
    write_file("$self->{folder}/line", join "\0", map { _http(@{$_}) } @replies);
    return;
}

sub replies_left { my ($self) = @_; return scalar split /\0/, slurp_file("$self->{folder}/line") }

sub _next_in_line {
    my ($self) = @_;
    my ($next, @rest) = split /\0/, slurp_file("$self->{folder}/line") or return;

    write_file("$self->{folder}/reply", $next);
    write_file("$self->{folder}/line", join "\0", @rest);
    return;
}

# The last request since the reply was set.
sub request { my ($self) = @_; return slurp_file("$self->{folder}/request") }

sub _serve {
    my ($self, $certificates) = @_;
    my $listener =
      IO::Socket::INET->new(LocalAddr => "127.0.0.1:$self->{port}", Listen => 5, ReuseAddr => 1);
    my @kept_waiting;
    local $SIG{PIPE} = 'IGNORE';

    while (my $client = $listener->accept) {
        next if $certificates && !IO::Socket::SSL->start_SSL(
            $client,
            SSL_server => 1,
            SSL_cert_file => "$certificates/server.pem",
            SSL_key_file => "$certificates/server.key");
        $client->sysread(my $request, 16_384) or next;
        next if $request =~ m{^POST \S+/renew-self };    # the launcher's, at times of its own
        $self->_next_in_line;
        my ($reply, $stays_open) = map { slurp_file("$self->{folder}/$_") } qw(reply stay_open);
        write_file("$self->{folder}/request", $request);
        push @kept_waiting, $client if $stays_open;
        $client->print($reply) if $reply ne '';
    }
    return;
}

1;
