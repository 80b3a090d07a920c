# Replay, on a hot standby that compares every page with the primary's, and after crashes.
use strict;
use warnings;

use File::Copy qw(cp);
use Nodes qw(new_standby);
use TdeHeap
  qw(encrypted_node keyring_path fails_like create_samples change_samples contents run_clients);
use Test::More;

my $primary = encrypted_node('primary', conf => <<'CONF');
wal_consistency_checking = all
allow_in_place_tablespaces = on
max_wal_size = 1GB
wal_keep_size = 1GB
CONF
my $keyring = keyring_path($primary);
cp($keyring, "$keyring.standby") or BAIL_OUT("could not copy the keyring: $!");
my $standby =
  new_standby('standby', $primary, conf => "tde_heap.keyring_file = '$keyring.standby'");

sub standby_matches {
    my ($name) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;

    $primary->wait_for_catchup($standby, 'replay', $primary->lsn('flush'));
    return is(contents($standby, 'db'), contents($primary, 'db'), $name);
}

sub crash {
    my ($node) = @_;

    $node->stop('immediate');
    $node->start;
    return;
}

sub is_consistent {
    my ($node, $name) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;

    return is($node->safe_psql('db', <<'SQL'), 't|t|', $name);
SELECT reltoastrelid::regclass AS toast FROM pg_class WHERE relname = 'accounts' \gset
SELECT sum(balance) = 0, count(large) = (SELECT count(DISTINCT chunk_id) FROM :toast),
       bt_index_check('accounts_pkey', true) FROM accounts;
SQL
}

create_samples($primary, 'db');
$primary->safe_psql('db', <<'SQL');
CREATE EXTENSION amcheck;
CREATE TABLE accounts (id int PRIMARY KEY, balance int, large text);
ALTER TABLE accounts REPLICA IDENTITY FULL;
INSERT INTO accounts SELECT g, 0, noise(g::text, 70) FROM generate_series(1, 8) g;
CREATE UNLOGGED TABLE unlogged AS SELECT noise('unlogged', 100) AS large;
SQL
standby_matches('a standby reads tables that are younger than its backup');
my $reader = $standby->background_psql('db');
$reader->query_safe('SELECT count(*) FROM documents');

run_clients(
    $primary, 'db', 'clients that race for rows', ['--transactions=80'],
    transfer => <<'SQL',
\set a random(1, 4)
\set b random(5, 8)
BEGIN;
SELECT FROM accounts WHERE id = :a FOR KEY SHARE;
UPDATE accounts SET balance = balance - 1, large = noise(balance::text, 70) WHERE id = :a;
SAVEPOINT s;
DELETE FROM accounts WHERE id = :b;
ROLLBACK TO s;
UPDATE accounts SET balance = balance + 1 WHERE id = :b;
COMMIT;
SQL
    upsert => <<'SQL',
\set id random(9, 11)
INSERT INTO accounts VALUES (:id, 0, noise('new', 70))
    ON CONFLICT (id) DO UPDATE SET large = reverse(accounts.large);
DELETE FROM accounts WHERE id = 20 - :id;
SQL
    vacuum => 'VACUUM accounts');
is_consistent($primary, 'lose no update and leave no orphan');

change_samples($primary, 'db');
$primary->safe_psql('db', <<'SQL');
CREATE TABLESPACE elsewhere LOCATION '';
ALTER TABLE even SET TABLESPACE elsewhere;
CLUSTER documents USING documents_pkey;
BEGIN;
CREATE TABLE loaded (id int PRIMARY KEY);
COPY loaded FROM PROGRAM 'seq 300' (FREEZE);
COMMIT;
VACUUM FREEZE documents, accounts, tde_heap.key_store;
SQL
standby_matches('it replays races, vacuums, rewrites and moves');
is_consistent($standby, 'with a sound index');
is($reader->query_safe('SELECT count(*) FROM documents, loaded'),
    150 * 300, 'an open session finds new keys');
$reader->quit;
fails_like(
    $standby, 'db',
    "SELECT tde_heap.set_principal_key('other')",
    qr/25006/, 'a standby cannot rotate');

$primary->safe_psql('db', "SELECT tde_heap.set_principal_key('second')");
$primary->wait_for_catchup($standby, 'replay', $primary->lsn('flush'));
fails_like(
    $standby, 'db', 'TABLE documents',
    qr/42704: .*"second" is not in keyring/s,
    'replay needs no key, but reading does');
cp($keyring, "$keyring.standby") or BAIL_OUT("could not copy the keyring: $!");
standby_matches('copying the keyring is enough');

# All of the above is replayed again, since no checkpoint has followed it.
$primary->safe_psql('db', <<'SQL');
BEGIN;
CREATE TABLE prepared AS SELECT noise('prepared', 100) AS large;
PREPARE TRANSACTION 'creation';
SQL
my $unfinished = $primary->background_psql('db');
$unfinished->query_safe(<<'SQL');
BEGIN;
UPDATE accounts SET balance = 1, large = noise('lost', 70);
CREATE TABLE lost AS TABLE documents;
SQL
$primary->safe_psql('db', 'INSERT INTO loaded VALUES (0)');
my $committed = contents($primary, 'db');
crash($primary);
$unfinished->{run}->kill_kill;
is(contents($primary, 'db'), $committed, 'a crash keeps what was committed, and nothing else');
is_consistent($primary, 'with a sound index and TOAST table');
is( $primary->safe_psql('db', <<'SQL'), "3200\nagain", 'prepared and unlogged tables have keys');
COMMIT PREPARED 'creation';
SELECT length(large) FROM prepared;
INSERT INTO unlogged VALUES ('again');
TABLE unlogged;
SQL

standby_matches('the standby follows the crash');
$standby->promote;
change_samples($_, 'db') for $primary, $standby;
is(contents($standby, 'db'), contents($primary, 'db'), 'and can be written once promoted');
$standby->stop;

# New files then bypass WAL, while their keys do not.
$primary->append_conf('postgresql.conf', <<'CONF');
wal_level = minimal
max_wal_senders = 0
wal_skip_threshold = 0
wal_consistency_checking = ''
CONF
$primary->restart;
change_samples($primary, 'db');
$primary->safe_psql('db', <<'SQL');
BEGIN;
CREATE TABLE minimal AS TABLE documents;
ALTER TABLE minimal REPLICA IDENTITY FULL;
UPDATE minimal SET body = reverse(body);
TRUNCATE loaded;
COPY loaded FROM PROGRAM 'seq 400';
ALTER TABLE loaded SET TABLESPACE elsewhere;
COMMIT;
SQL
$committed = contents($primary, 'db');
crash($primary);
is(contents($primary, 'db'), $committed, 'a crash with wal_level = minimal loses nothing');

done_testing();
