# Seeded steps for several connections: writers that stay open while publications, partitions,
# schemas and replica identities change. A step that would wait for a lock fails at once instead, so
# the same steps have the same effect on any server.
package RandomPublishing;

use strict;
use warnings;

use Exporter qw(import);

our @EXPORT_OK = qw(publishing_setup publishing_steps run_steps);

my @TABLES = qw(a b leaf_low leaf_high);
my @PUBLICATIONS = qw(one two unrelated);
my @WRITERS = qw(w1 w2);

sub publishing_setup {
    return <<'SQL';
DROP SCHEMA IF EXISTS shown, hidden CASCADE;
DROP PUBLICATION IF EXISTS one, two, unrelated, spare;
CREATE SCHEMA shown;
CREATE SCHEMA hidden;
SET search_path = shown;
CREATE TABLE a (id int PRIMARY KEY, secret text, v text);
CREATE TABLE hidden.b (id int PRIMARY KEY, secret text, v text);
CREATE TABLE root (id int PRIMARY KEY, secret text, v text) PARTITION BY RANGE (id);
CREATE TABLE hidden.leaf_low PARTITION OF root FOR VALUES FROM (MINVALUE) TO (0);
CREATE TABLE leaf_high (v text, secret text, id int PRIMARY KEY);
ALTER TABLE root ATTACH PARTITION leaf_high FOR VALUES FROM (0) TO (MAXVALUE);
CREATE PUBLICATION one FOR TABLE a, root;
CREATE PUBLICATION two FOR TABLES IN SCHEMA shown;
CREATE PUBLICATION unrelated;
SQL
}

sub _pick { my @choices = @_; return $choices[ rand @choices ] }

# Several rows, since the first of a kind may take another way than the rest.
sub _write {
    my ($step) = @_;
    my $table = _pick(@TABLES);
    my $sign = $table eq 'leaf_low' ? '-' : '';
    my $ids = "SELECT $sign(10 * $step + g) FROM generate_series(1, 4) g";
    my $insert = "INSERT INTO $table (id, secret, v) SELECT i, 'SECRET', 'v' || i FROM ($ids) s (i)";

    return join '; ', $insert,
      _pick('SELECT', "UPDATE $table SET v = v || '+' WHERE id IN ($ids)",
        "UPDATE $table SET id = id + ${sign}5 WHERE id IN ($ids)",
        "DELETE FROM $table WHERE id IN ($ids)");
}

sub _listed_table {
    return _pick(@TABLES, 'root') . _pick('', '', ' (id, v)') . _pick('', '', ' WHERE (id % 4 <> 3)');
}

sub _change {
    my $publication = 'ALTER PUBLICATION ' . _pick(@PUBLICATIONS);
    my $table = _pick(@TABLES, 'root');
    my $schema = _pick(qw(shown hidden));
    my ($leaf, $range) = @{ _pick([ leaf_low => '(MINVALUE) TO (0)' ], [ leaf_high => '(0) TO (MAXVALUE)' ]) };

    return _pick(
        (map { "$publication $_ TABLE " . _listed_table() } qw(ADD ADD SET)),
        "$publication DROP TABLE $table",
        (map { "$publication $_ TABLES IN SCHEMA $schema" } qw(ADD DROP)),
        "$publication SET (publish_via_partition_root = " . _pick(qw(true true false)) . ')',
        "$publication SET (publish = '" . _pick('insert', 'update, delete', ('insert, update, delete, truncate') x 2) . "')",
        'ALTER PUBLICATION one RENAME TO spare; ALTER PUBLICATION unrelated RENAME TO one; '
          . 'ALTER PUBLICATION spare RENAME TO unrelated',
        "ALTER TABLE $table SET SCHEMA $schema",
        "ALTER TABLE root SET SCHEMA $schema",
        "ALTER TABLE root DETACH PARTITION $leaf",
        "ALTER TABLE root ATTACH PARTITION $leaf FOR VALUES FROM $range",
        "ALTER TABLE $table REPLICA IDENTITY " . _pick(qw(FULL DEFAULT DEFAULT)),
        "TRUNCATE $table",
        'CREATE TYPE passing AS ENUM (); DROP TYPE passing');
}

# Each is [connection, SQL]. A writer's step that fails leaves its transaction open.
sub publishing_steps {
    my ($seed, $count) = @_;
    my @steps = map { [ $_, 'BEGIN' ] } @WRITERS;

    srand $seed;
    for my $step (1 .. $count) {
        my $writer = _pick(@WRITERS);
        push @steps,
          _pick(([ $writer, _write($step) ]) x 2, [ $writer, 'COMMIT AND CHAIN' ],
            [ main => _write($step) ], ([ main => _change() ]) x 3);
    }
    return [ @steps, map { [ $_, 'COMMIT' ] } @WRITERS ];
}

# Returns the SQLSTATE of each step.
sub run_steps {
    my ($node, $database, $steps) = @_;
    local $ENV{PGOPTIONS} = '-c lock_timeout=50ms -c search_path=shown,hidden -c client_min_messages=error';
    my %sessions = map { $_ => $node->background_psql($database, on_error_stop => 0) } @WRITERS, 'main';
    my @states;

    $_->query('\set ON_ERROR_ROLLBACK on') for values %sessions;
    for my $step (@{$steps}) {
        my ($name, $sql) = @{$step};
        my ($output) = $sessions{$name}->query(($sql =~ s/;/\\;/gr) . ";\n\\echo :SQLSTATE");
        push @states, (split /\n/, $output)[-1];
    }
    $_->quit for values %sessions;
    return \@states;
}

1;
