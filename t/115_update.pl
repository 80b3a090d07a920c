# The library serves extensions of version 1.0. Their update, like a new installation, leaves only
# the privileges that somebody granted.
use strict;
use warnings;

use Formats qw(format_node);
use Keys qw(finish_rekeying is_erased);
use PostgreSQL::Test::Utils;
use TdeHeap qw(fails_like create_samples change_samples contents);
use Test::More;

my $node = format_node('updated', 'tde_heap');
my $install_old = "CREATE EXTENSION tdeoutput VERSION '1.0'; CREATE EXTENSION tde_heap VERSION '1.0';";
my $defaults = join '', map { <<"SQL" } qw(FUNCTIONS TABLES SCHEMAS);
ALTER DEFAULT PRIVILEGES GRANT ALL ON $_ TO app, pg_monitor WITH GRANT OPTION;
ALTER DEFAULT PRIVILEGES GRANT ALL ON $_ TO PUBLIC;
SQL
my $grants = <<'SQL';
GRANT EXECUTE ON FUNCTION tde_heap.rekey, tdeoutput.reset_stats TO operator;
GRANT SELECT ON tde_heap.keys, tdeoutput.stats TO operator WITH GRANT OPTION;
REVOKE SELECT ON tde_heap.rekey_progress FROM pg_monitor;
SQL

sub privileges {
    my ($database) = @_;
    return $node->safe_psql($database, <<'SQL');
SELECT name, grantee::regrole::text, privilege_type, is_grantable
FROM (SELECT oid, nspname::text, nspacl FROM pg_namespace
      UNION ALL SELECT relnamespace, relname, relacl FROM pg_class
      UNION ALL SELECT pronamespace, proname, coalesce(proacl, acldefault('f', proowner)) FROM pg_proc
     ) o(schema, name, acl), aclexplode(acl)
WHERE schema IN ('tde_heap'::regnamespace, 'tdeoutput'::regnamespace) ORDER BY 1, 2, 3
SQL
}

sub dumped_grants {
    my ($database) = @_;
    my ($dump) = run_command([ qw(pg_dump --schema-only), $node->connstr($database) ]);
    return join "\n", sort grep { /^(GRANT|REVOKE) .* (tde_heap|tdeoutput)\b/ } split /\n/, $dump;
}

$node->safe_psql('postgres', 'CREATE ROLE app; CREATE ROLE operator');
$node->safe_psql('postgres', "CREATE DATABASE $_") for qw(model fresh old);
$node->safe_psql('model', "CREATE EXTENSION tde_heap CASCADE; $grants");
$node->safe_psql('fresh', "$defaults CREATE EXTENSION tde_heap CASCADE; $grants");
$node->safe_psql('old', "$defaults $install_old $grants" =~ s/(FROM pg_monitor)/$1 CASCADE/r);

my $model = privileges('model');
is( join(' ', $model =~ /^(\w+)\|pg_monitor\|/mg),
    'check check_keys conversion_progress conversions coverage covered_objects key_history keys principal_keys_needed recorded_events rekeyings slot_stats stats stored_keys',
    'pg_monitor may watch');
is(join(' ', $model =~ /^(\w+)\|-\|(\w+)/mg), 'restore_attribute_stats EXECUTE tde_heap USAGE tdeoutput USAGE',
    "and all may name our objects, and call what stands in for a function of the server's");
is(privileges('fresh'), $model, 'default privileges add nothing to a new installation');
like(privileges('old'), qr/^set_principal_key\|app\|EXECUTE/m, 'control: they did to version 1.0');

$node->safe_psql('old', "SELECT tde_heap.set_principal_key('main')");
create_samples($node, 'old');
change_samples($node, 'old');
my $rows = contents($node, 'old');
$node->safe_psql('old', <<'SQL');
SELECT tde_heap.set_principal_key('second'), tde_heap.rekey('documents');
REFRESH MATERIALIZED VIEW tde_heap.key_store;
TABLE tdeoutput.stats;
SQL
finish_rekeying($node, 'old');
ok(is_erased($node, 'old'), 'version 1.0 rotates, re-keys and erases');
is($node->safe_psql('old', "SELECT DISTINCT principal_key FROM tde_heap.keys"), 'second', 'lists its keys');
is($node->safe_psql('old', 'SELECT DISTINCT finding FROM tdeoutput.check()'), 'index_exposes_columns', 'and checks');

$node->safe_psql('old', 'ALTER EXTENSION tde_heap UPDATE; ALTER EXTENSION tdeoutput UPDATE');
is(contents($node, 'old'), $rows, 'the update keeps the tables');
is(privileges('old'), $model, 'takes back the default privileges, and keeps the explicit ones');
like(dumped_grants('model'), qr/tde_heap\.rekey\(.* TO operator/, 'control: a dump has those');
is(dumped_grants($_), dumped_grants('model'), "so does that of database $_") for qw(old fresh);
fails_like($node, $_, "SET ROLE app; SELECT tde_heap.set_principal_key('mine')", qr/42501/) for qw(old fresh);
is($node->safe_psql('old', <<'SQL'), 0, 'no object of ours depends on the role any longer');
SELECT count(*) FROM pg_shdepend, pg_identify_object(classid, objid, 0)
    WHERE refobjid = 'app'::regrole AND identity ~ '^(tde_heap|tdeoutput)'
        AND dbid = (SELECT oid FROM pg_database WHERE datname = 'old')
SQL

done_testing();
