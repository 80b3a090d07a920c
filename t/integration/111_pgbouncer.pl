# A new requirement of encryption reaches the connections that PgBouncer already has.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/../lib";

use Carp qw(croak);
use Daemon;
use Files qw(private_folder write_file);
use Policy qw(methods);
use PostgreSQL::Test::Cluster;
use TdeHeap qw(encrypted_node);
use Test::More;

my $node = encrypted_node('pooled', conf => 'work_mem = 64kB');
my $folder = private_folder();
my $port = PostgreSQL::Test::Cluster::get_free_port();

$node->safe_psql('db', <<'SQL');
ALTER DATABASE db RESET default_table_access_method;
CREATE ROLE app LOGIN;
GRANT CREATE ON SCHEMA public TO app;
SET ROLE app;
CREATE TABLE secret USING tde_heap AS SELECT md5(g::text) AS body FROM generate_series(1, 10000) g;
SQL
write_file("$folder/pgbouncer.ini", <<"INI");
[databases]
db = host=${\ $node->host} port=${\ $node->port} user=app
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = $port
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 1
INI
my $pooler = Daemon->start($port, sub { exec '/usr/sbin/pgbouncer', "$folder/pgbouncer.ini" or croak "pgbouncer: $!" });

# The output, or the error.
sub pooled {
    my ($sql) = @_;
    my (undef, $output, $errors) = $node->psql('db', $sql, connstr => "host=127.0.0.1 port=$port dbname=db user=app");
    return $errors || $output;
}

my $SORT = 'SELECT count(DISTINCT body) FROM secret';
my $backend = pooled('SELECT pg_backend_pid()');
like($backend, qr/\A\d+\z/, 'the pool has a connection');

my %scopes = (database => 'ALTER DATABASE db', cluster => 'ALTER SYSTEM');
for my $scope (sort keys %scopes) {
    my $change = sub {
        my ($action, $expected) = @_;
        $node->safe_psql('postgres', "$scopes{$scope} $action");
        return if $scope eq 'database';
        $node->reload;
        $node->poll_query_until('postgres', 'SHOW tde_heap.require_encryption', $expected) or croak 'no reload';
    };

    is(pooled("CREATE TABLE ${scope}_before (); $SORT"), 10_000, 'control: it makes a table, and spills');
    $change->('SET tde_heap.require_encryption = on', 'on');
    like(pooled('CREATE TABLE refused () USING heap'), qr/require_encryption is on/, "the $scope refuses a plain table");
    like(pooled("DISCARD ALL; $SORT"), qr/cannot spill/, 'and a spill');
    pooled("CREATE TABLE ${scope}_during ()");
    is(methods($node, 'db', "relname ~ '^${scope}_'"), "${scope}_before:heap ${scope}_during:tde_heap", 'and encrypts by default');
    $change->('RESET tde_heap.require_encryption', 'off');
}
is(pooled('SELECT pg_backend_pid()'), $backend, 'all on the one connection');

done_testing();
