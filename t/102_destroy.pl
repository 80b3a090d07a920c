# A principal key is destroyed only when no database of the server needs it.
use strict;
use warnings;

use Background qw(wait_until);
use Docs;
use Files qw(table_file write_file);
use Keys qw(active_key wrappings_of);
use Nodes qw(new_standby);
use PostgreSQL::Test::Utils;
use Slot;
use TdeHeap qw(encrypted_node keyring_path fails_like create_samples contents);
use Test::More;

my $node = encrypted_node('destroying');
my $keyring = keyring_path($node);

sub names { return join ' ', slurp_file($keyring) =~ /^\w{64} (.+)$/gm }
sub destroy { my ($name) = @_; return "SELECT tde_heap.destroy_principal_key('$name')" }
sub rotate { my ($name) = @_; return "SELECT tde_heap.set_principal_key('$name')" }

sub is_needed_by {
    my ($database, $key, $name) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return fails_like($node, 'db', destroy($key), qr/2BP01: .*Database "$database" needs it/s, $name);
}

my $slot = Slot->create($node, 'db', 'pgoutput');
create_samples($node, 'db');
my ($rows, $stream) = (contents($node, 'db'), $slot->lines);
is_needed_by('db', 'main', 'the key in use');

$node->safe_psql('postgres', 'CREATE DATABASE copy TEMPLATE db');
$node->safe_psql('postgres', 'CREATE DATABASE closed TEMPLATE db ALLOW_CONNECTIONS false');
$node->safe_psql($_, rotate('next')) for qw(db copy);
is_needed_by('closed', 'main', 'one that a closed database uses');
$node->safe_psql('postgres', 'DROP DATABASE closed');

$node->safe_psql('copy', 'BEGIN; ' . rotate('main') . "; PREPARE TRANSACTION 'back'");
$node->restart;
fails_like($node, 'db', destroy('main'), qr/55006/, 'one that a prepared rotation takes up');
$node->safe_psql('copy', "COMMIT PREPARED 'back'");

my $session = $node->background_psql('copy');
$session->query_safe('SET client_min_messages = warning; BEGIN; ' . rotate('next'));
is_needed_by('copy', 'main', 'one that an open rotation gives up');
$session->query_safe('COMMIT');
$session->quit;

$session = $node->background_psql('postgres');
$session->query_safe('SET client_min_messages = warning; BEGIN; CREATE EXTENSION tde_heap CASCADE; ' . rotate('main'));
fails_like($node, 'db', destroy('main'), qr/55006/, 'one that an uncommitted extension uses');
$session->query_safe('ROLLBACK');
$session->quit;

fails_like($node, 'db', 'BEGIN; ' . rotate('last') . '; ' . destroy('next'), qr/25001/, "one that the caller's own rotation gives up");
fails_like($node, 'db', destroy('absent'), qr/42704/);
fails_like($node, 'db', destroy(''), qr/22023/);
fails_like($node, 'db', 'CREATE ROLE alice; SET ROLE alice; ' . destroy('main'), qr/42501/);
is(names(), 'main next last', 'every key is still there');

$node->safe_psql('db', destroy($_)) for qw(main last);
is(names(), 'next', 'keys that nothing needs are destroyed');
$node->safe_psql('postgres', 'DROP DATABASE copy');
Docs->new('erasure', "'main'" => "'next'")->sql($node, 'db', 'Destroying a principal key');
is(names(), '2027', 'also by the steps in the manual');

$node->restart;
is(contents($node, 'db'), $rows, 'the tables are whole');
is_deeply($slot->lines, $stream, 'and so is the stream of a slot that is older than all that');

# A worker that is ended between overwriting a key and deleting its row leaves a row that no
# rotation can wrap anew. The prepared rotation then keeps the next worker from finishing.
$node->safe_psql('db', 'CREATE TABLE dropped (id int)');
my $dropped = active_key($node, 'db', 'dropped');
my $store = table_file($node, 'db', 'tde_heap.key_store');
my $wrappings = join '|', map { quotemeta } wrappings_of($node, 'db', $dropped);
$node->append_conf('postgresql.conf', 'max_worker_processes = 0');
$node->safe_psql('db', 'DROP TABLE dropped');
$node->stop;
write_file($store, slurp_file($store) =~ s/($wrappings)/"\0" x length $1/ger);
$node->start;
$node->safe_psql('db', rotate('2028') . '; BEGIN; ' . rotate('2029') . "; PREPARE TRANSACTION 'open'");
$node->adjust_conf('postgresql.conf', max_worker_processes => 8);
$node->restart;
is($node->safe_psql('db', "SELECT principal_key FROM tde_heap.keys WHERE key_id = '$dropped'"),
    '2027', 'an overwritten key still names its principal key');
$node->safe_psql('db', destroy('2027'));
is(names(), '2028 2029', 'but does not need it');
$node->safe_psql('db', "ROLLBACK PREPARED 'open'");
is(contents($node, 'db'), $rows, 'and nor do the tables');

$node->safe_psql('db', "SELECT pg_create_physical_replication_slot('link', true)");
my $standby = new_standby('standby', $node, conf => 'primary_slot_name = link');
$node->wait_for_catchup($standby);
my $receiver = $standby->safe_psql('db', 'SELECT pid FROM pg_stat_wal_receiver');
kill STOP => $receiver;
$node->safe_psql('db', rotate('2029'));
fails_like($node, 'db', destroy('2028'), qr/55000: .*Standby "standby at .*" may lack the rotation/s, 'one that a lagging standby needs');
kill CONT => $receiver;
$standby->stop;
fails_like($node, 'db', destroy('2028'), qr/55000: .*slot "link" may lack the rotation/s, 'one that an absent standby may need');
$node->safe_psql('db', "SELECT pg_drop_replication_slot('link')");
$standby->adjust_conf('postgresql.conf', primary_slot_name => "''");
$standby->start;
wait_until($node, 'db', "SELECT pg_read_file('pgsql_tmp_tde_heap_standbys', 0, 99, true) ~ 'nstandby'");
$standby->stop;
fails_like($node, 'db', destroy('2028'), qr/55000: .*"standby at .*", which is not connected/s, 'also without a slot');
$standby->start;
$node->wait_for_catchup($standby);
$node->safe_psql('db', destroy('2028'));
$standby->promote;
is(contents($standby, 'db'), $rows, 'once it has caught up, the key goes and it can take over');

$node->safe_psql('db', rotate('2030') . '; ALTER SYSTEM SET tde_heap.standby_timeout = 0');
$node->reload;
$node->safe_psql('db', destroy('2029'));
is(names(), '2030', 'a standby that is gone is given up after the timeout');

done_testing();
