# The setting skips only what is lost for good. An operator's call skips anything, within its bounds.
use strict;
use warnings;

use Files qw(table_file write_file);
use Keys qw(is_erased);
use PostgreSQL::Test::Utils;
use Slot;
use TdeHeap qw(encrypted_node keyring_path fails_like);
use Test::More;
use Undecodable qw(follow_hints);

my $node = encrypted_node('publisher');
my $keyring = keyring_path($node);
my %SKIP = (settings => { 'tdeoutput.on_undecodable' => 'skip' });

sub sql { my ($sql) = @_; return $node->safe_psql('db', $sql) }

sub rows {
    my ($lines) = @_;
    return join ' ', map { /^INSERT public[.](\w+) N\('(\d+)'/ ? "$1:$2" : () } @{ $lines // [] };
}

sub stopped_at {
    my ($slot, %options) = @_;
    my (undef, $stderr) = $slot->try_lines(%options);
    return ($stderr =~ /ERROR:  \w+: could not decode a row of table "public[.](\w+)"/)[0] // 'nothing';
}

# The pages that decoding the slot reads, of catalogs and of the key store.
sub pages_read {
    my ($slot) = @_;
    my $plan = sql('SET client_min_messages = error; EXPLAIN (ANALYZE, BUFFERS) ' . $slot->query);
    return ($plan =~ /shared hit=(\d+)/)[0];
}

sql(<<'SQL');
CREATE TABLE one (id int);
CREATE TABLE parted (id int) PARTITION BY LIST (id);
CREATE TABLE two PARTITION OF parted DEFAULT;
CREATE TABLE plain (id int) USING heap;
CREATE ROLE consumer LOGIN REPLICATION;
SQL

subtest 'an outage' => sub {
    my ($slot, $bystander) = map { Slot->create($node, 'db', $_) } qw(pgoutput tdeoutput);
    my $intact = slurp_file($keyring);

    sql('INSERT INTO one VALUES (1); INSERT INTO plain VALUES (1); INSERT INTO two VALUES (1)');
    my %outages = (
        absent => sub { unlink $keyring },
        empty => sub { write_file($keyring, '') },
        unreadable => sub { chmod 0, $keyring },
        damaged => sub { write_file($keyring, "nonsense\n") },
        "another server's" => sub { write_file($keyring, '0' x 64 . " main\n") });
    for my $outage (sort keys %outages) {
        $outages{$outage}->();
        is(stopped_at($slot, %SKIP), 'one', "the setting drops no row while the keyring is $outage");
        unlink $keyring;
        write_file($keyring, $intact);
    }
    is(rows($slot->lines), 'one:1 plain:1 two:1', 'and all arrive afterwards');

    unlink $keyring;
    sql("SELECT tdeoutput.skip_undecodable('db_pgoutput', 'one')");
    is(stopped_at($slot), 'two', 'a call covers its table');
    is(stopped_at($bystander), 'one', 'and its slot');
    sql("SELECT tdeoutput.skip_undecodable('db_pgoutput', 'parted')");
    $node->restart;
    my ($lines, $stderr) = $slot->try_lines;
    is(rows($lines), 'plain:1', 'calls add up, cover partitions, and outlast a restart');
    is(scalar(() = $stderr =~ /WARNING:  58030: skipped a row/g), 2, 'each dropped row is logged');
    is(sql("SELECT skipped_rows FROM tdeoutput.stats WHERE slot_name = 'db_pgoutput'"), 2, 'and counted');

    write_file($keyring, $intact);
    is(rows($slot->lines), 'one:1 plain:1 two:1', 'a row that can be decoded is never dropped');
    sql('INSERT INTO one VALUES (2); INSERT INTO one VALUES (3); DROP TABLE one; INSERT INTO plain VALUES (2)');
    unlink $keyring;
    is(stopped_at($slot), 'one', 'a later row stops the slot again');
    is(rows((follow_hints($slot))[0]), 'plain:1 plain:2', "the errors' calls get past a table that is gone");

    is(sql("SELECT tdeoutput.cancel_skip('db_pgoutput')"), 't', 'calls can be taken back');
    is(stopped_at($slot), 'one', 'which stops the slot again');
    sql("SELECT tdeoutput.skip_undecodable('db_pgoutput')");
    is(stopped_at($slot), 'nothing', 'without a table, a call covers all');
    write_file($keyring, $intact);

    $slot = Slot->create($node, 'db', 'pgoutput');
    is(sql("SELECT tdeoutput.cancel_skip('db_pgoutput')"), 'f', 'a new slot inherits no call');
    sql('INSERT INTO two SELECT generate_series(1, 3000)');
    sql("SELECT tdeoutput.skip_undecodable('db_pgoutput')");
    unlink $keyring;
    cmp_ok(pages_read($slot), '<', 3000, 'dropped rows do not each read the key store');
    write_file($keyring, $intact);

    sql("ALTER ROLE consumer SET tdeoutput.decrypt_role = 'nobody has this'");
    local $ENV{PGUSER} = 'consumer';
    like(($slot->try_lines)[1], qr/WARNING:  42501: skipped .* may not decrypt/, 'a call covers a denial');
};

subtest "the error's call" => sub {
    my $slot = Slot->create($node, 'db', 'pgoutput');
    my $intact = slurp_file($keyring);
    my %streaming = (proto_version => 2, streaming => 'on', settings => { logical_decoding_work_mem => '64kB' });
    my $neighbour = $node->background_psql('db');

    $neighbour->query_safe('BEGIN; INSERT INTO two VALUES (1)');
    sql('BEGIN; SAVEPOINT a; INSERT INTO two SELECT generate_series(1, 3000); COMMIT');
    unlink $keyring;
    my (undef, $stderr) = $slot->try_lines(%streaming);
    sql(($stderr =~ /(SELECT tdeoutput[.]skip_undecodable.*)/)[0]);
    is(stopped_at($slot, %streaming), 'nothing', 'gets past all of a streamed transaction');
    $neighbour->query_safe('COMMIT');
    $neighbour->quit;
    is(stopped_at($slot), 'two', 'and past no other, though its row is older');
    write_file($keyring, $intact);
};

subtest 'a key store that has lost its file' => sub {
    my $slot = Slot->create($node, 'db', 'pgoutput');
    my $file = table_file($node, 'db', 'tde_heap.key_store');

    sql('INSERT INTO two VALUES (5)');
    $node->stop;
    my $intact = slurp_file($file);
    write_file($file, '');
    $node->start;
    is(stopped_at($slot, %SKIP), 'two', 'is no proof that a row is lost');
    $node->stop;
    write_file($file, $intact);
    $node->start;
    is(rows($slot->lines), 'two:5', 'and can be restored');
};

subtest 'calls that are refused' => sub {
    my $skip = 'SELECT tdeoutput.skip_undecodable';

    sql("SELECT pg_create_physical_replication_slot('physical')");
    fails_like($node, 'db', "$skip('db_pgoutput', up_to => 'FFFF/0')", qr/22023: .* not been written/);
    fails_like($node, 'db', "$skip('db_pgoutput', '0')", qr/42P01/);
    fails_like($node, 'db', "$skip('db_pgoutput', xid => '0')", qr/22023/);
    fails_like($node, 'db', "$skip('../absent')", qr/42704/);
    fails_like($node, 'db', "$skip(NULL)", qr/22004/);
    fails_like($node, 'db', "$skip('physical')", qr/55000: .* not a logical slot of this database/);
    fails_like($node, 'db', "SET ROLE consumer; $skip('db_pgoutput')", qr/42501/);
    fails_like($node, 'db', "SET ROLE consumer; SELECT tdeoutput.cancel_skip('db_pgoutput')", qr/42501/);
    sql('SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots');
};

# A DELETE copies the chunks of an old value to WAL as they are.
subtest 'a damaged value' => sub {
    sql("CREATE TABLE damaged (id int, v text); ALTER TABLE damaged REPLICA IDENTITY FULL; "
          . "INSERT INTO damaged VALUES (1, noise('v', 300))");
    my $file = table_file($node, 'db', sql("SELECT reltoastrelid::regclass FROM pg_class WHERE relname = 'damaged'"));

    $node->stop;
    my $bytes = slurp_file($file);
    vec($bytes, 8000, 8) ^= 1;
    write_file($file, $bytes);
    $node->start;
    my $slot = Slot->create($node, 'db', 'pgoutput');
    sql("SET ignore_checksum_failure = on; SET client_min_messages = error; DELETE FROM damaged; INSERT INTO two VALUES (6)");
    is(stopped_at($slot), 'damaged', 'stops the slot');
    is(rows(($slot->try_lines(%SKIP))[0]), 'two:6', 'and the setting drops its row');
};

# As a standby's slot may, this one outlives its key: it is away while the key is erased.
subtest 'an erased key' => sub {
    my $slots = $node->data_dir . '/pg_replslot/db_pgoutput';
    my $away = $node->basedir . '/slot';

    $node->append_conf('postgresql.conf', 'wal_keep_size = 200MB');
    sql('CREATE TABLE gone (id int)');
    my $slot = Slot->create($node, 'db', 'pgoutput');
    sql('INSERT INTO gone SELECT generate_series(1, 3000); INSERT INTO two VALUES (7)');
    sql('TRUNCATE gone; INSERT INTO gone VALUES (0)');
    $node->stop;
    rename $slots, $away or BAIL_OUT("could not move the slot: $!");
    my $before = time;
    $node->start;
    ok(is_erased($node, 'db'), 'the key is erased');
    $node->stop;
    rename $away, $slots or BAIL_OUT("could not move the slot: $!");
    $node->start;

    my (undef, $stderr) = $slot->try_lines;
    like($stderr, qr/ERROR:  42704: could not decode .*: its key was erased$/m, 'and reported as such');
    my ($when) = $stderr =~ /erased at (.*? UTC)/;
    is(sql("SELECT '$when' BETWEEN to_timestamp($before) AND now()"), 't', 'with the time');
    is(rows(($slot->try_lines(%SKIP))[0]), 'two:7 gone:0', 'the setting drops just its rows');
    local $ENV{PGOPTIONS} = '-c tdeoutput.on_undecodable=skip';
    cmp_ok(pages_read($slot), '<', 3000, 'and does not read the key store for each');
};

done_testing();
