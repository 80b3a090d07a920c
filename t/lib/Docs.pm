# Runs the fenced blocks of a page in docs/, so that the page cannot go stale.
#
#   my $page = Docs->new('consumers', 'host=publisher' => $node->connstr);
#   $page->sql($node, 'clinic', 'A heading');
#   is($page->shell($node, 'A heading'), $page->block('text', 'A heading'));
#
# A block is named by its language and the nearest heading above it. Where these do not tell blocks
# apart, a last argument counts them from 1.
package Docs;

use strict;
use warnings;

use Carp qw(croak);
use IPC::Run;
use PostgreSQL::Test::Utils;

# The pairs after the page's name replace its placeholders, such as host names, in every block.
sub new {
    my ($class, $name, %replacements) = @_;
    my $path = "docs/$name.md";
    my $text = slurp_file($path);
    my ($heading, %blocks);

    for my $placeholder (sort keys %replacements) {
        $text =~ s/\Q$placeholder\E/$replacements{$placeholder}/g
          or croak "$path does not say \"$placeholder\"";
    }
    while ($text =~ /^\#+[ ]([^\n]+) | ^```(\w*)\n(.*?)\n```$/gmsx) {
        if (defined $1) { $heading = $1 }
        else { push @{ $blocks{$heading}{$2} }, $3 }
    }
    return bless { path => $path, blocks => \%blocks }, $class;
}

# A block's text, without the last newline.
sub block {
    my ($self, $language, $heading, $number) = @_;
    $number //= 1;
    return $self->{blocks}{$heading}{$language}[ $number - 1 ]
      // croak "$self->{path} has no $language block $number under \"$heading\"";
}

# Runs an "sql" block in psql and returns its unaligned output. An error is fatal.
sub sql {
    my ($self, $node, $database, @which) = @_;
    return $node->safe_psql($database, $self->block('sql', @which));
}

# Runs an "sh" block in bash, with PGHOST and PGPORT naming the node, and returns its output without
# the last newline. A failing command is fatal.
sub shell {
    my ($self, $node, @which) = @_;
    my @bash = (qw(bash -e -u -o pipefail -c), $self->block('sh', @which));
    my ($stdout, $stderr);
    local @ENV{qw(PGHOST PGPORT)} = ($node->host, $node->port);

    IPC::Run::run(\@bash, \undef, \$stdout, \$stderr,
        IPC::Run::timeout($PostgreSQL::Test::Utils::timeout_default))
      or croak "\"$which[0]\" of $self->{path} failed: $stdout$stderr";
    print $stderr;
    chomp $stdout;
    return $stdout;
}

1;
