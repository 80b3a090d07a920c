# A throwaway authority, and the certificates that it gives to a server and a client.
package Certificates;

use strict;
use warnings;

use Exporter qw(import);
use Files qw(private_folder);
use PostgreSQL::Test::Utils;

our @EXPORT_OK = qw(make_certificates);

# Returns a folder with NAME.pem and NAME.key for "ca", "server", "client", "renewed", which is
# another client, and "stranger", which is another authority.
# The server's certificate names 127.0.0.1, and not localhost.
sub make_certificates {
    my $folder = private_folder();
    my @signed = (
        -CA => "$folder/ca.pem",
        -CAkey => "$folder/ca.key",
        -addext => 'basicConstraints=CA:FALSE');

    _make($folder, $_) for qw(ca stranger);
    _make($folder, 'server', @signed, -addext => 'subjectAltName=IP:127.0.0.1');
    _make($folder, $_, @signed, -addext => 'extendedKeyUsage=clientAuth') for qw(client renewed);
    return $folder;
}

sub _make {
    my ($folder, $name, @options) = @_;

    system_or_bail(
        '/usr/bin/openssl',    # conda's comes first in PATH, and cannot find its configuration
        qw(req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 2),
        -subj => "/CN=$name",
        -keyout => "$folder/$name.key",
        -out => "$folder/$name.pem",
        @options);
    return;
}

1;
