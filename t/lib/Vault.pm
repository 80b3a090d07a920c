# A real Vault on loopback, with TLS and an audit log.
package Vault;

use strict;
use warnings;

use Carp qw(croak);
use Daemon;
use Files qw(private_folder write_file);
use HTTP::Tiny;
use JSON::PP;
use MIME::Base64;
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;

# Vault->new(folder of make_certificates) is unsealed, with a KV version 2 engine at "secret".
sub new {
    my ($class, $certificates) = @_;
    my $port = PostgreSQL::Test::Cluster::get_free_port();
    my $folder = private_folder();
    my $self = bless { port => $port, folder => $folder, ca => "$certificates/ca.pem" }, $class;

    write_file("$folder/vault.hcl", <<"HCL");
disable_mlock = true
disable_clustering = true
api_addr = "https://127.0.0.1:$port"
storage "file" { path = "$folder/data" }
listener "tcp" {
  address = "127.0.0.1:$port"
  tls_cert_file = "$certificates/server.pem"
  tls_key_file = "$certificates/server.key"
}
HCL
    $self->start;
    my $keys = $self->call(PUT => 'sys/init', { secret_shares => 1, secret_threshold => 1 });
    @{$self}{qw(unseal_key root_token)} = ($keys->{keys}[0], $keys->{root_token});
    $self->unseal;
    $self->call(PUT => 'sys/mounts/secret', { type => 'kv-v2' });
    $self->call(
        PUT => 'sys/audit/file',
        { type => 'file', options => { file_path => "$folder/audit.log" } });
    return $self;
}

sub port { my ($self) = @_; return $self->{port} }
sub url { my ($self) = @_; return "https://127.0.0.1:$self->{port}" }
sub root_token { my ($self) = @_; return $self->{root_token} }

# The whole environment for the vault program. It must find no other Vault and no session bus.
sub environment {
    my ($self) = @_;
    return (
        PATH => $ENV{PATH},
        HOME => $self->{folder},
        DBUS_SESSION_BUS_ADDRESS => 'disabled:',
        VAULT_ADDR => $self->url,
        VAULT_CACERT => $self->{ca},
        VAULT_TOKEN => $self->{root_token} // '');
}

# Vault starts sealed.
sub start {
    my ($self) = @_;
    my @command = (qw(vault server -config), "$self->{folder}/vault.hcl");
    local %ENV = $self->environment;

    $self->{daemon} = Daemon->start($self->{port}, sub { exec @command });
    return;
}

sub stop { my ($self) = @_; delete $self->{daemon}; return }
sub seal { my ($self) = @_; return $self->call(PUT => 'sys/seal') }

sub unseal {
    my ($self) = @_;
    return $self->call(PUT => 'sys/unseal', { key => $self->{unseal_key} });
}

# Calls the API as root, and returns the reply.
sub call {
    my ($self, $method, $path, $body) = @_;
    my $client = HTTP::Tiny->new(
        verify_SSL => 1,
        SSL_options => { SSL_ca_file => $self->{ca} });
    my $reply = $client->request(
        $method,
        $self->url . "/v1/$path",
        {
            headers => { 'X-Vault-Token' => $self->{root_token} // '' },
            content => $body && encode_json($body)
        });

    croak "$method $path: $reply->{status} $reply->{content}" if !$reply->{success};
    return decode_json($reply->{content} || '{}');
}

sub new_token {
    my ($self, %options) = @_;
    return $self->call(POST => 'auth/token/create', \%options)->{auth}{client_token};
}

sub put_key {
    my ($self, $path, $key) = @_;
    return $self->call(POST => $path, { data => { key => encode_base64($key, '') } });
}

# How many requests for secrets Vault has had.
sub calls {
    my ($self) = @_;
    return scalar grep { $_->{type} eq 'request' && $_->{request}{path} =~ m{^\w+/data/} }
      map { decode_json($_) } split /\n/, slurp_file("$self->{folder}/audit.log");
}

1;
