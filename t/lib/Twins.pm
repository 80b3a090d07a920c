# Runs one workload on encrypted tables and on heap twins, and compares the streams.
#
# The twins live on a server of their own that never loads tdeoutput, so the right answer comes
# from stock PostgreSQL alone. The encrypted tables are read in every way that their format allows.
#
#   my $twins = Twins->new('pg_tde');
#   $twins->run('CREATE TABLE t (id int PRIMARY KEY)');
#   $twins->check('an insert', 'INSERT INTO t VALUES (1)');
package Twins;

use strict;
use warnings;

use Exporter qw(import);
use Formats qw(format_node create_database run_sql);
use List::Util qw(first max);
use Pgoutput qw(applied);
use Slot;
use Test::More;

our @EXPORT_OK = qw(is_stream);

# For each format, its servers: what else they preload, and the plugins of their slots.
my %SERVERS = (
    heap => [ { name => 'stock', plugins => [qw(pgoutput test_decoding)] } ],
    pg_tde => [
        { name => 'pg_tde', plugins => ['tdeoutput'] },
        {
            name => 'pg_tde_preloaded',
            preload => ['tdeoutput'],
            plugins => [qw(pgoutput tdeoutput test_decoding)]
        },
    ],
    tde_heap => [ { name => 'tde_heap', plugins => [qw(pgoutput tdeoutput test_decoding)] } ],
);

my %nodes;

# Twins->new(format, database => 'name', conf => 'more settings') makes a database on each server.
# Option without => 'name' leaves a server out.
# Servers are shared by all objects of a test file, and take the settings of the first.
sub new {
    my ($class, $format, %options) = @_;
    my $self = bless { format => $format, database => $options{database} // $format }, $class;

    for my $side ('heap', $format) {
        for my $server (grep { $_->{name} ne ($options{without} // '') } @{ $SERVERS{$side} }) {
            my $node = $nodes{ $server->{name} } //=
              format_node($server->{name}, $side, %{$server}, conf => $options{conf});
            create_database($node, $self->{database}, $side);
            push @{ $self->{servers} }, { %{$server}, node => $node, format => $side };
        }
    }
    return $self;
}

sub database { my ($self) = @_; return $self->{database} }

# The stock server, then the servers with encrypted tables.
sub nodes {
    my ($self) = @_;
    return map { $_->{node} } @{ $self->{servers} };
}

sub stock_node { my ($self) = @_; return $self->{servers}[0]{node} }
sub slots { my ($self) = @_; return @{ $self->{slots} } }
sub stock_slot { my ($self) = @_; return $self->{slots}[0] }

sub encrypted_nodes {
    my ($self) = @_;
    return grep { $_ != $self->stock_node } $self->nodes;
}

# The slots on the servers with encrypted tables, apart from those of test_decoding.
sub encrypted_slots {
    my ($self) = @_;
    return grep { $_->node != $self->stock_node && $_->plugin ne 'test_decoding' }
      @{ $self->{slots} };
}

# Runs a psql script on every server and returns their outputs. See Formats::run_sql for variables.
sub run {
    my ($self, $sql) = @_;
    return map { run_sql($_->{node}, $self->{database}, $_->{format}, $sql) } @{ $self->{servers} };
}

# Replaces the slots with ones that start here. Takes two_phase => 1.
sub new_slots {
    my ($self, %options) = @_;

    $self->{slots} = [];
    for my $server (@{ $self->{servers} }) {
        push @{ $self->{slots} },
          map { Slot->create($server->{node}, $self->{database}, $_, %options) }
          @{ $server->{plugins} };
    }
    return;
}

# The twins' stream since new_slots. Takes the options of Slot::lines.
sub expected {
    my ($self, %options) = @_;
    return $self->stock_slot->lines(%options);
}

# Compares pgoutput's messages since new_slots, and returns the twins'. Takes the options of
# Slot::lines, and applied => 1 to compare without regard to where streamed blocks end.
sub same_stream {
    my ($self, $name, %options) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my $view = delete $options{applied} ? \&applied : sub { $_[0] };
    my $expected = $self->expected(%options);

    $self->_compare($_, $name, $view, $expected, %options) for $self->encrypted_slots;
    return $expected;
}

# Compares what test_decoding prints since new_slots, where tdeoutput is preloaded.
sub same_text {
    my ($self, $name, %options) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my ($stock, @slots) = grep { $_->plugin eq 'test_decoding' } @{ $self->{slots} };
    my $expected = $stock->lines(%options);

    $self->_compare($_, $name, sub { $_[0] }, $expected, %options) for @slots;
    return $expected;
}

# Runs a script with the slots lagging behind all of it, then compares in every way: text, binary,
# test_decoding, and reading each row's WAL record again. Returns the twins' stream.
sub check {
    my ($self, $name, $sql) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;

    $self->new_slots;
    $self->run($sql);
    $self->same_text($name);
    $self->same_stream("$name, binary and without the position cache",
        binary => 'true',
        settings => { 'tdeoutput.position_cache' => 'off' });
    return $self->same_stream($name);
}

# Passes if two lists of lines are equal and not empty. Shows the first difference.
sub is_stream {
    my ($got, $expected, $name) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;

    return ok(0, $name) || diag('the expected stream is empty') if !@{$expected};
    my $at = first { ($got->[$_] // '') ne ($expected->[$_] // '') }
      0 .. max($#{$got}, $#{$expected});
    return ok(!defined $at, $name) || diag(
        sprintf "message %d differs\n     got: %.400s\nexpected: %.400s",
        $at + 1,
        $got->[$at] // '(the end)',
        $expected->[$at] // '(the end)');
}

sub _compare {
    my ($self, $slot, $name, $view, $expected, %options) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my $label = sprintf '%s (%s slot on %s)', $name, $slot->plugin, $slot->node->name;
    my ($lines, $stderr) = $slot->try_lines(%options);

    return ok(0, $label) || diag($stderr) if !$lines || $stderr ne '';
    return is_stream($view->($lines), $view->($expected), $label);
}

1;
