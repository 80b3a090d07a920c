# Key services that stay silent, or send nonsense.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/../lib";

use Certificates qw(make_certificates);
use FakeService;
use Files qw(write_file);
use KeyServices qw(configure write_backlog backlog_is_read is_held_up is_not_logged is_cancellable
  finding set_key);
use MIME::Base64;
use Nodes qw(new_node);
use Test::More;

my $folder = make_certificates();
my ($fake, $without_tls) = (FakeService->new($folder), FakeService->new);
my $node = new_node('publisher', preload => ['tdeoutput']);
my $token = 'hvs.token-that-must-not-show';
my $vault_reply = '{"data":{"data":{"key":"' . encode_base64('k' x 32, '') . '"}}}';
my $reply_limit = 256 * 1024;
my @impatient = ('tdeoutput.key_service_timeout' => '300ms');

sub ttlv {
    my ($tag, $type, @content) = @_;
    return pack 'nCC N/a x!8', 0x4200, $tag, $type, join '', @content;
}

sub kmip_reply { my (@members) = @_; return ttlv(0x7B, 1, ttlv(0x0F, 1, @members)) }

sub kmip_success {
    my (@payload) = @_;
    return kmip_reply(ttlv(0x7F, 5, pack 'N', 0), ttlv(0x7C, 1, @payload));
}

sub kmip_failure {
    my ($reason) = @_;
    return kmip_reply(ttlv(0x7F, 5, pack 'N', 1), ttlv(0x7E, 5, pack 'N', $reason),
        ttlv(0x7D, 7, "its own\nwords"));
}

sub kmip_state {
    my ($state) = @_;
    return ttlv(0x08, 1, ttlv(0x0A, 7, 'State'), ttlv(0x0B, 5, pack 'N', $state));
}

# The result of a Locate, a Get and a Get Attributes in one message, three times.
my $key = ttlv(0x8F, 1, ttlv(0x40, 1, ttlv(0x45, 1, ttlv(0x43, 8, 'k' x 32))));
my $kmip_replies = kmip_success(ttlv(0x94, 7, '1'), $key, kmip_state(2)) x 3;

sub slot_with_key_in {
    my ($provider) = @_;

    $node->safe_psql('postgres', <<"SQL");
CREATE DATABASE $provider;
\\connect $provider
CREATE EXTENSION tde_heap CASCADE;
SET tde_heap.key_provider = $provider;
SELECT tde_heap.set_principal_key('main');
SQL
    my $slot = write_backlog($node, $provider, 'tde_heap');
    $node->restart;
    return $slot;
}

write_file("$folder/token", $token);
configure(
    $node,
    vault_url => 'https://127.0.0.1:' . $fake->port,
    vault_token_file => "$folder/token",
    vault_namespace => 'team/a',
    kmip_host => '127.0.0.1',
    kmip_port => $fake->port,
    kmip_cert_file => "$folder/client.pem",
    kmip_key_file => "$folder/client.key",
    map { $_ => "$folder/ca.pem" } qw(vault_ca_file kmip_ca_file));

