# The Java programs that run Debezium, and its events.
package Debezium;

use strict;
use warnings;

use Carp qw(croak);
use Exporter qw(import);
use IPC::Run;
use JSON::PP;
use PostgreSQL::Test::Utils;
use Time::HiRes qw(sleep);

our @EXPORT_OK = qw(start_java stop_java poll parse_events comparable summary);

my $json = JSON::PP->new->utf8->canonical;
my $running;

# Runs a command that starts JVMs, with its output in the test's log. One runs at a time.
sub start_java {
    my @command = @_;
    local $ENV{JDK_JAVA_OPTIONS} = '-XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData';

    pipe my $reader, my $writer or croak "could not make a pipe: $!";
    $running = { input => $writer, process => IPC::Run::start(\@command, '<', $reader) };
    return;
}

# Closes its input, sends the signal if one is given, and waits. True if it exits with success.
sub stop_java {
    my ($signal) = @_;
    my ($input, $process) = @{$running}{qw(input process)};

    undef $running;
    close $input;
    $process->signal($signal) if $signal;
    return $process->finish;
}

END {
    local $? = $?;
    stop_java('TERM') if $running;
}

# Calls $code until it returns true, for as long as the command runs.
sub poll {
    my ($what, $code) = @_;
    my $deadline = time + $PostgreSQL::Test::Utils::timeout_default;

    until ($code->()) {
        $running->{process}->reap_nb;
        croak "Java ended before $what" if !$running->{process}->pumpable;
        croak "gave up waiting for $what" if time > $deadline;
        sleep 0.2;
    }
    return;
}

# One event for each complete line of JSON.
sub parse_events {
    my ($text) = @_;
    return [ map { $json->decode($_) } $text =~ /^(.+)\n/gm ];
}

# A line for each event, without the times and positions that differ between servers.
sub comparable {
    my ($events) = @_;
    my $varying = qr/"(?:ts_[mun]s|lsn|txId)":\d+|"sequence":"\[[^]]*]"/;
    return [ map { $json->encode($_) =~ s/$varying//gr } @{$events} ];
}

# An event's payload as "operation column=value ...", with a long value as its length.
sub summary {
    my ($payload) = @_;
    my $row = $payload->{after} // { id => $payload->{before}{id} };

    return join ' ', $payload->{op}, map {
        my $value = $row->{$_} // 'null';
        "$_=" . (length $value > 100 ? length($value) . ' long' : $value)
    } sort keys %{$row};
}

1;
