# After tde_heap.forget_keys(), no process of the database has a key, or uses one without the provider.
use strict;
use warnings;

use Background qw(wait_until);
use Docs;
use Files qw(write_file);
use Formats qw(create_database pg_tde_is_real);
use IPC::Run;
use Keys qw(active_key wrappings_of set_rate finish_rekeying);
use Nodes qw(new_standby);
use PostgreSQL::Test::Utils;
use Receiver qw(inserted_ids);
use Slot;
use TdeHeap qw(encrypted_node keyring_path fails_like);
use Test::More;

plan skip_all => 'searching a process for keys needs the stand-in for pg_tde' if pg_tde_is_real();

my $node = encrypted_node('forgetting', preload => ['pg_tde']);
my $keyring = keyring_path($node);
my $MISSING = qr/Principal key "\w+" is not in keyring/;

sub sql { my ($sql) = @_; return $node->safe_psql('db', $sql) }
sub forget { my ($server) = @_; return Docs->new('erasure')->sql($server // $node, 'db', 'Locking a database') }

sub while_revoked {
    my ($name, $code) = @_;
    my $intact = slurp_file($keyring);
    write_file($keyring, $intact =~ s/^\w+ $name\n//mr);
    $code->();
    return write_file($keyring, $intact);
}

sub session {
    my ($server, $database, $sql) = @_;
    my $session = $server->background_psql($database, on_error_stop => 0);
    $session->query_safe($sql);
    return $session;
}

# The query's result, or its error.
sub outcome {
    my ($session, $sql) = @_;
    my ($result) = $session->query($sql);
    my $error = $session->{stderr};
    $session->{stderr} = '';
    return $error || $result;
}

create_database($node, 'neighbour', 'tde_heap');
$node->safe_psql($_, 'CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)') for qw(db neighbour);
sql('CREATE EXTENSION pg_tde; CREATE ROLE tenant; ALTER DATABASE db OWNER TO tenant');
my $standby = new_standby('standby', $node);

fails_like($node, 'db', 'SET ROLE tenant; SELECT tde_heap.forget_keys()', qr/42501/, 'not even the owner may call it');

subtest 'sessions' => sub {
    my $read = 'SELECT sum(id) FROM t';
    my %sessions = (
        'an idle session' => [ $read, $read ],
        'a writer' => [ 'BEGIN; INSERT INTO t VALUES (0)', 'INSERT INTO t VALUES (-1)' ],
        'an index-only scan' =>
          [ 'VACUUM t; SET enable_seqscan = off; BEGIN; DECLARE c CURSOR FOR TABLE t ORDER BY 1; FETCH c', 'FETCH c' ],
        'an open cursor' => [ 'BEGIN; DECLARE c CURSOR FOR TABLE t; FETCH c', 'FETCH c' ]);
    my %open = map { $_ => session($node, 'db', $sessions{$_}[0]) } keys %sessions;
    my $caller = session($node, 'db', "$read; CREATE TEMP TABLE scratch AS SELECT 5");
    my $neighbour = session($node, 'neighbour', $read);
    my $remote = session($standby, 'db', $read);

    # It waits between two rows, where it takes in no invalidation.
    my $running = session($node, 'db', 'SELECT');
    $caller->query_safe('SELECT pg_advisory_lock(1)');
    $running->query_until(qr/started/, "\\echo started\nSELECT pg_advisory_lock_shared(id) FROM t;\n");
    wait_until($node, 'db', 'SELECT count(*) = 1 FROM pg_locks WHERE NOT granted');

    while_revoked('main', sub {
        is(outcome($caller, $read), 3, 'control: revoking alone stops no session');
        $caller->query_safe('BEGIN READ ONLY; SELECT tde_heap.forget_keys(); ROLLBACK; SELECT pg_advisory_unlock(1)');
        like(outcome($open{$_}, $sessions{$_}[1]), $MISSING, "$_ is locked out") for sort keys %open;
        like(outcome($running, 'SELECT'), $MISSING, 'so is a query, at its next row');
        like(outcome($caller, $read), $MISSING, 'and the caller');
        is(outcome($caller, 'TABLE scratch'), 5, 'whose temporary table has no key to ask for');
        is(outcome($neighbour, $read), 3, 'another database keeps its keys');
        is(outcome($remote, $read), 3, 'and so does a standby');
        forget($standby);
        like(outcome($remote, $read), $MISSING, 'until it is called there');
    });
    is(outcome($_, $read), 3, 'with the key back, a session goes on') for $open{'an idle session'}, $remote;
    $_->quit for values %open, $caller, $neighbour, $remote, $running;
};

subtest 'after a rotation' => sub {
    my $session = session($node, 'db', 'TABLE t');
    sql("SELECT tde_heap.set_principal_key('own')");
    while_revoked('own', sub {
        forget();
        like(outcome($session, 'TABLE t'), $MISSING, 'the former principal key is no way in');
    });
    $session->quit;
};

# GCM is CTR from a counter of 2, and a tag.
sub probe_for_key_of_t {
    my ($principal) = slurp_file($keyring) =~ /^(\w+) own$/m;
    sql('SELECT tde_heap.wait_for_erasure()');
    my ($nonce, $wrapped) = unpack 'H24 a32', (wrappings_of($node, 'db', active_key($node, 'db', 't')))[0];
    IPC::Run::run([ qw(openssl enc -d -aes-256-ctr -K), $principal, '-iv', "${nonce}00000002" ], \$wrapped, \my $key)
      or BAIL_OUT('openssl failed');
    return sprintf q{'\x%s'::memory_probe}, unpack 'H*', ~$key;
}

subtest 'memory' => sub {
    my $probe = probe_for_key_of_t();

    # Within a transaction, a query that takes no lock takes in no invalidation either.
    my $session = session($node, 'db', "BEGIN; TABLE t; SELECT $probe");
    cmp_ok(outcome($session, "SELECT $probe"), '>', 0, 'control: the search finds the key');
    forget();
    is(outcome($session, "SELECT $probe"), 0, 'an idle session wipes it');
    $session->quit;

    sql('CREATE TABLE probes (probe memory_probe) USING heap');
    my $receiver = Receiver->start(Slot->create($node, 'db', 'pgoutput'), 'db');
    my $next = sub { inserted_ids(@{ $receiver->receive_until(sub { $_[0]{kind} eq 'C' }) }) };
    sql("BEGIN; INSERT INTO t VALUES (3); INSERT INTO probes VALUES ($probe); COMMIT");
    cmp_ok(($next->())[1], '>', 0, 'control: a walsender has it');
    forget();
    sql("INSERT INTO probes VALUES ($probe)");
    is(($next->())[0], 0, 'and wipes it');
    sql('INSERT INTO t VALUES (4)');
    is(($next->())[0], 4, 'it fetches the key again');

    my $writer = session($node, 'db', 'BEGIN; INSERT INTO t VALUES (5)');
    while_revoked('own', sub {
        forget();
        $writer->query_safe('COMMIT');
        my $error;
        is_deeply([ inserted_ids(@{ $receiver->receive_until(sub { $error = $_[0]{text} }) }) ], [], 'or sends no row');
        like($error, $MISSING, 'and stops');
    });
    $writer->quit;
};

subtest 'a re-keying' => sub {
    sql('CREATE TABLE large AS SELECT generate_series(1, 20000) AS id');
    set_rate($node, 'rekey', '80kB');
    sql("SELECT tde_heap.rekey('large')");
    wait_until($node, 'db', 'SELECT blocks_done > 0 FROM tde_heap.rekey_progress');
    while_revoked('own', sub {
        forget();
        wait_until($node, 'db', "SELECT last_error LIKE '%is not in keyring%' FROM tde_heap.rekey_progress");
    });
    set_rate($node, 'rekey', '0');
    finish_rekeying($node, 'db');
    is(sql('SELECT sum(id) FROM large'), 200_010_000, 'stops, and is finished when the key is back');
};

done_testing();
