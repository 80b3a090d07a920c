# A key that is withdrawn in a real Vault locks its database as soon as the server forgets it.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/../lib";

use Certificates qw(make_certificates);
use KeyServices qw(providers_page vault_from_page);
use Nodes qw(new_node);
use Test::More;
use Vault;

my $folder = make_certificates();
my $vault = Vault->new($folder);
my $node = new_node('tenants', preload => ['tdeoutput']);

sub reads { my ($database) = @_; return ($node->psql($database, 'TABLE t'))[1] eq '1' }

vault_from_page(providers_page($folder, vault => $vault), $node, $vault);
for my $tenant (qw(leaving staying)) {
    $node->safe_psql('postgres', "CREATE DATABASE $tenant");
    $node->safe_psql($tenant, <<"SQL");
SET client_min_messages = warning;
CREATE EXTENSION tde_heap CASCADE;
SELECT tde_heap.set_principal_key('$tenant');
CREATE TABLE t USING tde_heap AS SELECT 1;
SQL
    $vault->call(DELETE => "postgres/data/$tenant");
}

ok(reads('leaving'), 'control: a new session has the key from the server');
$node->safe_psql('leaving', 'SELECT tde_heap.forget_keys()');
ok(!reads('leaving'), 'until that forgets it');
ok(reads('staying'), "it keeps another database's");
$vault->call(POST => 'postgres/undelete/leaving', { versions => [1] });
ok(reads('leaving'), 'the key opens the database again');

done_testing();
