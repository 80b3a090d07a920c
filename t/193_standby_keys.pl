# On a primary, tdeoutput.check() says which of its standbys could not take over.
use strict;
use warnings;

use Background qw(wait_until);
use Docs;
use Files qw(write_file);
use IPC::Run;
use Keyrings qw(own_keyring keyring_setting copy_keyring);
use Nodes qw(new_standby);
use PostgreSQL::Test::Utils;
use Slot;
use TdeHeap qw(encrypted_node);
use Test::More;

my $primary = encrypted_node('primary', conf => keyring_setting('primary'));
$primary->safe_psql('db', 'CREATE TABLE t AS SELECT 1 AS id');
my $slot = Slot->create($primary, 'db', 'test_decoding');
copy_keyring('primary', $_) for qw(near cold);

my $near = new_standby('near', $primary, conf => keyring_setting('near'));
my $uri = sprintf 'postgresql://:%d?host=%s&application_name=cold', $primary->port, $primary->host;
my $cold = new_standby('cold', $primary, conf => keyring_setting('cold') . "primary_conninfo = '$uri'");

sub findings {
    wait_until($primary, 'db', 'SELECT count(*) = 2 FROM pg_stat_replication WHERE replay_lsn IS NOT NULL');
    my $rows = Docs->new('audit')->sql($primary, 'db', 'Before a switchover');
    return join "\n", sort split /\n/, $rows =~ s/ at \S+?\|/|/gr;
}

sub lacking {
    my ($key, @names) = @_;
    return join "\n", map { qq{standby_lacks_key|$_|It cannot fetch principal key "$key": its key is missing.} } @names;
}

is(findings(), '', 'both standbys have the key');
$primary->safe_psql('db', "SELECT tde_heap.set_principal_key('second')");
is(findings(), lacking(second => qw(cold near)), 'neither has a new one');
copy_keyring('primary', 'near');
is(findings(), lacking(second => 'cold'), 'a copy of the keyring counts at once');

$cold->stop;
$cold->append_conf('postgresql.conf', 'hot_standby = off');
$cold->start;
is(findings(), lacking(second => 'cold'), 'one that takes no queries answers too');
copy_keyring('primary', 'cold');
is(findings(), '', 'either way');

is($near->safe_psql('db', 'TABLE t'), 1, 'a standby has the key in memory');
copy_keyring('primary', 'near', 'main');
is(findings(), lacking(second => 'near'), 'which does not count');
copy_keyring('primary', 'near');

$near->safe_psql('db', 'SELECT pg_wal_replay_pause()');
wait_until($near, 'db', "SELECT pg_get_wal_replay_pause_state() = 'paused'");
like(findings(), qr/\Astandby_key_unknown\|near\|[^\n]*\z/, 'silence is not taken for a yes');
$near->safe_psql('db', 'SELECT pg_wal_replay_resume()');

write_file(own_keyring('primary'), '');
like(findings(), qr/\Akey_unavailable\|tde_heap\|[^\n]*"second"[^\n]*\z/, 'this server may be the one that lacks it');
copy_keyring('near', 'primary');

copy_keyring('primary', 'quiet', 'main');
my $quiet = new_standby('quiet', $primary, conf => keyring_setting('quiet') . 'wal_receiver_status_interval = 0');
wait_until($primary, 'db', "SELECT count(*) = 3 FROM pg_stat_replication WHERE state = 'streaming'");
is($primary->safe_psql('db', "SELECT finding FROM tdeoutput.check() WHERE object ~ '^quiet'"),
    'standby_lacks_key', 'a standby that has not reported its position is asked too');
$quiet->stop;

my $copier = IPC::Run::start([ 'pg_receivewal', '--directory', PostgreSQL::Test::Utils::tempdir(), '--dbname', $primary->connstr ]);
wait_until($primary, 'db', "SELECT count(*) = 3 FROM pg_stat_replication WHERE write_lsn IS NOT NULL AND application_name <> 'quiet'");
is(findings(), '', 'a copier of WAL is not');
$copier->kill_kill;

$primary->safe_psql('db', "SELECT pg_logical_emit_message(false, 'control', ''); CHECKPOINT");
is_deeply([ map { /^message.* prefix: (.*?),/ } @{ $slot->lines } ], ['control'], 'no slot gets a question');

done_testing();
