# What a DBA can see of the library: its version, and its waits for a key provider.
use strict;
use warnings;

use Background qw(start_query wait_until);
use Fcntl qw(LOCK_EX);
use Files qw(write_file private_folder);
use IO::File;
use IO::Socket::INET;
use Keyrings qw(own_keyring keyring_setting);
use Nodes qw(major_version);
use TdeHeap qw(encrypted_node fails_like);
use Test::More;

my $silent = IO::Socket::INET->new(LocalAddr => '127.0.0.1', Listen => 1) or BAIL_OUT("cannot listen: $!");
my $token = private_folder() . '/token';
write_file($token, 'token');
my $node = encrypted_node('primary', conf => keyring_setting('primary') . <<"CONF");

tde_heap.vault_url = 'http://127.0.0.1:@{[ $silent->sockport ]}'
tde_heap.vault_token_file = '$token'
tdeoutput.key_service_timeout = 1h
CONF

my $extension = $node->safe_psql('db', "SELECT extversion FROM pg_extension WHERE extname = 'tdeoutput'");
like($node->safe_psql('postgres', 'SHOW tdeoutput.version'), qr/^\Q$extension\E\.\d+$/, 'the library tells its version');
fails_like($node, 'db', "SET tdeoutput.version = '2'", qr/55P02/);

my $lock = IO::File->new(own_keyring('primary') . '.lock', '>>') or BAIL_OUT("cannot open the lock: $!");
flock $lock, LOCK_EX or BAIL_OUT("cannot lock the keyring: $!");

for my $provider (qw(vault file)) {
    my $session = start_query($node, 'db', <<"SQL");
SET tde_heap.key_provider = $provider;
DO \$\$ BEGIN PERFORM tde_heap.create_principal_key('new'); EXCEPTION WHEN query_canceled THEN END \$\$;
SQL
    my $event = major_version($node) >= 17 ? 'TdeKeyProvider' : 'Extension';
    my $waiting = "FROM pg_stat_activity WHERE backend_type = 'client backend' AND wait_event = '$event'";
    wait_until($node, 'db', "SELECT count(pg_cancel_backend(pid)) = 1 $waiting");
    is($session->query_safe("SELECT count(*) $waiting"), 0, "the wait for provider $provider shows, and ends");
    $session->quit;
}

done_testing();
