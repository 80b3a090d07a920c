# The key store holds up no other command, fails no job, and goes without taking the slots along.
use strict;
use warnings;

use Background qw(start_query wait_until);
use Keys qw(drain);
use Nodes qw(major_version);
use Slot;
use TdeHeap qw(encrypted_node fails_like create_samples contents);
use Test::More;

my $node = encrypted_node('neighbours');

sub sql { my ($sql) = @_; return $node->safe_psql('db', $sql) }

sub succeeds {
    my ($sql, $name) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return is(($node->psql('db', "SET lock_timeout = '10s'; $sql"))[2], '', $name // $sql);
}

create_samples($node, 'db');
sql('CREATE EXTENSION citext; CREATE EXTENSION hstore; CREATE ROLE leaver; CREATE TABLE loaded ()');
my $rows = contents($node, 'db');
my $refresh_all = q{SELECT format('REFRESH MATERIALIZED VIEW %I.%I', schemaname, matviewname) FROM pg_matviews \gexec};

my $other = $node->background_psql('db');
$other->query_safe('BEGIN; TRUNCATE loaded');
succeeds($_) for 'DROP EXTENSION citext', 'DROP OWNED BY leaver', $refresh_all,
  'REFRESH MATERIALIZED VIEW CONCURRENTLY tde_heap.key_store', 'REFRESH MATERIALIZED VIEW tde_heap.key_store WITH NO DATA',
  'SET ROLE leaver; SET search_path = tde_heap; REFRESH MATERIALIZED VIEW key_store';
$other->query_safe('COMMIT; BEGIN; DROP EXTENSION hstore; DROP OWNED BY leaver; REFRESH MATERIALIZED VIEW tde_heap.key_store');
succeeds('TRUNCATE loaded', 'nor do they hold up the making of keys');
$other->query_safe('COMMIT');
$node->restart;
is(contents($node, 'db'), $rows, 'no key is lost');
$other->quit;

sql('DROP TABLE documents, parted, loaded CASCADE');
fails_like($node, 'db', "CREATE ROLE stranger; SET ROLE stranger; SET check_function_bodies = off; SET search_path = '';"
      . 'DROP EXTENSION tde_heap', qr/42501/, 'one who looks like a restore still needs the right to drop');
if (major_version($node) >= 17) {
    fails_like($node, 'db', 'BEGIN; CREATE TABLE root (id int) PARTITION BY LIST (id) USING tde_heap;'
          . 'DROP EXTENSION tde_heap CASCADE', qr/2BP01: .*"root" encrypts its new partitions/s);
}
my $maker = $node->background_psql('db');
$maker->query_safe('BEGIN; CREATE TABLE late ()');
my $dropper = start_query($node, 'db', <<'SQL');
SET client_min_messages = warning;
DO $$ BEGIN DROP EXTENSION tde_heap CASCADE; EXCEPTION WHEN dependent_objects_still_exist THEN END $$;
SQL
wait_until($node, 'db', "SELECT count(*) > 0 FROM pg_locks WHERE NOT granted AND mode = 'AccessExclusiveLock'");
$maker->query_safe('COMMIT');
is($dropper->query_safe('SELECT count(*) FROM late'), 0, 'DROP EXTENSION sees a table that was being made');
$_->quit for $maker, $dropper;

my $slot = Slot->create($node, 'db', 'test_decoding');
sql(<<'SQL');
ALTER TABLE late ADD v text;
INSERT INTO late VALUES ('sealed');
ALTER TABLE late SET ACCESS METHOD heap;
ALTER DATABASE db RESET default_table_access_method;
SQL
fails_like($node, 'db', 'DROP EXTENSION tde_heap', qr/2BP01: .*slot db_test_decoding/s, 'a slot that needs a key keeps it');
ok(drain($slot, 'db', 'SELECT count(*) = 0 FROM tde_heap.keys'), 'the slot catches up');
succeeds("DROP EXTENSION tde_heap, tdeoutput; INSERT INTO late VALUES ('plain')");
is_deeply([ grep { /^table/ } @{ $slot->lines } ], ["table public.late: INSERT: v[text]:'plain'"], 'the slot goes on');
is(sql('SELECT count(*) FROM pg_db_role_setting'), 0, 'no setting is left behind');

done_testing();
