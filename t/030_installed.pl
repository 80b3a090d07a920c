# The installed files: what the library exports, and the versions of the SQL extensions.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/lib";

use Files qw(write_file);
use PostgreSQL::Test::Utils;
use TdeHeap qw(encrypted_node create_samples contents);
use Test::More;

my $node = encrypted_node('main');
my ($libraries, $shared) = split /\n/, (run_command([qw(pg_config --pkglibdir --sharedir)]))[0];

my @entry_points =
  qw(Pg_magic_func _PG_init _PG_output_plugin_init tde_heap_launcher_main tde_heap_question_main tde_heap_visit_main
  tde_heap_answer_main tde_heap_converter_main);
my @functions = split /\n/,
  $node->safe_psql('db', q{SELECT DISTINCT prosrc FROM pg_proc WHERE probin = '$libdir/tdeoutput'});
push @functions, 'tde_heap_begin_history';    # the update's script drops it again
my ($symbols) =
  run_command([ qw(nm --dynamic --defined-only --format=just-symbols), "$libraries/tdeoutput.so" ]);

is_deeply(
    [ sort split /\n/, $symbols ],
    [ sort @entry_points, map { ($_, "pg_finfo_$_") } @functions ],
    'the library exports what the server calls, and nothing else');

create_samples($node, 'db');
my $contents = contents($node, 'db');

for my $extension (qw(tdeoutput tde_heap)) {
    my $version =
      $node->safe_psql('db', "SELECT extversion FROM pg_extension WHERE extname = '$extension'");

    like($version, qr/^\d+\.\d+$/, "$extension has a version");
    is( $node->safe_psql('db', <<"SQL"), '', 'to which every other one can be updated');
SELECT source FROM pg_extension_update_paths('$extension') WHERE target = '$version' AND path IS NULL
SQL

    # A later release's script, in the test's private copy of the server.
    my $script = "$shared/extension/$extension--$version--trial.sql";
    write_file($script, <<"SQL");
CREATE FUNCTION $extension.trial() RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', '$functions[0]';
SQL
    is($node->psql('db', "ALTER EXTENSION $extension UPDATE TO trial"), 0, 'an upgrade script runs');
    unlink $script;
    is($node->safe_psql('db', <<"SQL"), '', 'and all that is in its schema belongs to it');
SELECT pg_describe_object(classid, objid, 0) FROM (
    SELECT classid, objid FROM pg_depend
        WHERE refclassid = 'pg_namespace'::regclass AND refobjid = '$extension'::regnamespace
    EXCEPT
    SELECT classid, objid FROM pg_depend JOIN pg_extension e ON e.oid = refobjid
        WHERE deptype = 'e' AND extname = '$extension') strays
SQL
}
is(contents($node, 'db'), $contents, 'the tables read as before the upgrades');

done_testing();
