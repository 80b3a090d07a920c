# tde_heap with its principal key wrapped by a real Vault's Transit engine.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/../lib";

use Certificates qw(make_certificates);
use Files qw(write_file);
use KeyServices qw(providers_page provider_from_page configure write_backlog backlog_is_read is_held_up
  messages_of set_key destroy_key finding serves_replicas);
use Nodes qw(new_node);
use Test::More;
use Vault;

my $folder = make_certificates();
my $vault = Vault->new($folder);
my $node = new_node('publisher', preload => ['tdeoutput']);
my $page = provider_from_page($node, 'transit', $folder, $vault);

sub allow_from { my ($version) = @_; return $vault->call(POST => 'transit/keys/clinic/config', { min_decryption_version => $version }) }

providers_page()->sql($node, 'postgres', 'Setting the key');
my $slot = write_backlog($node, 'postgres', 'tde_heap');
is($node->safe_psql('postgres', 'SELECT DISTINCT key_provider FROM tde_heap.keys'), 'transit', 'the page works');
subtest 'replicas' => sub { serves_replicas($node, 'clinic') };

$node->stop;
my $calls = $vault->calls;
$node->start;
backlog_is_read($slot, 'a new connection reads') for 1 .. 3;
is($vault->calls, $calls + 1, 'with one call since the start');

subtest 'rotating in Vault' => sub {
    $vault->run($page, $node, 'Rotating in Vault');
    is(finding($node), '', 'the old version still unwraps');
    allow_from(2);
    $node->restart;
    is_held_up($slot, 'until it is barred', refused => qr/min_decryption_version/);
    allow_from(1);
    is(set_key($node, 'clinic'), '', 'the same name is set again');
    allow_from(2);
    $node->restart;
    backlog_is_read($slot, 'and takes the new version');
};

subtest 'with a token that may do anything' => sub {
    write_file("$folder/transit.token", $vault->root_token);
    like(set_key($node, 'clinci'), qr/has no such Transit key/, 'a mistyped name is refused');
    like(messages_of($node, "SELECT tde_heap.create_principal_key('new')"), qr/no such Transit key/, 'none is made');
    like(set_key($node, '../keys/new'), qr/name is not valid/, 'nor by another path');
    $vault->call(POST => 'transit/keys/derived', { derived => 1 });
    $vault->call(POST => 'transit/keys/signing', { type => 'ed25519' });
    like(set_key($node, $_), qr/derived, or is not for encryption/, "a $_ key is refused") for qw(derived signing);
    like(destroy_key($node, 'derived'), qr/unused, but not destroyed/, 'none is destroyed');
    is_deeply($vault->call(GET => 'transit/keys?list=true')->{data}{keys}, [qw(clinic derived signing)],
        'Vault has only its own');

    $vault->call(PUT => 'sys/mounts/old', { type => 'kv' });
    configure($node, vault_mount => 'old');
    like(set_key($node, 'clinic'), qr/is no Transit engine/, 'a KV engine is not handed the key');
    configure($node, vault_mount => 'transit');
};

subtest 'a key that is deleted' => sub {
    $vault->call(POST => 'transit/keys/clinic/config', { deletion_allowed => 1 });
    $vault->call(DELETE => 'transit/keys/clinic');
    $node->restart;
    is_held_up($slot, 'is missing', missing => qr/no such Transit key/);
    $vault->call(POST => 'transit/keys/clinic', {});
    is_held_up($slot, 'and its namesake is wrong', wrong => qr/did not wrap it/);
};

done_testing();
