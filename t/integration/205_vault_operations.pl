# Vault as people operate it: mounts that lose keys, edits, tokens, agents, limits and moves.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/../lib";

use Background qw(wait_until);
use Certificates qw(make_certificates);
use Files qw(write_file);
use KeyServices qw(provider_from_page configure write_backlog backlog_is_read is_held_up messages_of
  set_key finding);
use Nodes qw(new_node);
use PostgreSQL::Test::Utils;
use Test::More;
use Time::HiRes qw(sleep time);
use Vault;

my $folder = make_certificates();
my $vault = Vault->new($folder);
my $node = new_node('publisher', preload => ['tdeoutput']);
my $page = provider_from_page($node, 'vault', $folder, $vault);
my $token = slurp_file("$folder/vault.token");

sub use_token { my ($new) = @_; return write_file("$folder/vault.token", $new) }
sub stored { my ($path) = @_; return eval { $vault->call(GET => "$path?list=true")->{data}{keys} } // [] }
sub set_in { my ($mount, $name) = @_; return messages_of($node, "SET tde_heap.vault_mount = '$mount'; SELECT tde_heap.set_principal_key('$name')") }

sub both_read {
    my ($name) = @_;
    return is(join(' ', map { $node->safe_psql($_, 'SELECT length(v) FROM t') } qw(postgres e)), '8000 8000', $name);
}

sub mount {
    my ($path, $type) = @_;
    $vault->call(PUT => "sys/mounts/$path", { type => $type });
    sleep 0.05 until $type ne 'kv-v2' || eval { $vault->call(GET => "$path/config") };
    return;
}

sub token_for {
    my ($policy, %options) = @_;
    $vault->call(PUT => 'sys/policy/case', { policy => $policy });
    return $vault->new_token(policies => ['case'], %options);
}

$node->safe_psql('postgres', 'CREATE DATABASE e');
$node->safe_psql($_, "CREATE EXTENSION tde_heap CASCADE; SELECT tde_heap.set_principal_key('clinic')")
  for qw(postgres e);
my ($slot) = map { write_backlog($node, $_, 'tde_heap') } qw(postgres e);

subtest 'mounts that would lose a key' => sub {
    mount(old => 'kv');
    mount(brief => 'kv-v2');
    $vault->call(POST => 'brief/config', { delete_version_after => '1h' });
    use_token(token_for('path "+/data/*" { capabilities = ["create", "read", "update"] }'));
    like(set_in(old => 'new'), qr/is no KV version 2 engine/, 'version 1 is refused');
    is_deeply(stored('old'), [], 'with nothing stored');
    $vault->put_key('old/data/theirs', 'k' x 32);
    like(set_in(old => 'theirs'), qr/is no KV version 2 engine/, 'also for a key that is there');
    like(set_in(brief => 'late'), qr/delete_version_after/, 'an expiring key is not used') for 1, 2;
    use_token($vault->root_token);
    like(set_in(brief => 'new'), qr/delete_version_after/, 'nor made, if the token may ask');
    is_deeply(stored('brief/metadata'), ['late'], 'with nothing stored');
    use_token($token);
};

subtest 'edits of the secret' => sub {
    $vault->put_key('postgres/data/clinic', 'n' x 32);
    $vault->call(POST => 'postgres/data/clinic', { data => { password => 'x' } });
    $vault->call(DELETE => 'postgres/data/clinic');
    $node->restart;
    both_read('new versions, of any kind, lock nobody out');
    like(finding($node), qr/^key_at_risk: .*written over/, 'and check() finds them');

    $vault->call(POST => 'postgres/delete/clinic', { versions => [1] });
    $node->restart;
    is_held_up($slot, 'a deleted key', missing => qr/vault kv undelete -versions=1/);
    $vault->call(POST => 'postgres/undelete/clinic', { versions => [1] });
    backlog_is_read($slot, 'comes back so');
};

subtest 'a lost key that is still cached' => sub {
    $vault->call(DELETE => 'postgres/metadata/clinic');
    like(set_key($node, 'clinic', 'e'), qr/cannot make a second/, 'gets no successor from us');
    $vault->put_key('postgres/data/clinic', 'n' x 32);
    is(set_key($node, 'clinic', 'e'), '', "another database takes up someone's namesake");
    both_read('which does not push it out');
    like(set_key($node, 'rescued'), qr/made principal key/, 'so a rotation rescues it');
    $node->restart;
    both_read('for good');
    set_key($node, 'clinic');
};

subtest 'renewal' => sub {
    my $brief = $vault->new_token(policies => ['postgres'], period => '6s');
    my $renewed = sub { $vault->call(POST => 'auth/token/lookup', { token => $brief })->{data}{last_renewal_time} };
    my ($unused, $start) = ($vault->new_token(policies => ['postgres'], period => '6s'), time);
    use_token($brief);
    sleep 0.2 while eval { $vault->call(POST => 'auth/token/lookup', { token => $unused }) };
    cmp_ok($renewed->(), '>', $start, 'an idle server renews its token');
    $node->restart;
    both_read('which outlives one that is not renewed');

    my $offset = -s $node->logfile;
    use_token($unused);
    ok($node->wait_for_log(qr/could not be renewed.*\n.*refused the token/, $offset), 'a failure is logged');

    $offset = -s $node->logfile;
    use_token($vault->new_token(policies => ['postgres'], ttl => '9s', renewable => \0));
    ok($node->wait_for_log(qr/could not be renewed.*\n.*lifetime in \d+ seconds/, $offset),
        'and so is a token that cannot be renewed, before it expires');

    my $lookups = $vault->calls(qr/lookup-self/);
    use_token($vault->root_token);
    $offset = -s $node->logfile;
    $node->restart;
    sleep 0.1 while $vault->calls(qr/lookup-self/) == $lookups && slurp_file($node->logfile, $offset) !~ /renewed/;
    unlike(slurp_file($node->logfile, $offset), qr/renewed/, 'but not one that never expires');
    use_token($token);
};

subtest 'ways to connect' => sub {
    configure($node, vault_token_file => '');
    like(finding($node), qr/refused the token.*vault_token_file is not set/, 'Vault wants a token');
    configure($node, vault_url => $vault->start_agent('postgres'));
    wait_until($node, 'postgres', "SELECT count(*) = 0 FROM tdeoutput.check() WHERE finding = 'key_unavailable'");
    like(set_key($node, 'by agent'), qr/made principal key/, 'an agent adds its own, and wants its header');
    configure($node, vault_url => 'unix://' . $vault->agent_socket);
    like(set_key($node, 'by socket'), qr/made principal key/, 'also on a Unix socket');
    configure($node, vault_url => "unix://$folder/absent.sock");
    like(finding($node), qr/^key_unavailable: .*absent\.sock/, 'which an error names');
    configure($node, vault_url => 'unix://agent.sock');
    like(finding($node), qr/must be absolute/, 'and whose path is absolute');

    configure($node, vault_token_file => "$folder/vault.token", vault_url => $vault->url_for_certificates);
    like(finding($node), qr/^key_unavailable/, 'a listener that wants a client certificate');
    configure($node, vault_cert_file => "$folder/client.pem", vault_key_file => "$folder/client.key");
    is(finding($node), '', 'gets it');
    configure($node, vault_url => $vault->url);
    set_key($node, 'clinic');
};

subtest 'a rate limit' => sub {
    $vault->call(POST => 'sys/quotas/rate-limit/slow', { path => 'postgres/', rate => 1, interval => '1s' });
    my $is_served = sub { eval { $vault->call(GET => 'postgres/data/clinic') } };
    1 while $is_served->();
    like($@, qr/429/, 'turns another client away');
    is(finding($node) . finding($node), '', 'and only delays us');
    $vault->call(DELETE => 'sys/quotas/rate-limit/slow');
};

subtest 'moving to another mount, one database at a time' => sub {
    mount('postgres-new' => 'kv-v2');
    use_token($vault->root_token);
    $page->sql($node, 'postgres', 'Moving to another mount or server');
    is_deeply(stored('postgres-new/metadata'), ['clinic'], 'the name gets a key there');
    for my $mount (qw(postgres postgres-new)) {
        configure($node, vault_mount => $mount);
        $node->restart;
        both_read("both are read with the server set to $mount");
    }
    is(set_key($node, 'clinic', 'e'), '', 'the second follows');
    $vault->call(DELETE => 'sys/mounts/postgres');
    $vault->call(POST => 'sys/remount', { from => 'postgres-new', to => 'renamed' });
    sleep 0.05 until eval { $vault->call(GET => 'renamed/data/clinic') };
    configure($node, vault_mount => 'renamed');
    $node->restart;
    both_read('and needs neither the old mount nor the name of the new');
    like(finding($node), qr/^key_at_risk: .*another mount/, 'check() finds that the records are behind');
    is(set_key($node, 'clinic', $_) . finding($node, $_), '', 'until the name is set again') for qw(postgres e);
};

subtest 'moving to another server' => sub {
    my $other = Vault->new($folder);
    my %there = (vault_url => $other->url, vault_mount => 'secret', vault_token_file => "$folder/other.token");
    write_file("$folder/other.token", $other->root_token);
    configure($node, %there);
    $node->restart;
    like(set_key($node, 'clinic'), qr/made principal key/, 'one database moves');
    $node->restart;
    both_read('and both are read');
    like(finding($node, 'e'), qr/^key_at_risk: .*not at tde_heap.vault_url/, 'check() finds the other');

    my $calls = $vault->calls;
    use_token($other->root_token);
    configure($node, vault_token_file => "$folder/vault.token");
    like(finding($node, 'e'), qr/^key_unavailable/, "with the new server's token in the old file");
    is($vault->calls, $calls, 'the old server is not called');
    use_token($vault->root_token);
    configure($node, %there);

    is(set_key($node, 'clinic', 'e'), '', 'the second follows');
    $vault->stop;
    $node->restart;
    both_read('and the old server can go');
    backlog_is_read($slot, 'also for a slot from before all that');
};

done_testing();
