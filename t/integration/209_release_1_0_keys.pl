# Keys as release 1.0 left them in Vault and KMIP: without a mark, and with records that note no place.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/../lib";

use Certificates qw(make_certificates);
use Files qw(table_file write_file);
use KeyServices qw(provider_from_page configure write_backlog backlog_is_read is_held_up messages_of
  set_key destroy_key finding);
use Kmip;
use Nodes qw(new_node);
use PostgreSQL::Test::Utils;
use Test::More;
use Vault;

my $folder = make_certificates();
my ($vault, $kmip) = (Vault->new($folder), Kmip->new($folder));
my $node = new_node('publisher', preload => ['tdeoutput']);
my $key = 'k' x 32;
my %numbers = (vault => 2, kmip => 3);

provider_from_page($node, 'vault', $folder, $vault);
provider_from_page($node, 'kmip', $folder, $kmip);
provider_from_page($node, 'file', $folder);
configure($node, key_provider => 'file');
write_file("$folder/keyring", unpack('H*', $key) . " old\n");
chmod oct 600, "$folder/keyring";
$vault->put_key('postgres/data/old', $key);
$kmip->register([ old => unpack 'H*', $key ]);

# The keyring's records are still of version 1, and differ from those of 1.0 only in the provider's number.
my (%slots, %stores);
for my $provider (keys %numbers) {
    $node->safe_psql('postgres', "CREATE DATABASE $provider");
    $node->safe_psql($provider, "CREATE EXTENSION tde_heap CASCADE; SELECT tde_heap.set_principal_key('old')");
    $slots{$provider} = write_backlog($node, $provider, 'tde_heap');
    $stores{$provider} = table_file($node, $provider, 'tde_heap.key_store');
}
my $has_checksums = $node->safe_psql('postgres', 'SHOW data_checksums') eq 'on';
$node->stop;
system_or_bail(qw(pg_checksums --disable), $node->data_dir) if $has_checksums;
for my $provider (keys %numbers) {
    my $number = chr $numbers{$provider};
    write_file($stores{$provider}, slurp_file($stores{$provider}) =~ s/\x01\x01(?=\x03.{106}old)/\x01$number/gsr);
}
unlink "$folder/keyring";
$node->start;

subtest 'KMIP with a certificate of another subject' => sub {
    configure($node, kmip_cert_file => "$folder/renewed.pem", kmip_key_file => "$folder/renewed.key");
    is_held_up($slots{kmip}, 'is no missing key', refused => qr/another subject may own it/);
    configure($node, kmip_cert_file => "$folder/client.pem", kmip_key_file => "$folder/client.key");
};
like(finding($node, 'kmip'), qr/^key_at_risk: .*not active/, 'check() finds that KMIP does not protect the key');

for my $provider (sort keys %numbers) {
    subtest $provider => sub {
        configure($node, key_provider => $provider);
        is($node->safe_psql($provider, 'SELECT DISTINCT key_provider FROM tde_heap.keys'), $provider, 'has the key');
        backlog_is_read($slots{$provider}, 'a slot reads');
        is(messages_of($node, 'VACUUM FULL t', $provider), '', 'a new table key is wrapped');
        is(set_key($node, 'old', $provider) . finding($node, $provider), '', 'the name is set again');
        like(set_key($node, 'new', $provider), qr/made principal key/, 'and rotated');
        like(destroy_key($node, 'old', $provider), qr/no cluster's mark/, 'we do not destroy it');
        $node->restart;
        backlog_is_read($slots{$provider}, 'the slot still reads');
    };
}

done_testing();
