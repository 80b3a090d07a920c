# Two clusters follow the same instructions on one key service, and neither loses its key.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/../lib";

use Certificates qw(make_certificates);
use Files qw(write_file);
use KeyServices qw(provider_from_page configure messages_of set_key destroy_key);
use Kmip;
use Nodes qw(new_node new_standby);
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use Vault;

my $folder = make_certificates();
my %services = (vault => Vault->new($folder), kmip => Kmip->new($folder));
my $maker = new_node('maker', preload => ['tdeoutput']);
my $page = provider_from_page($maker, 'vault', $folder, $services{vault});
$services{vault}->run($page, $maker, 'Destroying a key');
provider_from_page($maker, 'kmip', $folder, $services{kmip});

# new_node copies one template, whose system identifier all its clusters share.
my $other = PostgreSQL::Test::Cluster->new('other');
$other->init;
$other->append_conf('postgresql.conf',
    "shared_preload_libraries = tdeoutput\n" . slurp_file($maker->data_dir . '/postgresql.auto.conf'));
$other->start;
$_->safe_psql('postgres', 'CREATE EXTENSION tde_heap CASCADE') for $maker, $other;
my $identifier = $maker->safe_psql('postgres', 'SELECT system_identifier FROM pg_control_system()');

sub use_provider { my ($provider, @nodes) = @_; configure($_, key_provider => $provider) for @nodes; return }

sub is_readable {
    my ($node, $name) = @_;
    $node->restart;
    return is($node->safe_psql('postgres', 'TABLE t'), 'row', $name);
}

for my $provider (qw(vault kmip)) {
    subtest $provider => sub {
        use_provider($provider, $maker, $other);
        set_key($maker, $_) for qw(private spare main);
        like(set_key($other, 'main'), qr/WARNING: .*another cluster's.*$identifier.*marked as shared/s,
            'taking up the same name is noticed');
        $_->safe_psql('postgres', "CREATE TABLE IF NOT EXISTS t USING tde_heap AS SELECT 'row' AS v")
          for $maker, $other;

        set_key($other, 'next');
        like(destroy_key($other, 'main'), qr/not this cluster's alone/, 'the second cannot destroy it');
        like(destroy_key($other, 'private'), qr/made by the cluster .* $identifier/, 'nor any other');
        is_readable($maker, 'and the maker reads');

        set_key($other, 'main');
        set_key($maker, 'own');
        like(destroy_key($other, 'main.tde_heap_shared'), qr/shows that "main" is shared/, 'the sign stays');
        like(destroy_key($maker, 'main'), qr/taken up by another/, 'nor can the maker');
        is_readable($other, 'and the second reads');
        is(destroy_key($maker, 'private'), '', 'control: a key of its own is destroyed');
    };
}

subtest 'a restored dump, with a token that may only read' => sub {
    $services{vault}->call(PUT => 'sys/policy/reader', { policy => 'path "postgres/data/*" { capabilities = ["read"] }' });
    write_file("$folder/reader", $services{vault}->new_token(policies => ['reader']));
    $other->safe_psql('postgres', 'CREATE DATABASE restored');
    like(messages_of($other, <<"SQL", 'restored'), qr/WARNING: .*can still destroy it/s, 'is told of the risk');
CREATE EXTENSION tde_heap CASCADE;
SET tde_heap.key_provider = vault;
SET tde_heap.vault_token_file = '$folder/reader';
SET tde_heap.initial_principal_key = own;
CREATE TABLE t USING tde_heap AS SELECT 'row' AS v;
SQL
    is($other->safe_psql('restored', 'TABLE t'), 'row', 'and works');
};

subtest 'a key in use, under another name' => sub {
    my $vault = $services{vault};
    $maker->safe_psql('postgres', 'CREATE DATABASE tenant');
    $maker->safe_psql('tenant', 'CREATE EXTENSION tde_heap CASCADE');

    use_provider(kmip => $maker);
    set_key($maker, 'current', 'tenant');
    $services{kmip}->change_name(qw(current archived));
    like(destroy_key($maker, 'archived', $_), qr/"tenant" needs it/, "stays when renamed in KMIP, asked in $_")
      for qw(postgres tenant);
    set_key($maker, 'later', 'tenant');
    is(destroy_key($maker, 'archived'), '', 'control: until it is no longer in use');

    use_provider(vault => $maker);
    $maker->safe_psql('tenant', "SET tde_heap.vault_mount = 'postgres/data'; SELECT tde_heap.set_principal_key('deep')");
    ok($vault->call(GET => 'postgres/data/data/deep'), 'a mount can be a path within a Vault engine');
    like(destroy_key($maker, 'data/deep'), qr/"tenant" needs it/, 'and its key stays, by the name that Vault lists');
    set_key($maker, 'later', 'tenant');
    is(destroy_key($maker, 'data/deep'), '', 'control: until it is no longer in use');
};

subtest 'a promoted standby is the same cluster' => sub {
    my $standby = new_standby('standby', $maker);
    $maker->stop;
    $standby->promote;
    for my $provider (qw(vault kmip)) {
        use_provider($provider, $standby);
        is(set_key($standby, 'own') . destroy_key($standby, 'spare'), '', "it sets and destroys keys in $provider");
    }
    is_readable($standby, 'and reads');
};

done_testing();
