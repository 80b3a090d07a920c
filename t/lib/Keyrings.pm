# Servers that each have a keyring file of their own, as they would on separate machines.
package Keyrings;

use strict;
use warnings;

use Exporter qw(import);
use Files qw(private_folder write_file);
use PostgreSQL::Test::Utils;
use Test::More;

our @EXPORT_OK = qw(own_keyring keyring_setting copy_keyring);

my $folder = private_folder();

# These take the names of servers, which need not exist yet.
sub own_keyring {
    my ($name) = @_;
    return "$folder/$name.keyring";
}

sub keyring_setting {
    my ($name) = @_;
    return "tde_heap.keyring_file = '${\ own_keyring($name)}'\n";
}

# Replaces the target's keyring in one step. Copies only the principal keys that are named, if any.
sub copy_keyring {
    my ($source, $target, @keys) = @_;
    my $text = slurp_file(own_keyring($source));
    my $path = own_keyring($target);

    write_file("$path.copy", @keys ? join '', map { $text =~ /^(\w+ \Q$_\E\n)/m } @keys : $text);
    chmod oct 600, "$path.copy" and rename "$path.copy", $path or BAIL_OUT("could not copy: $!");
    return;
}

1;
