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
    my $strict_port = PostgreSQL::Test::Cluster::get_free_port();
    my $folder = private_folder();
    my $self = bless {
        port => $port,
        strict_port => $strict_port,
        folder => $folder,
        ca => "$certificates/ca.pem"
    }, $class;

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
listener "tcp" {
  address = "127.0.0.1:$strict_port"
  tls_cert_file = "$certificates/server.pem"
  tls_key_file = "$certificates/server.key"
  tls_client_ca_file = "$certificates/ca.pem"
  tls_require_and_verify_client_cert = true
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
sub url_for_certificates { my ($self) = @_; return "https://127.0.0.1:$self->{strict_port}" }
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

# Runs a page's "sh" block as root.
sub run {
    my ($self, $page, @block) = @_;
    local %ENV = $self->environment;
    return $page->shell(@block);
}

sub agent_socket { my ($self) = @_; return "$self->{folder}/agent 1%.sock" }

# Starts an agent that logs in by AppRole and adds its token to each request. Returns its URL. It also
# listens on agent_socket.
sub start_agent {
    my ($self, $policy) = @_;
    my ($port, $folder) = (PostgreSQL::Test::Cluster::get_free_port(), $self->{folder});

    $self->call(POST => 'sys/auth/approle', { type => 'approle' });
    $self->call(POST => 'auth/approle/role/agent', { token_policies => [$policy] });
    write_file("$folder/role", $self->call(GET => 'auth/approle/role/agent/role-id')->{data}{role_id});
    write_file("$folder/secret",
        $self->call(POST => 'auth/approle/role/agent/secret-id', {})->{data}{secret_id});
    write_file("$folder/agent.hcl", <<"HCL");
auto_auth {
  method "approle" {
    config = { role_id_file_path = "$folder/role", secret_id_file_path = "$folder/secret" }
  }
}
api_proxy { use_auto_auth_token = true }
listener "unix" {
  address = "@{[ $self->agent_socket ]}"
  tls_disable = true
}
listener "tcp" {
  address = "127.0.0.1:$port"
  tls_disable = true
  require_request_header = true
}
HCL
    local %ENV = ($self->environment, VAULT_TOKEN => '');
    $self->{agent} = Daemon->start($port, sub { exec qw(vault agent -config), "$folder/agent.hcl" });
    return "http://127.0.0.1:$port";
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

# How many requests Vault has had for such paths, by default those for secrets or to decrypt.
sub calls {
    my ($self, $paths) = @_;
    $paths //= qr{^\w+/(?:data|decrypt)/};
    return scalar grep { $_->{type} eq 'request' && $_->{request}{path} =~ $paths }
      map { decode_json($_) } split /\n/, slurp_file("$self->{folder}/audit.log");
}

1;
