# Replication, DDL, conversions and the whole life of keys, under faults. docs/faults.md has the variables.
use strict;
use warnings;

use Faults qw(plan_faults fault_kinds inflict);
use List::Util qw(first);
use PostgreSQL::Test::Utils;
use Soak;
use Test::More;

my $seed = $ENV{TDEOUTPUT_SEED} // 1;
my $count = $ENV{TDEOUTPUT_FAULTS} // scalar fault_kinds();

# What faults and concurrent DDL may cause. Damage, a missing key or an internal error is not here.
my %EXPECTED_ERRORS = (
    '01000 WARNING:  the Vault token could not be renewed' => 'Vault away at a start',
    '08006' => 'connection lost, or Vault away',
    '40001' => 'a conversion replaced the row',
    '40P01' => 'deadlock',
    '53100' => 'disk full',
    '55000 ERROR:  cannot destroy principal key' => 'worker ended during a destruction',
    '55006' => 'slot or principal key in use',
    '55P03' => 'a worker would not wait for a lock',
    '57P01' => 'terminated',
    '57P03' => 'starting up',
    '58030' => 'keyring unreadable',
    'F0001' => 'started again while backends of the killed postmaster remained',
    'XX000 ERROR:  checkpoint request failed' => 'the checkpointer logged one of the above',
);

note "seed $seed";
srand $seed;
my @plan = map { { kind => $_, pause => rand 0.5, lets_slot_catch_up => rand() < 0.5 } }
  plan_faults($count);
my $soak = Soak->new($seed);
my ($publisher, $subscriber) = map { $soak->node($_) } qw(publisher subscriber);
my %keys_seen;

sub listed_keys {
    return split /\n/, $soak->await('publisher', 'SELECT key_id FROM tde_heap.keys');
}

sub await_writes {
    my (@sides) = @_;
    my $now = $soak->await('publisher', 'SELECT txid_current()');
    my $query = "SELECT count(*) > 2 FROM journal WHERE action = 'write' AND id > $now";

    $soak->await($_, $query) for @sides;
    return;
}

sub run_faults {
    my %struck;

    await_writes(qw(publisher subscriber));
    for my $fault (@plan) {
        # Large transactions are streamed at first, and then spilled.
        $soak->await('subscriber', 'ALTER SUBSCRIPTION soak SET (streaming = off); SELECT true')
          if $fault == $plan[ @plan / 2 ];
        $soak->work_for($fault->{pause});
        $keys_seen{$_} = 1 for listed_keys();
        print "# fault: $fault->{kind}, at ${\ scalar gmtime}\n";
        inflict($soak, $fault->{kind});
        $struck{ $fault->{kind} }++;
        await_writes('publisher', $fault->{lets_slot_catch_up} ? 'subscriber' : ());
    }
    note "$struck{$_} x $_" for sort keys %struck;
    return;
}

sub check_work_was_done {
    my $query = 'SELECT action, count(*) FROM journal GROUP BY 1 ORDER BY 1';

    $soak->await('publisher', 'SELECT count(DISTINCT action) = 6 FROM journal');
    $soak->await('publisher', "SELECT count(*) > 2 FROM journal WHERE action = 'conversion'");
    $soak->stop_clients;
    note s/(.*)\|(.*)/$2 x $1/r for split /\n/, $publisher->safe_psql('db', $query);
    return;
}

sub check_keys {
    $publisher->safe_psql('db', "SELECT tde_heap.encrypt('converted')");
    $soak->await('publisher', 'SELECT count(*) = 0 FROM tde_heap.conversion_progress');
    # A cancelled re-keying may have left it with several keys.
    $publisher->safe_psql('db', "SELECT tde_heap.rekey('accounts')");
    $soak->await('publisher', 'SELECT count(*) = 0 FROM tde_heap.rekey_progress');
    my $wait = "SELECT tde_heap.wait_for_erasure('$PostgreSQL::Test::Utils::timeout_default s')";
    is($publisher->safe_psql('db', $wait), 't', 'every conversion, re-keying and erasure finishes');
    is( $publisher->safe_psql('db', 'SELECT relation::text, state FROM tde_heap.keys ORDER BY 1'),
        join("\n", map { "$_|active" } qw(accounts archive converted journal recent scratch_1 scratch_2)),
        'each table has one key, and no other key is left');

    delete @keys_seen{ listed_keys() };
    cmp_ok(scalar keys %keys_seen, '>', 0, 'keys were erased');
    note scalar(keys %keys_seen) . ' x key seen before a fault, and erased since';
    return;
}

sub check_rows {
    my $last = $publisher->safe_psql('db',
        "INSERT INTO journal VALUES ('end', txid_current()) RETURNING id");
    $soak->await('subscriber', "SELECT true FROM journal WHERE id = $last");

    # No process then remembers a key that the store has lost.
    $soak->postmaster('publisher')->stop('KILL');
    $soak->await('publisher', 'SELECT true');
    for my $rows ('(SELECT id, balance, note FROM accounts)',
        qw(archive converted journal recent scratch_1 scratch_2))
    {
        my $query = "SELECT count(*), md5(string_agg(t::text, ',' ORDER BY t::text)) FROM $rows t";
        is( $subscriber->safe_psql('db', $query),
            $publisher->safe_psql('db', $query),
            "the subscriber equals the publisher: $rows");
    }
    is($publisher->safe_psql('db', <<'SQL'), '500|0|2000|t', 'rows and sealed indexes are sound');
SELECT count(*), sum(balance), (SELECT count(*) FROM archive),
       (SELECT count(bt_index_check(indexrelid, true)::text) >= 7 AND bool_and(tdeoutput.index_is_sealed(indexrelid))
        FROM pg_index JOIN tde_heap.keys ON relation = indrelid)
    FROM accounts
SQL
    return;
}

sub check_log {
    my $log = slurp_file($publisher->logfile);
    my (%errors, @unexpected);

    for my $error ($log =~ / (\w{5} (?:WARNING|ERROR|FATAL|PANIC): .*)/g) {
        my $start = first { index($error, $_) == 0 } keys %EXPECTED_ERRORS;
        if (defined $start) { $errors{ $EXPECTED_ERRORS{$start} }++ }
        else { push @unexpected, $error }
    }
    note "$errors{$_} x error: $_" for sort keys %errors;
    note scalar(() = $log =~ /automatic recovery in progress/g) . ' x crash recovery';
    is(join("\n", @unexpected), '', 'the publisher logged no error that the faults do not explain');

    my $panics = () = $log =~ /PANIC: .*No space left on device/g;
    my @signals = grep { $_ != 9 } $log =~ /was terminated by signal (\d+)/g;
    ok(@signals <= $panics && !grep({ $_ != 6 } @signals), 'and no process crashed by itself')
      or diag "signals: @signals";
    return;
}

run_faults();
check_work_was_done();
check_keys();
check_rows();
check_log();

undef $soak;
done_testing();
