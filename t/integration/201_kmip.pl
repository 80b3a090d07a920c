# tde_heap with its principal key in a real KMIP server.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/../lib";

use Certificates qw(make_certificates);
use Files qw(write_file);
use IO::Socket::INET;
use KeyServices qw(providers_page provider_from_page configure write_backlog backlog_is_read is_held_up
  oddly_named_copy messages_of finding serves_replicas);
use Kmip;
use Nodes qw(new_node);
use PostgreSQL::Test::Utils;
use Test::More;

my $folder = make_certificates();
my $kmip = Kmip->new($folder);
my $node = new_node('publisher', preload => ['tdeoutput']);
my @names = ('a b', 'a/../b', 'a"\\b%', 'x' x 255);

sub set_key { return ($node->psql('postgres', "SELECT tde_heap.set_principal_key('$_[0]')"))[2] }

provider_from_page($node, 'kmip', $folder, $kmip);
providers_page()->sql($node, 'postgres', 'Setting the key');
my $slot = write_backlog($node, 'postgres', 'tde_heap');
like(set_key($_), qr/made principal key/, "a key may be named $_") for @names;
is(set_key('clinic'), '', 'an existing key is set again');
subtest 'replicas' => sub { serves_replicas($node, 'clinic') };

my $stored = $kmip->register([ theirs => '00' x 8 . 'ab' x 24 ], [ short => 'ab' x 16 ]);
is_deeply([ map { length } @{ $stored->{$_} } ], [64], "the server has one key named $_")
  for 'clinic', @names;
like(set_key('short'), qr/does not have 32 bytes/, "another client's short key is refused");
is(set_key('theirs'), '', 'and its full key, with zero bytes, is taken');

$stored->{theirs} = [ sort @{ $stored->{theirs} }, 'cd' x 32 ];
is_deeply($kmip->register([ theirs => 'cd' x 32 ]), $stored, 'no key has changed');
$node->restart;
backlog_is_read($slot, 'of two keys with one name, the one that fits is used');
like(set_key('theirs'), qr/several keys named "theirs"/, 'but that name cannot be set');

