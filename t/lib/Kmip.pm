# A real PyKMIP server on loopback, which asks for a client certificate.
package Kmip;

use strict;
use warnings;

use Carp qw(croak);
use Daemon;
use Files qw(private_folder write_file);
use IPC::Run;
use JSON::PP;
use PostgreSQL::Test::Cluster;

# Kmip->new(folder of make_certificates)
sub new {
    my ($class, $certificates) = @_;
    my $port = PostgreSQL::Test::Cluster::get_free_port();
    my $folder = private_folder();
    my $self = bless { port => $port, folder => $folder, certificates => $certificates }, $class;

    write_file("$folder/server.conf", <<"CONF");
[server]
hostname = 127.0.0.1
port = $port
certificate_path = $certificates/server.pem
key_path = $certificates/server.key
ca_path = $certificates/ca.pem
auth_suite = TLS1.2
policy_path = $folder
database_path = $folder/keys.db
CONF
    $self->start;
    return $self;
}

sub port { my ($self) = @_; return $self->{port} }
sub stop { my ($self) = @_; delete $self->{daemon}; return }

sub start {
    my ($self) = @_;
    my @command =
      ('pykmip-server', -f => "$self->{folder}/server.conf", -l => "$self->{folder}/server.log");

    $self->{daemon} = Daemon->start($self->{port}, sub { exec @command });
    return;
}

# Registers each [name, key, state] through PyKMIP's own client. The state may be left out, or be
# "active", "deactivated" or "compromised". Returns all that the server then has, as
# {name => [keys]}. Keys are in hex, and sorted.
sub register {
    my ($self, @keys) = @_;
    my $script = <<'PYTHON';
import json, os, sys
from kmip.core.enums import CryptographicAlgorithm, RevocationReasonCode
from kmip.pie import client, objects

port, folder = sys.argv[1:]
with client.ProxyKmipClient("127.0.0.1", int(port), f"{folder}/client.pem", f"{folder}/client.key",
                            f"{folder}/ca.pem", "PROTOCOL_TLSv1_2", config_file=os.devnull) as kmip:
    for name, key, *state in json.load(sys.stdin):
        identifier = kmip.register(objects.SymmetricKey(CryptographicAlgorithm.AES, 4 * len(key),
                                                        bytes.fromhex(key), name=name))
        if state:
            kmip.activate(identifier)
        if state == ["deactivated"]:
            kmip.revoke(RevocationReasonCode.SUPERSEDED, identifier)
        if state == ["compromised"]:
            kmip.revoke(RevocationReasonCode.KEY_COMPROMISE, identifier)
    stored = {}
    for identifier in kmip.locate():
        name = kmip.get_attributes(identifier, ["Name"])[1][0].attribute_value.name_value.value
        stored.setdefault(name, []).append(kmip.get(identifier).value.hex())
    print(json.dumps({name: sorted(keys) for name, keys in stored.items()}))
PYTHON

    IPC::Run::run([ '/usr/bin/python3', '-c', $script, @{$self}{qw(port certificates)} ],
        \encode_json(\@keys), \my $stdout)
      or croak "PyKMIP's client failed";
    return decode_json($stdout);
}

1;
