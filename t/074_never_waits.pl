# Decoding takes no lock that stock would not, so no writer that waits for a consumer can block it.
use strict;
use warnings;

use Background qw(start_query wait_until);
use Formats qw(format_node create_database);
use Receiver qw(inserted_ids);
use Slot;
use Test::More;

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

$node->safe_psql('db', 'INSERT INTO t VALUES (2)');
commits_synchronously('VACUUM FULL', $slot, 'VACUUM FULL tde_heap.key_store', [2]);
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

# The consumer has logged in by then, which is all that stock needs these catalogs for.
$node->safe_psql('db', "ALTER ROLE consumer SET tdeoutput.decrypt_role = 'decryptors'");
for my $catalog (qw(pg_depend pg_extension pg_authid pg_auth_members)) {
    $slot = Slot->create($node, 'db', 'pgoutput');
    my $receiver = do { local $ENV{PGUSER} = 'consumer'; Receiver->start($slot, 'db') };
    my $writer = $node->background_psql('db');

    $receiver->receive_backlog;
    $writer->query_safe("TRUNCATE t; BEGIN; INSERT INTO t VALUES (5)");
    my $locker = $node->background_psql('db');
    $locker->query_safe("BEGIN; LOCK $catalog");
    $writer->query_safe('COMMIT');
    my $messages = $receiver->receive_until(sub { $_[0]{kind} eq 'I' });
    is_deeply([ inserted_ids(@{$messages}) ], [5], "a row is sent while $catalog is locked");
    $_->quit for $locker, $writer;
    $receiver->finish;
}

done_testing();
