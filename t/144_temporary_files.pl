# The threat model's advice keeps a query's temporary files out of the data directory, which
# temp_tablespaces does not.
use strict;
use warnings;

use Background qw(wait_until);
use Docs;
use Estimates qw(twin_node files_with_marker);
use Files qw(private_folder files_containing);
use Test::More;

my $node = twin_node('temporary', conf => 'work_mem = 64kB');
my ($volume, $space) = (private_folder(), private_folder());
my $findings = "SELECT object || ': ' || detail FROM tdeoutput.check()";

sub sql { my ($sql) = @_; return $node->safe_psql('db', $sql) }

sql(<<"SQL");
CREATE TABLESPACE encrypted LOCATION '$space';
CREATE TABLE t AS SELECT mark(g) AS name FROM generate_series(1, 20000) g;
CREATE ROLE reader;
GRANT SELECT ON t TO reader;
SQL
is(sql($findings), '', 'check() is empty while nothing spills');

# Each leaves its file open.
my %spills = (
    'a held cursor' => 'DECLARE c CURSOR WITH HOLD FOR TABLE t',
    "a role's sort" => 'SET ROLE reader; BEGIN; DECLARE c CURSOR FOR TABLE t ORDER BY name; FETCH c',
    'a CTE' => 'SET ROLE reader; BEGIN; DECLARE c CURSOR FOR WITH w AS MATERIALIZED (TABLE t) '
      . 'TABLE w UNION ALL TABLE w; MOVE 20001 c',
);

sub during {
    my ($sql, $look) = @_;
    my $session = $node->background_psql('db');

    $session->query_safe($sql);
    my $seen = $look->();
    $session->quit;
    wait_until($node, 'postgres', "SELECT count(*) = 0 FROM pg_stat_activity WHERE datname = 'db'");
    return $seen;
}

sub in_data_directory { return scalar @{ files_with_marker($node, 'db', '.') } }

sql('ALTER DATABASE db SET temp_tablespaces = encrypted');
like(sql($findings), qr{\A"base/pgsql_tmp": .* ignore temp_tablespaces}, 'it warns of temp_tablespaces');
ok(during($spills{$_}, \&in_data_directory), "control: $_ ignores that") for sort keys %spills;
my (undef, undef, $log) = $node->psql('db',
    'SET log_temp_files = 0; SET client_min_messages = log; UPDATE t SET name = name RETURNING name');
like($log, qr{temporary file: path "base/pgsql_tmp/}, 'and so does RETURNING');
sql('ALTER DATABASE db RESET temp_tablespaces');
like(during($spills{'a held cursor'}, sub { sql($findings) }), qr{\A"base/pgsql_tmp": It holds}, 'it says where files are');

my $page = Docs->new('threat-model', '/encrypted/pgsql_tmp' => "$volume/pgsql_tmp");
local $ENV{PGDATA} = $node->data_dir;
$node->stop;
$page->shell($node, 'Temporary files');
$node->start;
for my $spill (sort keys %spills) {
    my $look = sub { [ in_data_directory(), files_containing('MARK_db_', glob "$volume/pgsql_tmp/*") ] };
    is_deeply(during($spills{$spill}, $look), [ 0, 1 ], "with the link, $spill goes to the other volume");
}
is(during($spills{'a held cursor'}, sub { sql("SET temp_tablespaces = encrypted; $findings") }), '', 'and check() is content');

sql('DROP TABLESPACE encrypted');
$node->backup('copy');
ok(-d $node->backup_dir . '/copy/base' && !-e $node->backup_dir . '/copy/base/pgsql_tmp', 'a base backup lacks the link');

done_testing();
