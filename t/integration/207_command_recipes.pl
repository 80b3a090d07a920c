# The recipes for the provider "command", against SoftHSM and against moto's AWS KMS.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/../lib";

use Daemon;
use Files qw(private_folder write_file);
use KeyServices qw(providers_page provider_from_page write_backlog backlog_is_read is_held_up set_key
  serves_replicas);
use Nodes qw(new_node);
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;

my $programs = $ENV{AWS_PROGRAMS} or BAIL_OUT('run this through make test-integration');
my $home = private_folder();
my $port = PostgreSQL::Test::Cluster::get_free_port();

# The AWS client must find no real account, and no address but moto's.
delete @ENV{ grep { /^(?:AWS|BOTO|MOTO)_/ } keys %ENV };
my %environment = (
    AWS_ACCESS_KEY_ID => 'testing',
    AWS_SECRET_ACCESS_KEY => 'testing',
    AWS_DEFAULT_REGION => 'us-east-1',
    AWS_ENDPOINT_URL => "http://127.0.0.1:$port",
    AWS_EC2_METADATA_DISABLED => 'true',
    AWS_CONFIG_FILE => '/dev/null',
    AWS_SHARED_CREDENTIALS_FILE => '/dev/null',
    PYTHONPATH => $programs,
    PATH => "$programs/bin:$ENV{PATH}",
    SOFTHSM2_CONF => "$home/softhsm2.conf");
local @ENV{ keys %environment } = values %environment;

write_file("$home/softhsm2.conf", 'directories.tokendir = ' . private_folder() . "\n");
my $moto = Daemon->start($port, sub { exec qw(moto_server --host 127.0.0.1 --port), $port });

sub slot_with_recipe {
    my ($name, $heading) = @_;
    my $folder = private_folder();
    my $node = new_node($name, preload => ['tdeoutput'], conf => "tdeoutput.key_service_timeout = '2min'");
    my $page = provider_from_page($node, 'command', $folder);

    write_file("$folder/pin", "12345678\n");
    write_file("$folder/kms", $page->block('bash', $heading));
    chmod oct 700, "$folder/kms";
    $page->shell($node, $heading);
    providers_page()->sql($node, 'postgres', 'Setting the key');
    my $slot = write_backlog($node, 'postgres', 'tde_heap');
    serves_replicas($node, 'clinic');
    return ($slot, $folder);
}

subtest 'PKCS#11' => sub {
    my ($slot, $folder) = slot_with_recipe('hsm', 'PKCS#11');

    like(set_key($slot->node, 'clinci'), qr/Secret key not found/, 'a mistyped name takes no other key');
    write_file("$folder/pin", '00000000');
    $slot->node->restart;
    is_held_up($slot, 'a wrong PIN', unavailable => qr/CKR_PIN_INCORRECT/);
    write_file("$folder/pin", '12345678');
    backlog_is_read($slot, 'the slot resumes');
    $slot->node->stop;
};

subtest 'AWS KMS' => sub {
    my ($slot) = slot_with_recipe('aws', 'AWS KMS');

    like(set_key($slot->node, 'clinci'), qr/NotFoundException/, 'a mistyped name is refused');
    backlog_is_read($slot, 'a slot from before the rotation reads');
};

done_testing();
