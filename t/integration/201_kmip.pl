# tde_heap with its principal key in a real KMIP server.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/../lib";

use Certificates qw(make_certificates);
use Files qw(write_file);
use KeyServices qw(providers_page configure write_backlog backlog_is_read is_held_up
  oddly_named_copy);
use Kmip;
use Nodes qw(new_node);
use PostgreSQL::Test::Utils;
use Test::More;

my $folder = make_certificates();
my $kmip = Kmip->new($folder);
my $node = new_node('publisher', preload => ['tdeoutput']);
my $page = providers_page($folder, kmip => $kmip);
my @names = ('a b', 'a/../b', 'a"\\b%', 'x' x 255);

sub set_key { return ($node->psql('postgres', "SELECT tde_heap.set_principal_key('$_[0]')"))[2] }

$page->sql($node, 'postgres', $_) for 'KMIP', 'Setting the key';
my $slot = write_backlog($node, 'postgres', 'tde_heap');
like(set_key($_), qr/made principal key/, "a key may be named $_") for @names;
is(set_key('clinic'), '', 'an existing key is set again');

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
    my @states = ([], ['active'], ['deactivated'], ['compromised']);
    my $now = $kmip->register(map { [ many => 'ef' x 32, @{ $states[ $_ % 4 ] } ] } 1 .. 17);
    is(@{ $now->{many} }, 17, 'more namesakes than one answer lists, in every state');

    is($destroy->($_), '', "$_ is destroyed") for 'many', 'clinic';
    like($destroy->('many'), qr/has no principal key/, 'once');
    like($destroy->('theirs'), qr/needs it/, 'the key in use is not');
    delete $stored->{clinic};
    is_deeply($kmip->register, $stored, 'and all others stay');
};

$kmip->stop;
backlog_is_read($slot, 'a new connection needs no server');
$node->restart;
is_held_up($slot, 'after a restart, a slot waits', unavailable => qr/127\.0\.0\.1.*connect/);
$kmip->start;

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
    [ { kmip_cert_file => '' }, misconfigured => qr/kmip_cert_file is not set/ ])
{
    my ($settings, @error) = @{$case};
    configure($node, %good, %{$settings});
    is_held_up($slot, join(' ', %{$settings}), @error);
}

write_file("$folder/both.pem", join '', map { slurp_file("$folder/client.$_") } qw(pem key));
configure($node, %good, kmip_cert_file => oddly_named_copy("$folder/both.pem"), kmip_key_file => '');
backlog_is_read($slot, 'the slot resumes, with the certificate and its key in one oddly named file');

done_testing();