subtest 'destroying keys' => sub {
    my $destroy =
      sub { ($node->psql('postgres', "SELECT tde_heap.destroy_principal_key('$_[0]')"))[2] };
    my $theirs = $kmip->register([ clinic => 'ef' x 32 ]);

    is($destroy->('clinic'), '', 'our key is destroyed');
    like($destroy->($_), qr/no cluster's mark/, "another client's $_ is not") for qw(clinic short);
    is($destroy->('a b'), '', 'another of ours');
    like($destroy->('a b'), qr/has no principal key/, 'once');
    like($destroy->('theirs'), qr/needs it/, 'the key in use is not');
    delete $theirs->{'a b'};
    is_deeply($kmip->register, { %{$theirs}, clinic => [ 'ef' x 32 ] }, 'and all others stay');
};

subtest 'states' => sub {
    my $create = 'CREATE TABLE u (id int) USING tde_heap; DROP TABLE u';

    $kmip->register(map { [ $_ => 'ab' x 32, $_ ] } qw(deactivated compromised));
    like(set_key($_), qr/is withdrawn.*is $_/s, "a $_ key cannot be set") for qw(deactivated compromised);
    $kmip->register([ adopted => 'ab' x 32 ]);
    for my $name (qw(adopted made)) {
        set_key($name);
        like($kmip->try_destroying($name), qr/is active/, "the server protects a key that we $name");
    }
    is($kmip->try_destroying('short'), '', 'control: it destroys one that is not active');

    is(messages_of($node, $create) . finding($node), '', 'an active key wraps');
    $kmip->withdraw(made => 'compromised');
    like(finding($node), qr/^key_at_risk: .*is compromised/, 'check() finds a compromised one');
    $node->safe_psql('postgres', 'SELECT pg_sleep(1)');
    like(messages_of($node, $create), qr/is withdrawn/, 'which wraps no more, though it is cached');
    $node->restart;
    like(messages_of($node, 'TRUNCATE t'), qr/is withdrawn/, 'nor after a restart');
    backlog_is_read($slot, 'but rows are read');
    set_key('mended');
    is(messages_of($node, $create), '', 'and a rotation mends it');
};

subtest 'namesakes' => sub {
    $kmip->register([ mended => 'ab' x 32, 'unreadable' ], ([ mended => 'cd' x 32 ]) x 17,
        [ hidden => 'ab' x 32, 'unreadable' ]);
    $node->restart;
    backlog_is_read($slot, 'an unreadable one, and many newer ones, lock nobody out');
    is(set_key('mended'), '', 'and the name still means our own');
    like(set_key('hidden'), qr/denied access.*"Could not locate object/s, "the server's words show");
};

subtest 'a certificate with another subject' => sub {
    set_key('owned');
    configure($node, kmip_cert_file => "$folder/renewed.pem", kmip_key_file => "$folder/renewed.key");
    $node->restart;
    is_held_up($slot, 'is no missing key', refused => qr{"/CN=client".*"/CN=renewed"});
    $node->safe_psql('postgres', 'CREATE DATABASE other');
    $node->safe_psql('other', 'CREATE EXTENSION tde_heap CASCADE');
    like(KeyServices::set_key($node, 'owned', 'other'), qr/a second principal key/, 'and makes no second');
    configure($node, kmip_cert_file => "$folder/client.pem", kmip_key_file => "$folder/client.key");
    backlog_is_read($slot, 'the old subject reads');
};

$kmip->stop;
backlog_is_read($slot, 'a new connection needs no server');
is(messages_of($node, 'SELECT pg_sleep(1); CREATE TABLE u () USING tde_heap'), '', 'nor a new table');
$node->restart;
is_held_up($slot, 'after a restart, a slot waits', unavailable => qr/127\.0\.0\.1.*connect/);
$kmip->start;

# These take the port on two more addresses and do not listen, as hosts that are down.
my @down = map { IO::Socket::INET->new(LocalAddr => $_, LocalPort => $kmip->port, Proto => 'tcp') or die $@ }
  qw(127.0.0.2 127.0.0.3);
my %good = (
    kmip_host => '127.0.0.1',
    kmip_ca_file => "$folder/ca.pem",
    kmip_cert_file => "$folder/client.pem",
    kmip_key_file => "$folder/client.key");
for my $case (
    [ { kmip_ca_file => "$folder/stranger.pem" }, untrusted => qr/certificate/ ],
    [ { kmip_ca_file => '' }, untrusted => qr/certificate/ ],
    [ { kmip_host => 'localhost' }, untrusted => qr/host name/ ],
    [ { kmip_cert_file => "$folder/absent.pem" }, untrusted => qr/client certificate/ ],
    [ { kmip_key_file => "$folder/stranger.key" }, untrusted => qr/private key/ ],
    [
        { kmip_cert_file => "$folder/stranger.pem", kmip_key_file => "$folder/stranger.key" },
        untrusted => qr/unknown ca/
    ],
    [ { kmip_host => '127.0.0.1/path' }, misconfigured => qr/host name and a port/ ],
    [ { kmip_host => '127.0.0.1:' . $kmip->port }, misconfigured => qr/its own setting/ ],
    [ { kmip_host => '127.0.0.2,' }, misconfigured => qr/host name and a port/ ],
    [ { kmip_host => '127.0.0.2, 127.0.0.3' }, unavailable => qr/127\.0\.0\.2.*127\.0\.0\.3/ ],
    [ { kmip_cert_file => '' }, misconfigured => qr/kmip_cert_file is not set/ ])
{
    my ($settings, @error) = @{$case};
    configure($node, %good, %{$settings});
    is_held_up($slot, join(' ', %{$settings}), @error);
}

write_file("$folder/both.pem", join '', map { slurp_file("$folder/client.$_") } qw(pem key));
configure($node, %good, kmip_cert_file => oddly_named_copy("$folder/both.pem"), kmip_key_file => '');
backlog_is_read($slot, 'the slot resumes, with the certificate and its key in one oddly named file');

configure($node, kmip_host => '127.0.0.2, 127.0.0.1');
is(finding($node), '', 'a host that is down is passed over');

done_testing();
