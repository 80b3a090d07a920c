# pg_tde's principal keys, read from a real Vault and a real KMIP server.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/../lib";

use Background qw(wait_until);
use Certificates qw(make_certificates);
use FakeService;
use Files qw(write_file key_file keyring_file);
use Formats qw(format_node create_database pg_tde_is_real);
use JSON::PP;
use KeyServices qw(write_backlog backlog_is_read is_held_up is_not_logged);
use Kmip;
use PostgreSQL::Test::Utils;
use Test::More;
use Vault;

my $folder = make_certificates();
my ($vault, $kmip, $web) = (Vault->new($folder), Kmip->new($folder), FakeService->new);
my $node = format_node('publisher', 'pg_tde', preload => ['tdeoutput']);
my $token = $vault->root_token;

my %PROVIDERS = (
    vault => [ 2, url => $vault->url, token => $token, mountPath => 'secret' ],
    kmip => [ 3, host => '127.0.0.1', port => $kmip->port, certPath => "$folder/both.pem" ],
);
write_file("$folder/both.pem", join '', map { slurp_file("$folder/client.$_") } qw(pem key));

# The stand-in knows only keyrings. So a database is written with one, under a key of our choice,
# and then loses it. The key is named "${name}_1", by default after the database.
sub slot_written_with {
    my ($database, $key, $name) = @_;
    $name //= $database;
    my $keyring = keyring_file($node, $database);

    create_database($node, $database, 'pg_tde');
    $node->safe_psql($database, "SELECT pg_tde_rotate_principal_key('$name', 'ring')");
    write_file($keyring, pack 'a256 a32 L', "${name}_1", $key, length $key);
    $node->restart if pg_tde_is_real();    # it remembers the key that it made
    my $slot = write_backlog($node, $database, 'tde_heap_basic');
    unlink $keyring;
    return $slot;
}

sub set_provider {
    my ($database, $service, %changes) = @_;
    my ($type, %options) = @{ $PROVIDERS{$service} };
    my $json = JSON::PP->new->canonical->encode({ caPath => "$folder/ca.pem", %options, %changes });

    return write_file(key_file($node, $database, 'keyring'),
        pack 'l a128 a1024 l', 1, 'service', $json, $type);
}

sub in_file {
    my ($content) = @_;
    write_file("$folder/option", $content);
    return { type => 'file', path => "$folder/option" };
}

my $key = 'sixteen byte key';
my $with_zero = "zero\0in the key!";
my $truncated = pack 'a16', 'zero';
my %slots = (
    v => slot_written_with('v', $key),
    escaped => slot_written_with('escaped', $key, 'a%20b'),
    k => slot_written_with('k', $key),
    whole => slot_written_with('whole', $with_zero),
    truncated => slot_written_with('truncated', $truncated));

