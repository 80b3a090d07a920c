# Decoding takes no lock that stock would not, so no writer that waits for a consumer can block it.
use strict;
use warnings;

use Background qw(start_query wait_until);
use Formats qw(format_node create_database);
use Receiver qw(inserted_ids);
use Slot;
use Test::More;
use Walsender;

my $node = format_node('primary', 'tde_heap', conf => <<'CONF');
synchronous_commit = local
synchronous_standby_names = '*'
CONF
$node->safe_psql('postgres', 'CREATE ROLE consumer LOGIN REPLICATION; CREATE ROLE decryptors ROLE consumer; '
      . 'CREATE ROLE admin SUPERUSER; CREATE ROLE heir SUPERUSER');

# The statements hold their locks until the consumer has confirmed their commit.
sub commits_synchronously {
    my ($name, $slot, $sql, $expected) = @_;
    my $database = $slot->database;
    my $writer = start_query($node, $database, "SET synchronous_commit = on; SET client_min_messages = error; $sql;");

    wait_until($node, 'postgres', "SELECT count(*) = 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'");
    my $receiver = Receiver->start($slot, $database, settings => { lock_timeout => '20s' });
    my $messages = $receiver->receive_backlog;
    $receiver->confirm($receiver->end);
    is_deeply([ inserted_ids(@{$messages}) ], $expected, "$name: the rows are sent");
    is($writer->query_safe("SELECT 'returned'") =~ s/.*\n//sr, 'returned', "$name: and the commit returns");
    $writer->quit;
    $receiver->finish;
    return;
}

create_database($node, 'db', 'heap');
my $slot = Slot->create($node, 'db', 'pgoutput');
commits_synchronously('a migration in one transaction', $slot, <<'SQL', [1]);
SET ROLE admin;
BEGIN;
CREATE EXTENSION tde_heap CASCADE;
SELECT tde_heap.set_principal_key('main');
CREATE TABLE t (id int PRIMARY KEY) USING tde_heap;
INSERT INTO t VALUES (1);
COMMIT
SQL

for my $command ((map { "VACUUM FULL $_" } qw(tde_heap.key_store pg_proc)), 'REINDEX TABLE pg_proc') {
    $node->safe_psql('db', 'DELETE FROM t; INSERT INTO t VALUES (2)');
    commits_synchronously($command, $slot, $command, [2]);
}
$node->safe_psql('db', 'INSERT INTO t VALUES (3)');
commits_synchronously('REASSIGN OWNED', $slot, 'REASSIGN OWNED BY admin TO heir', [3]);

my %no_wait = (settings => { lock_timeout => '20s' });
create_database($node, 'prepared', 'heap');
$slot = Slot->create($node, 'prepared', 'pgoutput', two_phase => 1);
$node->safe_psql('prepared', <<'SQL');
BEGIN;
CREATE EXTENSION tde_heap CASCADE;
SELECT tde_heap.set_principal_key('main');
CREATE TABLE t (id int PRIMARY KEY) USING tde_heap;
INSERT INTO t VALUES (4);
PREPARE TRANSACTION 'migration';
SQL
like("@{ $slot->lines(proto_version => 3, two_phase => 'on', %no_wait) }", qr/INSERT public\.t N\('4'\) PREPARE/,
    'a prepared migration is sent before it commits');
$node->safe_psql('prepared', "COMMIT PREPARED 'migration'");

# The catalogs whose lock keeps a walsender that has logged in from sending a first row.
sub blocking_catalogs {
    my ($server, $database) = @_;
    my $name = Slot->create($server, $database, 'pgoutput')->name;

    $server->safe_psql($database, 'INSERT INTO t VALUES (5)');
    my $end = $server->lsn('flush');
    my $catalogs = $server->safe_psql($database,
        "SELECT relname FROM pg_class WHERE relnamespace = 'pg_catalog'::regnamespace AND relkind = 'r'");
    my $locker = $server->background_psql($database);
    my %blocking;

    local $ENV{PGUSER} = 'consumer';
    for my $catalog (split /\n/, $catalogs) {
        my $walsender = Walsender->new($server, $database);
        $walsender->select_row("SET lock_timeout = '1ms'");
        $locker->query_safe("BEGIN; LOCK $catalog");
        my $error = $walsender->stream_to($end, $name, 'pub');
        $locker->query_safe('ROLLBACK');
        $blocking{$catalog} = 1 if $error =~ /lock timeout/;
        BAIL_OUT("with $catalog locked: $error") if $error ne '' && !$blocking{$catalog};
    }
    $locker->quit;
    return \%blocking;
}

my $stock = format_node('stock', 'heap');
create_database($stock, 'db', 'heap');
$stock->safe_psql('db', 'CREATE ROLE consumer LOGIN REPLICATION; CREATE TABLE t (id int PRIMARY KEY)');
$node->safe_psql('db', "ALTER ROLE consumer SET tdeoutput.decrypt_role = 'decryptors'");
my $theirs = blocking_catalogs($stock, 'db');
ok($theirs->{pg_class}, 'control: stock waits for pg_class');
is(join(' ', grep { !$theirs->{$_} } sort keys %{ blocking_catalogs($node, 'db') }),
    'pg_proc', "we wait for no other catalog but the handler's, whose holder never waits for us");

# Stock waits for this one too, but has sent what went before.
$node->safe_psql('db', <<'SQL');
CREATE TABLE root (id int) PARTITION BY LIST (id);
CREATE TABLE leaf PARTITION OF root DEFAULT USING heap;
CREATE TABLE small (id int) USING heap;
ALTER PUBLICATION pub SET (publish_via_partition_root);
SQL
$slot = Slot->create($node, 'db', 'pgoutput');
$node->safe_psql('db', join '', (map { "INSERT INTO small VALUES ($_);" } 1 .. 3), 'INSERT INTO root VALUES (4)');
my $locker = $node->background_psql('db');
$locker->query_safe('BEGIN; LOCK pg_inherits');
my $receiver = Receiver->start($slot, 'db');
my $commits = 0;
is_deeply([ inserted_ids(@{ $receiver->receive_until(sub { $_[0]{kind} eq 'C' && ++$commits == 3 }) }) ],
    [ 1 .. 3 ], 'a batch is sent while a later transaction waits for a lock');
$locker->quit;
is_deeply([ inserted_ids(@{ $receiver->receive_backlog }) ], [4], 'and the stream goes on');
$receiver->finish;

done_testing();
