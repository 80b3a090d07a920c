# Debian's pglogical replicates encrypted tables. Where it cannot, that is said and no row is lost.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/../lib";

use Background qw(wait_until while_repeating);
use PostgreSQL::Test::Utils;
use TdeHeap qw(encrypted_node contents);
use Test::More;

my ($libraries) = run_command([qw(pg_config --pkglibdir)]);
plan skip_all => "pglogical is packaged for Debian's server only"
  if !-e "$libraries/pglogical.so" && !$ENV{TDEOUTPUT_NO_SKIPS};

sub pglogical_node {
    my ($name, $conf) = @_;
    my $node = encrypted_node($name, preload => ['pglogical'], conf => "max_worker_processes = 16\n$conf");

    $node->safe_psql('db', <<"SQL");
SELECT 'ALTER SYSTEM SET output_plugin_libraries = pglogical_output' FROM pg_settings
    WHERE name = 'output_plugin_libraries' \\gexec
SELECT pg_reload_conf();
CREATE EXTENSION pglogical;
SELECT pglogical.create_node('$name', \$\$${\ $node->connstr('db')}\$\$);
CREATE TABLE t (id int PRIMARY KEY, note text);
SQL
    return $node;
}

my $provider = pglogical_node('provider', '');

# It applies deletes with heap's routine and, if conflicts are errors, runs of inserts too.
my $subscriber = pglogical_node('subscriber', 'pglogical.conflict_resolution = error');

sub arrives {
    my ($id, $name) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;

    wait_until($subscriber, 'db', "SELECT count(*) = 1 FROM t WHERE id = $id");
    return is(contents($subscriber, 'db'), contents($provider, 'db'), $name);
}

$provider->safe_psql('db', <<'SQL');
INSERT INTO t SELECT g, noise(g::text, g * 10) FROM generate_series(1, 20) g;
SELECT pglogical.replication_set_add_table('default', 't');
SQL
$subscriber->safe_psql('db', "SELECT pglogical.create_subscription('s', \$\$${\ $provider->connstr('db')}\$\$)");
arrives(20, 'the first copy');
$provider->safe_psql('db', "UPDATE t SET note = 'new' WHERE id < 3; INSERT INTO t VALUES (21)");
arrives(21, 'inserts and updates');

my $last = 21;
for my $case ([ inserted => 'INSERT INTO t SELECT generate_series(1000, 1100)' ], [ deleted => 'DELETE FROM t WHERE id = 20' ]) {
    my ($deed, $change) = @{$case};
    $subscriber->append_conf('postgresql.conf', 'pglogical.use_spi = off');
    $subscriber->restart;
    my $before = contents($subscriber, 'db');

    $last++;
    $provider->safe_psql('db', "BEGIN; $change; INSERT INTO t VALUES ($last); COMMIT");
    $subscriber->wait_for_log(qr/table "public.t" was written without its access method\n.*An extension $deed rows/);
    is(contents($subscriber, 'db'), $before, "rows $deed by heap's routines are refused, and the table stays whole");
    $subscriber->append_conf('postgresql.conf', 'pglogical.use_spi = on');
    $subscriber->restart;
    arrives($last, 'with use_spi, the change arrives');
}

my $findings = "SELECT object FROM tdeoutput.check() WHERE finding = 'pglogical_row_filter'";
$provider->safe_psql('db', <<'SQL');
CREATE TABLE filtered (id int PRIMARY KEY);
CREATE TABLE plain (id int PRIMARY KEY) USING heap;
INSERT INTO filtered VALUES (-1), (1);
INSERT INTO plain TABLE filtered;
SELECT pglogical.replication_set_add_table(set, name::regclass, row_filter => 'id > 0')
    FROM unnest('{filtered, plain}'::text[]) name, unnest('{default, default_insert_only}'::name[]) set;
SQL
is($provider->safe_psql('db', $findings), 'public.filtered', 'check() names an encrypted table with a row filter');

$subscriber->safe_psql('db', "CREATE TABLE $_ (id int PRIMARY KEY) USING heap") for qw(plain filtered);
$subscriber->safe_psql('db', "SELECT pglogical.alter_subscription_resynchronize_table('s', 'plain')");
my $is_copied = "SELECT sync_status IN ('y', 'r') FROM pglogical.local_sync_status WHERE sync_relname =";
# A copy is finished by a later commit.
while_repeating($provider, 'db', 'UPDATE t SET note = round WHERE id = 1',
    sub { wait_until($subscriber, 'db', "$is_copied 'plain'") });
is($subscriber->safe_psql('db', 'TABLE plain'), 1, 'control: a plain table is copied through its filter');
$subscriber->safe_psql('db', "SELECT pglogical.alter_subscription_resynchronize_table('s', 'filtered')");
$subscriber->wait_for_log(qr/pglogical cannot copy table "public.filtered" through a row filter/);
is($subscriber->safe_psql('db', "$is_copied 'filtered'"), 'f', 'the encrypted one is refused, and not taken for empty');

$provider->safe_psql('db',
    "SELECT pglogical.replication_set_remove_table(unnest('{default, default_insert_only}'::name[]), 'filtered')");
is($provider->safe_psql('db', $findings), '', 'until that is gone');

done_testing();
