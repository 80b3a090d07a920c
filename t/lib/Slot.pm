# A logical replication slot, read as lines of text.
package Slot;

use strict;
use warnings;

use Carp qw(croak);
use Pgoutput qw(parse_messages parse_recvlogical);
use PostgreSQL::Test::Utils;

# Slot->create(node, database, plugin, two_phase => 1, name => 'n') makes the slot, in place of any
# that has its name.
sub create {
    my ($class, $node, $database, $plugin, %options) = @_;
    my $name = $options{name} // "${database}_$plugin";
    my $two_phase = $options{two_phase} ? 'true' : 'false';

    $node->safe_psql($database, <<"SQL");
SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = '$name';
SELECT pg_create_logical_replication_slot('$name', '$plugin', false, $two_phase);
SQL
    return $class->existing($node, $database, $plugin, $name);
}

sub existing {
    my ($class, $node, $database, $plugin, $name) = @_;
    return bless { node => $node, database => $database, plugin => $plugin, name => $name }, $class;
}

sub node { my ($self) = @_; return $self->{node} }
sub database { my ($self) = @_; return $self->{database} }
sub name { my ($self) = @_; return $self->{name} }
sub plugin { my ($self) = @_; return $self->{plugin} }

# The methods below take the plugin's options as a hash, with some entries of their own:
#   settings => {name => value}   settings of the decoding session
#   consume => 1                  move the slot past what is read
#   upto => lsn                   read no further

# The query that returns the slot's messages in hex.
sub query {
    my ($self, %options) = @_;
    my $verb = $options{consume} ? 'get' : 'peek';
    my $upto = $options{upto} ? "'$options{upto}'" : 'NULL';
    my %plugin_options = $self->_plugin_options(%options);
    my $arguments = join '', map { ", '$_', '$plugin_options{$_}'" } sort keys %plugin_options;

    return "SELECT encode(data, 'hex') FROM "
      . "pg_logical_slot_${verb}_binary_changes('$self->{name}', $upto, NULL$arguments)";
}

# Returns the raw messages, or undef after an error, and the errors and warnings with SQLSTATEs.
sub try_messages {
    my ($self, %options) = @_;
    local $ENV{PGOPTIONS} = _session_options(%options);
    my ($status, $stdout, $stderr) = $self->{node}->psql($self->{database}, $self->query(%options),
        extra_params => ['--set=VERBOSITY=verbose']);

    return ($status ? undef : [ map { pack 'H*', $_ } split /\n/, $stdout ], $stderr);
}

# The same, with a line for each message.
sub try_lines {
    my ($self, %options) = @_;
    my ($messages, $stderr) = $self->try_messages(%options);

    return ($messages, $stderr) if !$messages || $self->{plugin} eq 'test_decoding';
    return (parse_messages(@{$messages}), $stderr);
}

# A line for each message. Any error or warning is fatal.
sub lines {
    my ($self, %options) = @_;
    my ($lines, $stderr) = $self->try_lines(%options);

    croak "slot $self->{name} on " . $self->{node}->name . ": $stderr" if !$lines || $stderr ne '';
    return $lines;
}

# Like try_lines, but through pg_recvlogical and a walsender, which always consume.
sub try_receive {
    my ($self, %options) = @_;
    my $node = $self->{node};
    local $ENV{PGOPTIONS} = _session_options(%options);
    my ($status, $stdout, $stderr) = $node->pg_recvlogical_upto(
        $self->{database}, $self->{name}, $node->lsn('flush'),
        $PostgreSQL::Test::Utils::timeout_default,
        $self->_plugin_options(%options));

    $node->poll_query_until('postgres',
        "SELECT NOT active FROM pg_replication_slots WHERE slot_name = '$self->{name}'")
      or croak "slot $self->{name} stays active";
    return (undef, $stderr) if $status;
    return ([ split /\n/, $stdout ], $stderr) if $self->{plugin} eq 'test_decoding';
    return (parse_recvlogical($stdout), $stderr);
}

sub confirmed_lsn {
    my ($self) = @_;
    return $self->{node}->safe_psql('postgres',
        "SELECT confirmed_flush_lsn FROM pg_replication_slots WHERE slot_name = '$self->{name}'");
}

sub _plugin_options {
    my ($self, %options) = @_;

    delete @options{qw(settings consume upto)};
    return ('include-xids' => 0, 'skip-empty-xacts' => 1, %options)
      if $self->{plugin} eq 'test_decoding';
    return (proto_version => 1, publication_names => 'pub', %options);
}

sub _session_options {
    my (%options) = @_;
    my $settings = $options{settings} // {};
    return join ' ', map { "-c $_=$settings->{$_}" } sort keys %{$settings};
}

1;
