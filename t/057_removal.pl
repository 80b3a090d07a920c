# The manual's way to remove the product leaves plain tables, and nothing that awaits erasure.
use strict;
use warnings;

use Docs;
use Files qw(files_containing);
use Keys qw(set_rate);
use TdeHeap qw(encrypted_node create_samples contents);
use Test::More;

my $node = encrypted_node('leaving');

create_samples($node, 'db');
$node->safe_psql('db', <<'SQL');
CREATE MATERIALIZED VIEW "odd name" AS SELECT 'SECRET' || g AS v FROM generate_series(1, 5000) g;
CREATE INDEX ON "odd name" (v);
ALTER DATABASE db RESET default_table_access_method;
CHECKPOINT;
SQL
my $before = contents($node, 'db');
set_rate($node, erasure => '512kB');

is(Docs->new('install')->sql($node, 'db', 'Removing'), 't', 'the commands run');
$node->append_conf('postgresql.conf', "shared_preload_libraries = ''");
$node->restart;

is(files_containing('SECRET', glob $node->data_dir . '/base/pgsql_tmp_tde_heap_trash/*'), 0, 'the trash holds no index');
is(contents($node, 'db'), $before =~ s/tde_heap/heap/gr, 'the tables are whole without the library');
is($node->safe_psql('db', 'REFRESH MATERIALIZED VIEW "odd name"; SELECT count(*) FROM "odd name"'), 5000, 'and a view refreshes');

done_testing();
