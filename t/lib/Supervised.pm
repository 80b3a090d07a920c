# A child process that is started again whenever it has ended, and ends with the object.
package Supervised;

use strict;
use warnings;

use Carp qw(croak);
use POSIX qw(WNOHANG);

# Supervised->new(log => path, stop_signal => name, command => sub { program and arguments })
sub new {
    my ($class, %options) = @_;
    return bless { stop_signal => 'TERM', %options }, $class;
}

sub is_running {
    my ($self) = @_;

    delete $self->{pid} if $self->{pid} && waitpid $self->{pid}, WNOHANG;
    return defined $self->{pid};
}

sub keep_running {
    my ($self) = @_;
    return if $self->is_running;
    my @command = $self->{command}->();

    $self->{pid} = fork // croak "could not fork: $!";
    return if $self->{pid};
    open STDOUT, '>>', $self->{log} and open STDERR, '>&', \*STDOUT and exec @command;
    return POSIX::_exit(1);    # the test's END blocks must not run here
}

# Returns once the process has ended: true if it was running.
sub stop {
    my ($self, $signal) = @_;
    return 0 if !$self->is_running;

    kill $signal // $self->{stop_signal}, $self->{pid};
    waitpid delete $self->{pid}, 0;
    return 1;
}

sub DESTROY {
    my ($self) = @_;
    local $? = 0;    # at the end of a test, this is its exit status

    $self->stop;
    return;
}

1;
