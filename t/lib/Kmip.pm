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
    write_file("$folder/policy.json", encode_json({ unreadable => { preset => { SYMMETRIC_KEY => {
        map({ $_ => 'ALLOW_ALL' } qw(LOCATE GET_ATTRIBUTES)), GET => 'DISALLOW_ALL' } } } }));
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

# Runs Python with PyKMIP's own client as "kmip" and the arguments as "arguments", and returns what it
# leaves in "result".
sub _python {
    my ($self, $body, @arguments) = @_;
    my $script = <<'PYTHON' . $body =~ s/^/    /gmr . "\nprint(json.dumps(result))\n";
import json, os, sys
from kmip.core.enums import AttributeType, CryptographicAlgorithm, RevocationReasonCode
from kmip.pie import client, exceptions, objects

port, folder = sys.argv[1:]
arguments, result = json.load(sys.stdin), {}
with client.ProxyKmipClient("127.0.0.1", int(port), f"{folder}/client.pem", f"{folder}/client.key",
                            f"{folder}/ca.pem", "PROTOCOL_TLSv1_2", config_file=os.devnull) as kmip:
    def named(name: str) -> list[str]:
        return [each for each in kmip.locate() if name_of(each) == name]

    def name_of(identifier: str) -> str:
        return kmip.get_attributes(identifier, ["Name"])[1][0].attribute_value.name_value.value

    def withdraw(identifier: str, state: str) -> None:
        reasons = {"deactivated": RevocationReasonCode.SUPERSEDED,
                   "compromised": RevocationReasonCode.KEY_COMPROMISE}
        if state in reasons:
            kmip.revoke(reasons[state], identifier)

PYTHON

    IPC::Run::run([ '/usr/bin/python3', '-c', $script, @{$self}{qw(port certificates)} ],
        \encode_json(\@arguments), \my $stdout)
      or croak "PyKMIP's client failed";
    return decode_json($stdout);
}

# Registers each [name, key, state]. The state may be left out, or be "active", "deactivated",
# "compromised", or "unreadable" for a key that nobody may get. Returns all readable keys that the
# server then has, as {name => [keys]}. Keys are in hex, and sorted.
sub register {
    my ($self, @keys) = @_;
    return $self->_python(<<'PYTHON', @keys);
for name, key, *state in arguments:
    key = objects.SymmetricKey(CryptographicAlgorithm.AES, 4 * len(key), bytes.fromhex(key), name=name)
    if state == ["unreadable"]:
        key.operation_policy_name = state.pop()
    identifier = kmip.register(key)
    if state:
        kmip.activate(identifier)
        withdraw(identifier, state[0])
for identifier in kmip.locate():
    try:
        key = kmip.get(identifier).value.hex()
    except exceptions.KmipOperationFailure:
        continue
    name = name_of(identifier)
    result[name] = sorted([key, *result.get(name, [])])
PYTHON
}

# withdraw(name, "deactivated" or "compromised")
sub withdraw {
    my ($self, @arguments) = @_;
    return $self->_python('withdraw(*named(arguments[0]), arguments[1])', @arguments);
}

# change_name(name, new name)
sub change_name {
    my ($self, @arguments) = @_;
    return $self->_python(<<'PYTHON', @arguments);
name = kmip.attribute_factory.create_attribute(AttributeType.NAME, arguments[1], 0)
kmip.modify_attribute(*named(arguments[0]), attribute=name)
PYTHON
}

# A plain Destroy of the one key of that name. Returns the server's objection, if any.
sub try_destroying {
    my ($self, $name) = @_;
    return $self->_python(<<'PYTHON', $name)->{objection} // '';
try:
    kmip.destroy(*named(arguments[0]))
except exceptions.KmipOperationFailure as failure:
    result["objection"] = str(failure)
PYTHON
}

1;
