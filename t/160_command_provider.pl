# The provider "command": its contract, and commands that break it.
use strict;
use warnings;

use Background qw(start_query wait_until);
use Files qw(private_folder write_file files_containing table_file);
use KeyServices qw(configure write_backlog backlog_is_read is_held_up messages_of set_key destroy_key
  finding);
use Nodes qw(new_node);
use PostgreSQL::Test::Utils;
use Test::More;

my $folder = private_folder();
my $node = new_node('commands', preload => ['tdeoutput']);
my $cipher = "/usr/bin/openssl enc -aes-256-cbc -pbkdf2 -iter 1 -pass file:$folder/kms";
my %good = (
    wrap_command => "tee $folder/plain | $cipher | tee $folder/wrapped",
    unwrap_command => qq{printf '%s\\n' "\$TDE_HEAP_KEY_NAME" >>$folder/calls; $cipher -d});

sub sql { my ($sql) = @_; return $node->safe_psql('postgres', $sql) }
sub calls { return slurp_file("$folder/calls") }
sub use_commands { my (%commands) = @_; return configure($node, %good, %commands) }

sub restart_with {
    my (%commands) = @_;

    use_commands(%commands);
    $node->stop;
    write_file("$folder/calls", '');
    return $node->start;
}

write_file("$folder/kms", "the service's own key");
configure($node, key_provider => 'command');
sql('CREATE EXTENSION tde_heap CASCADE');
like(set_key($node, 'main'), qr/unwrap_command is not set/, 'both commands are needed');
use_commands();
is(set_key($node, 'main') . calls(), "main\n", 'a key is set, with one proof');
my $slot = write_backlog($node, 'postgres', 'tde_heap');

subtest 'what is stored' => sub {
    sql('CHECKPOINT');
    my @files = (table_file($node, 'postgres', 'tde_heap.key_store'), glob $node->data_dir . '/pg_wal/0*');
    is(files_containing(slurp_file("$folder/wrapped"), @files), 2, 'the store and WAL have the wrapped key');
    is(files_containing(slurp_file("$folder/plain"), @files, $node->logfile), 0, 'and not the key');
};

subtest 'a name stays text' => sub {
    my $name = qq{\$(touch $folder/ran) `touch $folder/ran`; '"%p \xc3\xa9};
    write_file("$folder/calls", '');
    is(set_key($node, $name) . calls(), "$name\n", 'the command gets it unchanged');
    ok(!-e "$folder/ran", 'and no shell has read it');
    like(destroy_key($node, 'main'), qr/WARNING: .*unused, but not destroyed/, 'we destroy nothing');
    set_key($node, 'main');
    like(destroy_key($node, 'main'), qr/needs it/, 'and tell what is in use');
};

subtest 'no key is set without a round trip' => sub {
    for my $case (
        [ wrap_command => 'echo no such key >&2; exit 3', qr/status 3\. It said: "no such key"/ ],
        [ wrap_command => 'echo denied >&2 | cat', qr/wrote nothing\. It said: "denied"/ ],
        [ wrap_command => "$folder/absent", qr/status 127.*not found/ ],
        [ wrap_command => 'kill -KILL ${$}', qr/ended by signal 9/ ],
        [ wrap_command => 'yes', qr/more than 1536 bytes/ ],
        [ wrap_command => 'yes noise | head -c 300000 >&2; echo verdict >&2; false', qr/noise verdict"/ ],
        (map { [ wrap_command => $_, qr/without encrypting/ ] } 'cat', 'base64', 'od -An -v -tx1'),
        [ unwrap_command => "$cipher -d; echo", qr/wrote 33 bytes/ ],
        [ unwrap_command => 'head -c 32 /dev/zero', qr/another key than was wrapped/ ])
    {
        my ($setting, $command, $error) = @{$case};
        use_commands($setting => $command);
        like(set_key($node, 'next'), $error, "$setting: " . $command =~ s/\Q$cipher\E/cipher/r);
    }
    is(sql('SELECT DISTINCT principal_key FROM tde_heap.keys'), 'main', 'the old key stays');
};

subtest 'the longest wrapped key, under the longest name' => sub {
    my %padded = (
        wrap_command => "head -c 1472 /dev/zero; $cipher",
        unwrap_command => "tail -c 64 | $cipher -d");
    use_commands(%padded);
    is(set_key($node, 'x' x 255), '', 'is set');
    restart_with(%padded);
    sql('VACUUM FULL t');
    backlog_is_read($slot, 'and read');
    is(sql('SELECT length(v) FROM t'), 8000, 'also for a new file');
    use_commands();
    is(set_key($node, 'main'), '', 'and left again');
};

subtest 'one call for each database and start' => sub {
    $node->safe_psql('postgres', 'CREATE DATABASE other');
    $node->safe_psql('other', <<'SQL');
CREATE EXTENSION tde_heap CASCADE;
SELECT tde_heap.set_principal_key('main');
CREATE TABLE t USING tde_heap AS SELECT 'other' AS v;
SQL
    restart_with(unwrap_command => "until [ -e $folder/go ]; do sleep 0.02; done; $good{unwrap_command}");
    my @sessions = map { start_query($node, 'postgres', 'SELECT count(v) FROM t;') } 1 .. 5;
    wait_until($node, 'postgres',
        "SELECT count(*) = 5 FROM pg_stat_activity WHERE query LIKE 'SELECT count(v)%' AND wait_event_type = 'Extension'");
    write_file("$folder/go", '');
    like($_->query_safe('SELECT 1'), qr/\A1\s+1\z/, 'a session that waited reads') for @sessions;
    $_->quit for @sessions;
    backlog_is_read($slot, 'a slot reads');
    is($node->safe_psql('other', 'TABLE t'), 'other', 'as does a database with the same name');
    is(calls(), "main\nmain\n", 'after two calls');
};

subtest 'a command that fails or hangs' => sub {
    restart_with(unwrap_command => 'echo key is disabled >&2; false');
    is_held_up($slot, 'a failure skips no row', unavailable => qr/It said: "key is disabled"/);
    like(finding($node), qr/key_unavailable.*key is disabled/, 'and check() shows it');
    use_commands(unwrap_command => 'head -c 32 /dev/zero');
    is_held_up($slot, 'nor does a wrong key', wrong => qr/another key/);

    # The child of the shell holds a lock for as long as it lives.
    use_commands(unwrap_command => "echo connecting >&2; flock $folder/alive sleep 600; true");
    my $is_alive = sub { system('flock', @_, "$folder/alive", 'true') != 0 };
    like(
        messages_of($node, "SET tdeoutput.key_service_timeout = '1s'; TABLE t"),
        qr/did not answer within 1000 ms\. It said: "connecting"/, 'the time limit ends it');
    ok(!$is_alive->('--wait=60'), 'with its children');

    my $session = start_query($node, 'postgres', <<'SQL');
SET tdeoutput.key_service_timeout = '1d';
DO $$ BEGIN PERFORM v FROM t; EXCEPTION WHEN query_canceled THEN END $$;
SQL
    sql('SELECT pg_sleep(0.02)') until $is_alive->('--nonblock');
    sql("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE query LIKE 'DO%'");
    is($session->query_safe('SELECT 1'), 1, 'so does a cancellation');
    $session->quit;
    ok(!$is_alive->('--wait=60'), 'with its children');

    use_commands(unwrap_command => "(sleep 3 &); $cipher -d");
    backlog_is_read($slot, 'the slot resumes, with a command that leaves an agent behind');
};

done_testing();
