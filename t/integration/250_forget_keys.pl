# With each real service, a store that shrinks keeps its keys, and a key that is withdrawn locks its
# database as soon as the server forgets it.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/../lib";

use Background qw(wait_until);
use Certificates qw(make_certificates);
use Files qw(write_file);
use KeyServices qw(provider_from_page configure write_backlog backlog_is_read messages_of);
use Kmip;
use Nodes qw(new_node new_standby);
use Test::More;
use Vault;

my $folder = make_certificates();
my ($vault, $kmip) = (Vault->new($folder), Kmip->new($folder));
my $node = new_node('tenants', preload => ['tdeoutput'], conf => 'tde_heap.standby_timeout = 0');
my $cipher = qq{/usr/bin/openssl enc -aes-256-cbc -pbkdf2 -iter 1 -pass "file:$folder/\$TDE_HEAP_KEY_NAME.kms"};
my $SIZE = "SELECT pg_relation_size('tde_heap.key_store') / 8192";

sub allow_from { my ($version) = @_; return $vault->call(POST => 'transit/keys/leaving/config', { min_decryption_version => $version }) }

# How each takes the key "leaving" away, and gives it back if it can.
my %ways = (
    vault => [
        sub { $vault->call(DELETE => 'postgres/data/leaving') },
        sub { $vault->call(POST => 'postgres/undelete/leaving', { versions => [1] }) }
    ],
    transit => [ sub { $vault->call(POST => 'transit/keys/leaving/rotate', {}); allow_from(2) }, sub { allow_from(1) } ],
    command => [ sub { rename "$folder/leaving.kms", "$folder/away" }, sub { rename "$folder/away", "$folder/leaving.kms" } ],
    kmip => [ sub { $kmip->withdraw(leaving => 'deactivated'); $kmip->try_destroying('leaving') } ]);

provider_from_page($node, $_, $folder, $vault) for qw(transit vault);
provider_from_page($node, 'kmip', $folder, $kmip);

# The padding gives the records their greatest length.
configure($node, wrap_command => "$cipher; head -c 1472 /dev/zero", unwrap_command => "head -c 64 | $cipher -d");
for my $name (qw(leaving staying)) {
    write_file("$folder/$name.kms", $name);
    $vault->call(POST => "transit/keys/$name", {});
}
my $standby = new_standby('standby', $node);

sub new_tenant {
    my ($provider, $name) = @_;
    my $database = "${provider}_$name";

    $node->safe_psql('postgres', "CREATE DATABASE $database");
    $node->safe_psql($database, <<"SQL");
SET client_min_messages = warning;
CREATE EXTENSION tde_heap CASCADE;
SET tde_heap.key_provider = $provider;
@{[ $provider eq 'transit' ? "SET tde_heap.vault_mount = transit; SET tde_heap.vault_token_file = '$folder/transit.token';" : '' ]}
SELECT tde_heap.set_principal_key('$name');
SQL
    return $database;
}

# Keys that are rolled back leave room, into which the new key of "t" must move.
sub grow_and_shrink_store {
    my ($database) = @_;
    my $filler = $node->background_psql($database);

    $filler->query_safe(<<"SQL");
BEGIN;
DO \$\$ BEGIN WHILE ($SIZE) < 16 LOOP EXECUTE format('CREATE TABLE %I () USING tde_heap', gen_random_uuid()); END LOOP; END \$\$;
SQL
    $node->safe_psql($database, 'VACUUM FULL t');
    cmp_ok($node->safe_psql($database, $SIZE), '>=', 16, 'control: the store has grown');
    $filler->query_safe('ROLLBACK');
    $filler->quit;
    return wait_until($node, $database, "SELECT ($SIZE) < 4");
}

sub reads { my ($server, $database) = @_; return ($server->psql($database, 'SELECT length(v) FROM t'))[1] eq '8000' }
sub forget { my ($server, $database) = @_; return $server->safe_psql($database, 'SELECT tde_heap.forget_keys()') }

for my $provider (sort keys %ways) {
    subtest $provider => sub {
        my ($withdraw, $give_back) = @{ $ways{$provider} };
        my ($leaving, $staying) = map { new_tenant($provider, $_) } qw(leaving staying);
        write_backlog($node, $staying, 'tde_heap');
        my $slot = write_backlog($node, $leaving, 'tde_heap');
        grow_and_shrink_store($leaving);
        $node->wait_for_catchup($standby);
        ok(reads($standby, $leaving), 'a standby reads the shrunken store');

        $withdraw->();
        ok(reads($node, $leaving), 'control: a new session has the key from the server');
        forget($node, $staying);
        ok(reads($node, $leaving), 'even if another database forgets its own');
        forget($node, $leaving);
        ok(!reads($node, $leaving), 'but not once this one has');
        ok(!($slot->try_lines)[0], 'nor has a slot');
        like(messages_of($node, 'CREATE TABLE u () USING tde_heap', $leaving), qr/could not make a key/, 'nor a new table');
        ok(reads($node, $staying), 'the other database reads');
        ok(reads($standby, $leaving), 'and so does a standby');
        forget($standby, $leaving);
        ok(!reads($standby, $leaving), 'until it forgets too');
        return if !$give_back;
        $give_back->();
        ok(reads($_, $leaving), 'the key opens the database again on ' . $_->name) for $node, $standby;
        backlog_is_read($slot, 'and for the slot');
    };
}

done_testing();