subtest 'Vault' => sub {
    $fake->reply_with_http(200, $vault_reply);
    my $slot = slot_with_key_in('vault');
    like($fake->request, qr{^X-Vault-Namespace: team/a\r$}m, 'the namespace is sent');

    for my $case (
        [ 'no JSON', 200, "<html>$token</html>", malformed => qr/no base64/ ],
        [ 'deep JSON', 200, '[' x 200_000, malformed => qr/no base64/ ],
        [ 'a huge reply', 200, $vault_reply . ' ' x $reply_limit, malformed => qr/limit of 262144/ ],
        [ 'an error that has the token', 500, $token, unavailable => qr/status 500/ ],
        [ "a gateway's 404", 404, '{"message":"no route"}', misconfigured => qr/status 404/ ])
    {
        my ($name, $status, $body, @error) = @{$case};
        $fake->reply_with_http($status, $body);
        is_held_up($slot, $name, @error);
    }
    $fake->reply_with("HTTP/1.1 200 OK\r\nContent-Length: 500\r\n\r\n{");
    is_held_up($slot, 'a reply cut short', unavailable => qr/127\.0\.0\.1.*failed/);
    $fake->reply_with("not HTTP\r\n");
    is_held_up($slot, 'another protocol', malformed => qr/HTTP/);

    $without_tls->reply_with_http(200, $vault_reply);
    $fake->reply_with_http(307, '', 'Location: http://127.0.0.1:' . $without_tls->port);
    is_held_up($slot, 'a redirect away from TLS', malformed => qr/"http"/);
    is($without_tls->request, '', 'is not followed');

    configure($node, vault_url => 'http://127.0.0.1:' . $without_tls->port);
    my $plain_target = FakeService->new;
    $without_tls->reply_with_http(307, '', 'Location: http://127.0.0.1:' . $plain_target->port);
    is_held_up($slot, 'nor one from plain HTTP to plain HTTP', malformed => qr/"http"/);
    is($plain_target->request, '', 'is followed');
    configure($node, vault_url => 'https://127.0.0.1:' . $fake->port);

    my ($absent, $found) = ([ 404, '{"errors":[]}' ], [ 200, $vault_reply ]);
    for my $case ([ 412, '{}' ], [ 503, '{}' ], [ 429, '{}', 'Retry-After: 0' ], $absent) {
        $fake->reply_in_turn($case, $case, $found);
        is(finding($node, 'vault') . $fake->replies_left, 0, "status $case->[0] may pass");
    }
    $fake->reply_with_http(429, '{}', 'Retry-After: 3600');
    is_held_up($slot, 'a long rate limit', unavailable => qr/rate limit/);

    $fake->reply_with('');
    is_held_up($slot, 'silence', unavailable => qr/did not answer within 300 ms/, @impatient);
    is_cancellable($slot, 'vault', $fake);

    $fake->reply_with_http(200, pack "A$reply_limit", $vault_reply);
    $without_tls->reply_with_http(307, '', 'Location: https://127.0.0.1:' . $fake->port);
    configure($node, vault_url => 'http://127.0.0.1:' . $without_tls->port);

    # Nothing goes to a proxy in the clear. This one would refuse the call.
    my $proxy = FakeService->new;
    $proxy->reply_with_http(502, '');
    local $ENV{http_proxy} = 'http://127.0.0.1:' . $proxy->port;
    $node->restart;
    backlog_is_read($slot, "the slot resumes, through a standby's redirect to a reply at the limit");
    like($fake->request, qr/^X-Vault-Token: \Q$token\E\r$/m, 'which the token follows');

    # Is it there, which engine, its configuration, the write, and then reads.
    $fake->reply_in_turn($absent, ([ 403, '{}' ]) x 2, [ 200, '{}' ], ($absent) x 3, $found, $absent, $found);
    configure($node, vault_url => 'https://127.0.0.1:' . $fake->port, key_provider => 'vault');
    like(set_key($node, 'new', 'vault'), qr/\A[^\n]*made principal key[^\n]*\nHINT[^\n]*\z/,
        'a standby that lags behind a new key is waited for');
    is($fake->replies_left, 0, 'through each of its denials');
    is_not_logged($node, $token);
};

subtest 'KMIP' => sub {
    $fake->reply_with($kmip_replies, stay_open => 1);
    my $slot = slot_with_key_in('kmip');

    for my $case (
        [ 'another protocol', "HTTP/1.1 400 Bad Request\r\n", malformed => qr/not the expected/ ],
        [ 'no result', kmip_reply(), malformed => qr/not the expected/ ],
        [ 'an oversized reply', pack('NN', 0x42007B01, ~0), malformed => qr/over the limit/ ],
        [ 'a reply cut short', substr($kmip_replies, 0, 20), unavailable => qr/127\.0\.0\.1/ ],
        [ 'a denial', kmip_failure(12) x 3, refused => qr/denied/ ],
        [ 'a general failure', kmip_failure(256) x 3, unavailable => qr/reason 256: "its own.x0awords"/ ])
    {
        my ($name, $reply, @error) = @{$case};
        $fake->reply_with($reply, stay_open => $name !~ /cut short/);
        is_held_up($slot, $name, @error);
    }
    my $identifier = ttlv(0x94, 7, '1');
    my $destroyed = kmip_success($identifier, kmip_state(5));
    $fake->reply_with(kmip_success() . kmip_success($identifier x 20) . $destroyed x 20, stay_open => 1);
    my (undef, undef, $stderr) = $node->psql('kmip',
        "SET tde_heap.key_provider = kmip; SELECT tde_heap.destroy_principal_key('gone')");
    like($stderr, qr/has no principal key/, 'a server that still lists destroyed keys');

    $fake->reply_with(kmip_failure(11) . kmip_success($identifier, kmip_state(3)) . kmip_success($identifier),
        stay_open => 1);
    like(finding($node, 'kmip'), qr/is deactivated.*its own/, 'one that withholds a deactivated key');

    # The key under another identifier, behind one that we may not get and twenty others.
    my $other_key = ttlv(0x8F, 1, ttlv(0x40, 1, ttlv(0x45, 1, ttlv(0x43, 8, 'o' x 32))));
    $fake->reply_with(
        kmip_failure(1) . kmip_success(map { ttlv(0x94, 7, $_) } 2 .. 23) . kmip_failure(12) x 2
          . kmip_success($other_key) x 20 . $kmip_replies,
        stay_open => 1);
    is(finding($node, 'kmip'), '', 'a key is found by its name, among many');

    $fake->reply_with('');
    is_held_up($slot, 'silence', unavailable => qr/within 300 ms/, @impatient);
    is_cancellable($slot, 'kmip', $fake);

    $without_tls->reply_with('');
    configure($node, kmip_port => $without_tls->port);
    is_held_up($slot, 'silence in the handshake', unavailable => qr/within 300 ms/, @impatient);

    $fake->reply_with($kmip_replies, stay_open => 1);
    configure($node, kmip_port => $fake->port);
    backlog_is_read($slot, 'the slot resumes');
};

done_testing();
