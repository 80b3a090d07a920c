# What the tests of the access method have in common.
package TdeHeap;

use strict;
use warnings;

use Exporter qw(import);
use Formats qw(format_node create_database);
use PostgreSQL::Test::Utils;
use Test::More;

our @EXPORT_OK =
  qw(encrypted_node keyring_path fails_like create_samples change_samples contents run_clients);

# A running server with the database "db", as Formats::create_database makes it.
sub encrypted_node {
    my ($name, %options) = @_;
    my $node = format_node($name, 'tde_heap', %options);

    create_database($node, 'db', 'tde_heap');
    return $node;
}

sub keyring_path {
    my ($node) = @_;
    return $node->safe_psql('postgres', 'SHOW tde_heap.keyring_file');
}

# Passes if a new session fails with an error that matches from its SQLSTATE on.
sub fails_like {
    my ($node, $database, $sql, $error, $name) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my (undef, undef, $stderr) =
      $node->psql($database, $sql, extra_params => ['--set=VERBOSITY=verbose']);

    return like($stderr, qr/ERROR:  $error/, $name // "fails: $sql");
}

# One encrypted relation of each kind, with a history, and a heap.
sub create_samples {
    my ($node, $database) = @_;

    $node->safe_psql($database, <<'SQL');
SET default_table_access_method = tde_heap;
CREATE TABLE documents (id int PRIMARY KEY, gone text, body text);
INSERT INTO documents
    SELECT g, 'gone', (SELECT string_agg(md5(g || ':' || i), '') FROM generate_series(0, g) i)
    FROM generate_series(1, 150) g;
ALTER TABLE documents DROP gone, ADD added int DEFAULT 7;
VACUUM FULL documents;
ALTER TABLE documents ADD later text DEFAULT 'later';
CREATE TABLE parted (id int, body text) PARTITION BY HASH (id);
CREATE TABLE even PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE odd PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 1);
INSERT INTO parted SELECT id, body FROM documents;
CREATE MATERIALIZED VIEW summary AS SELECT id, body FROM documents WHERE id % 10 = 0;
CREATE TABLE unencrypted USING heap AS SELECT id FROM documents;
SQL
    return;
}

# Writes under the keys that the samples have, and makes new ones.
sub change_samples {
    my ($node, $database) = @_;

    $node->safe_psql($database, <<'SQL');
UPDATE documents SET body = reverse(body) WHERE id % 7 = 0;
INSERT INTO parted SELECT -id, body FROM documents WHERE id % 30 = 0;
REFRESH MATERIALIZED VIEW summary;
VACUUM FULL odd;
SQL
    return;
}

# A line for each logged relation in schema public: its access method, and a hash of its rows.
sub contents {
    my ($node, $database) = @_;

    return $node->safe_psql($database, <<'SQL');
SELECT format('SELECT %L, %L, count(*), md5(string_agg(r::text, '','' ORDER BY r::text)) FROM %1$I r',
              relname, amname)
    FROM pg_class JOIN pg_am a ON a.oid = relam
    WHERE relkind IN ('r', 'm') AND relpersistence = 'p' AND relnamespace = 'public'::regnamespace
    ORDER BY relname \gexec
SQL
}

# run_clients(node, database, name, [pgbench options], script name => text, ...) runs four clients,
# and passes if none fails.
sub run_clients {
    my ($node, $database, $name, $options, %scripts) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    local $ENV{PGDATABASE} = $database;

    unlink map { $node->basedir . '/' . s/@.*//r } keys %scripts;
    return subtest $name => sub {
        $node->pgbench(
            "--no-vacuum --client=4 --verbose-errors @{$options}",
            0, [qr{actually processed: (\d+)/\1$}m],
            [qr/\A\z/], 'pgbench', \%scripts);
    };
}

1;
