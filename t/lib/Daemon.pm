# A process that listens on a loopback port, and ends with its children when the object goes.
package Daemon;

use strict;
use warnings;

use Carp qw(croak);
use IO::Socket::INET;
use POSIX qw(WNOHANG);
use PostgreSQL::Test::Utils;
use Time::HiRes qw(sleep);

# An interrupt does not reach another process group, so the test must get to its destructors.
use sigtrap qw(die normal-signals);

# Neither the tests nor their servers may take a proxy to loopback.
delete @ENV{ grep { /_proxy$/i } keys %ENV };

# Runs $body in a new process, and returns once $port accepts connections.
sub start {
    my ($class, $port, $body) = @_;
    my $pid = fork // croak "could not fork: $!";

    if ($pid == 0) {
        setpgrp;
        eval { $body->(); 1 } or warn $@;
        POSIX::_exit(1);    # the test's END blocks would stop its servers
    }
    setpgrp $pid, $pid;
    my $self = bless { pid => $pid }, $class;
    my $deadline = time + $PostgreSQL::Test::Utils::timeout_default;
    until (IO::Socket::INET->new("127.0.0.1:$port")) {
        croak "nothing listens on port $port" if waitpid($pid, WNOHANG) || time > $deadline;
        sleep 0.05;
    }
    return $self;
}

sub DESTROY {
    my ($self) = @_;
    local $? = 0;    # at the end of a test, this is its exit status

    kill KILL => -$self->{pid};
    waitpid $self->{pid}, 0;
    return;
}

1;
