# Reading, replacing and searching the files of a server.
package Files;

use strict;
use warnings;

use Carp qw(croak);
use Exporter qw(import);
use File::Spec;
use PostgreSQL::Test::Utils;

our @EXPORT_OK = qw(private_folder write_file table_file key_file keyring_file files_containing);

# An absolute path, since servers run in folders of their own.
sub private_folder { return File::Spec->rel2abs(PostgreSQL::Test::Utils::tempdir()) }

sub write_file {
    my ($path, $bytes) = @_;

    open my $file, '>:raw', $path or croak "could not open $path: $!";
    print {$file} $bytes;
    close $file or croak "could not write $path: $!";
    return;
}

sub table_file {
    my ($node, $database, $table) = @_;
    return $node->data_dir . '/'
      . $node->safe_psql($database, "SELECT pg_relation_filepath('$table')");
}

# One of pg_tde's files for a database: "map", "dat", or "keyring", which lists the providers.
sub key_file {
    my ($node, $database, $suffix) = @_;
    my $oid =
      $node->safe_psql('postgres', "SELECT oid FROM pg_database WHERE datname = '$database'");
    return $node->data_dir . "/pg_tde/pg_tde_${oid}_$suffix";
}

# The keyring that Formats::create_database gives to pg_tde.
sub keyring_file {
    my ($node, $database) = @_;
    return $node->data_dir . "/$database.keyring";
}

sub files_containing {
    my ($bytes, @paths) = @_;
    return scalar grep { -f && index(slurp_file($_), $bytes) >= 0 } @paths;
}

1;
