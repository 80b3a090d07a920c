# The database "clinic" on a stock server, and on a server that preloads tdeoutput for each
# encrypted format. A consumer must see the same on all of them.
package Sources;

use strict;
use warnings;

use Exporter qw(import);
use Formats qw(encrypted_formats format_node create_database run_sql);
use Test::More;
use Twins qw(is_stream);

our @EXPORT_OK = qw(source_node);

# source_node(format, 'more settings') starts one such server.
sub source_node {
    my ($format, $conf) = @_;
    my @preload = $format eq 'pg_tde' ? 'tdeoutput' : ();
    my $node = format_node($format, $format, preload => \@preload, conf => $conf);

    create_database($node, 'clinic', $format);
    return $node;
}

# Sources->new('more settings') starts them all.
sub new {
    my ($class, $conf) = @_;
    return bless { map { $_ => source_node($_, $conf) } formats() }, $class;
}

sub formats { return ('heap', encrypted_formats()) }
sub node { my ($self, $format) = @_; return $self->{$format} }

# Runs a psql script on every server. See Formats::run_sql for variables.
sub run {
    my ($self, $sql) = @_;
    run_sql($self->{$_}, 'clinic', $_, $sql) for $self->formats;
    return;
}

# $read takes a format and its server, and returns a reference to lines. Compares each encrypted
# format's lines with the heap's, which it returns.
sub same {
    my ($self, $name, $read) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my $expected = $read->('heap', $self->{heap});

    is_stream($read->($_, $self->{$_}), $expected, "$_: $name") for encrypted_formats();
    return $expected;
}

1;