subtest 'Vault' => sub {
    my $slot = $slots{v};
    my $remote = { type => 'remote', url => 'http://127.0.0.1:' . $web->port . '/token' };

    set_provider(v => 'vault');
    like(($slot->try_lines)[1], qr/its key is missing\n.*"v_1" is not in Vault/, 'an absent key');
    $vault->put_key('secret/data/v_1', 'x' x 16);
    like(($slot->try_lines)[1], qr/its key is wrong/, 'a wrong key');
    $vault->put_key('secret/data/v_1', $key);
    backlog_is_read($slot, 'the right key, without a restart');
    my $calls = $vault->calls;
    backlog_is_read($slot, 'a new connection reads');
    is($vault->calls, $calls, 'without a call');

    # Changed options make the server ask again.
    set_provider(v => 'vault', caPath => "$folder/stranger.pem");
    is_held_up($slot, 'another authority', untrusted => qr/certificate/);
    set_provider(v => 'vault', url => 'https://localhost:' . $vault->port);
    is_held_up($slot, 'another host name', untrusted => qr/host name/);
    set_provider(v => 'vault', token => in_file('hvs.wrong'));
    is_held_up($slot, 'a wrong token', refused => qr/refused the token/);
    unlink "$folder/option";
    is_held_up($slot, 'no token file', misconfigured => qr/No such file/);
    in_file("$token\r\n");
    backlog_is_read($slot, 'a token in a file');

    set_provider(v => 'vault', token => $remote);
    is_held_up(
        $slot, 'a silent URL',
        unavailable => qr/within 300 ms/,
        'tdeoutput.key_service_timeout' => '300ms');
    $web->reply_with_http(500, $token);
    is_held_up($slot, 'a failing URL', unavailable => qr/option.*status 500/);
    $web->reply_with_http(200, "$token\n");
    backlog_is_read($slot, 'a token at a URL');

    set_provider(v => 'vault', url => $vault->url . '/');
    $vault->seal;
    is_held_up($slot, 'a sealed Vault', unavailable => qr/is sealed/);
    $vault->unseal;
    backlog_is_read($slot, 'an unsealed one, at a URL that ends in a slash');

    $vault->call(PUT => 'sys/mounts/a%20b', { type => 'kv-v2' });
    $vault->put_key('a%20b/data/v_1', $key);
    set_provider(v => 'vault', mountPath => 'a%20b');
    backlog_is_read($slot, 'a mount that is escaped already');
    $vault->put_key('secret/data/a%20b_1', $key);
    set_provider(escaped => 'vault');
    backlog_is_read($slots{escaped}, 'and such a name');
    in_file($token);
    set_provider(v => 'vault', token => { type => 'remote', url => "file://$folder/option" });
    backlog_is_read($slot, 'a token at a file URL');
    set_provider(v => 'vault', token => { type => 'remote', url => '127.0.0.1:' . $web->port });
    backlog_is_read($slot, 'and at one without a scheme');

    my $target = FakeService->new;
    my $to_target = 'Location: http://127.0.0.1:' . $target->port;
    $target->reply_with_http(200, $token);
    $web->reply_with_http(307, '', $to_target);
    set_provider(v => 'vault', url => '127.0.0.1:' . $web->port);
    is_held_up($slot, 'a redirect with the token to plain HTTP', malformed => qr/"http"/);
    is($target->request, '', 'is not followed');
    set_provider(v => 'vault', token => { type => 'remote', url => "$remote->{url}/moved" });
    backlog_is_read($slot, "control: that of an option's URL is");

    $vault->call(PUT => 'sys/policy/reader', { policy => 'path "secret/*" { capabilities = ["read"] }' });
    my $agent = $vault->start_agent('reader') =~ s{^http://}{}r;
    set_provider(v => 'vault', url => $agent, token => '');
    $node->safe_psql('v', 'CREATE EXTENSION IF NOT EXISTS tdeoutput');
    wait_until($node, 'v', "SELECT count(*) = 0 FROM tdeoutput.check() WHERE finding = 'key_unavailable'");
    backlog_is_read($slot, 'an agent at a URL without a scheme, and no token');

    $vault->call(DELETE => 'secret/data/v_1');
    set_provider(v => 'vault', url => $vault->url . '/.');
    is_held_up($slot, 'a deleted key', missing => qr/undelete/);

    set_provider(v => 'vault', token => [$token]);
    like(($slot->try_lines)[1], qr/have no valid "token"/, 'options of the wrong shape');
    is_not_logged($node, $token);
};

subtest 'KMIP' => sub {
    $kmip->register(
        [ k_1 => unpack 'H*', $key ],
        map { [ "${_}_1" => unpack 'H*', $with_zero ] } qw(whole truncated));
    set_provider($_ => 'kmip') for qw(k whole truncated);
    backlog_is_read($slots{k}, 'a key');
    backlog_is_read($slots{$_}, "a key with a zero byte, used $_") for qw(whole truncated);
    backlog_is_read($slots{truncated}, 'and again, as the server remembers it');

    set_provider(k => 'kmip', port => in_file($kmip->port . "\n"));
    backlog_is_read($slots{k}, 'a port in a file');
    set_provider(k => 'kmip', host => '127.0.0.1:' . $kmip->port);
    backlog_is_read($slots{k}, 'a port after the host');
    set_provider(k => 'kmip', caPath => "$folder/stranger.pem");
    is_held_up($slots{k}, 'another authority', untrusted => qr/certificate/);
    set_provider(k => 'kmip', host => 'localhost');
    is_held_up($slots{k}, 'another host name', untrusted => qr/host name/);
};

if (pg_tde_is_real()) {
    my %calls = (
        vault_v2 => "'$token', '@{[ $vault->url ]}', 'secret', '$folder/ca.pem'",
        kmip => "'127.0.0.1', @{[ $kmip->port ]}, '$folder/ca.pem', '$folder/both.pem'");

    for my $type (sort keys %calls) {
        $node->safe_psql('postgres', <<"SQL");
CREATE DATABASE $type;
\\connect $type
CREATE EXTENSION pg_tde;
SELECT pg_tde_add_key_provider_$type('service', $calls{$type});
SELECT pg_tde_set_principal_key('own', 'service');
SQL
        backlog_is_read(write_backlog($node, $type, 'tde_heap_basic'), "pg_tde's own $type key");
    }
}

$kmip->stop;
set_provider(k => 'kmip', port => '' . $kmip->port);
is_held_up($slots{k}, 'an outage of KMIP', unavailable => qr/connect/);
backlog_is_read($slots{whole}, 'does not stop a slot whose key the server has');

done_testing();
