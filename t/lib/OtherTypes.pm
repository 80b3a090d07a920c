# Tries the types and indexes of other extensions in the encrypted table "t", beside a heap twin on a
# stock server. The database is "db".
#
#   my $trial = OtherTypes->new('hstore');
#   $trial->fill("hstore('key', '$MARKER' || id) AS pairs");
#   $trial->plain_indexes('gin (pairs)' => "SELECT id FROM t WHERE pairs ? 'key' ORDER BY id");
package OtherTypes;

use strict;
use warnings;

use Carp qw(croak);
use Conversions qw(finish_conversions method_of);
use Exporter qw(import);
use File::Find qw(find);
use Files qw(files_containing);
use Indexes qw(is_sealed check_btrees);
use Keys qw(active_key finish_rekeying);
use List::Util qw(pairs uniq);
use PostgreSQL::Test::Utils;
use TdeHeap qw(fails_like);
use Test::More;
use Twins;

our @EXPORT_OK = qw($MARKER);

# Its bytes are also a modest float8, or two float4s.
our $MARKER = 'OKRATUNA';

my $ALLOW = 'SET tde_heap.allow_plain_indexes = on;';

sub new {
    my ($class, @extensions) = @_;
    my $twins = Twins->new('tde_heap', database => 'db', conf => <<'CONF');
tde_heap.conversion_rate = 0
tde_heap.rekey_rate = 0
CONF

    $twins->run(join '', map { "CREATE EXTENSION $_;" } 'amcheck', @extensions);
    return bless { twins => $twins }, $class;
}

sub twins { my ($self) = @_; return $self->{twins} }
sub node { my ($self) = @_; return ($self->{twins}->encrypted_nodes)[0] }
sub sql { my ($self, $sql) = @_; return $self->node->safe_psql('db', $sql) }
sub twin_sql { my ($self, $sql) = @_; return $self->{twins}->stock_node->safe_psql('db', $sql) }

# Passes if a script prints the same on both servers, and not nothing.
sub same {
    my ($self, $sql, $name) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my ($expected, $got) = $self->{twins}->run($sql);

    croak "the twin prints nothing for: $sql" if $expected eq '';
    return is($got, $expected, $name);
}

# Statements that add the rows with these ids, and then update one tenth of all rows and delete another.
# Those whose id ends in 0 stay.
sub _changes {
    my ($self, $from, $to) = @_;
    my $part = $self->{changes}++ % 4 * 2 + 1;
    my $columns = $self->{columns} //= $self->twin_sql(
        "SELECT string_agg(attname, ', ' ORDER BY attnum) FROM pg_attribute WHERE attrelid = 't'::regclass AND attnum > 1");

    return <<"SQL";
INSERT INTO t SELECT id, $self->{values} FROM generate_series($from, $to) id;
UPDATE t SET ($columns) = (SELECT $self->{values} FROM (VALUES (t.id + 1000)) other (id)) WHERE id % 10 = $part;
DELETE FROM t WHERE id % 10 = $part + 1;
SQL
}

# Makes the table from a select list over "id", and compares its rows and its streams. Some values must
# be large enough for TOAST where the id is a multiple of 50.
sub fill {
    my ($self, $values) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;

    $self->{values} = $values;
    $self->{twins}->run("CREATE TABLE t AS SELECT id, $values FROM generate_series(1, 0) id; ALTER TABLE t ADD PRIMARY KEY (id)");
    $self->{twins}->check('the values decode', $self->_changes(1, 300) . <<'SQL');
UPDATE t SET id = id WHERE id = 50;
ALTER TABLE t REPLICA IDENTITY FULL;
UPDATE t SET id = id WHERE id = 100;
DELETE FROM t WHERE id = 150;
SQL
    $self->same('SELECT id, md5(t::text) FROM t ORDER BY id', 'and read as on heap');
    is(method_of($self->node, 't'), 'tde_heap', 'from an encrypted table');
    return cmp_ok($self->sql("SELECT pg_relation_size(reltoastrelid) FROM pg_class WHERE oid = 't'::regclass"),
        '>', 0, 'with TOAST values');
}

# Passes for each index if both servers answer its query alike, and from that index.
sub _same_answers {
    my ($self, $when, @indexes) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my $script = 'SET enable_seqscan = off; SET enable_sort = off;';

    for my $index (@indexes) {
        my $drop_rivals = join '', map { "DROP INDEX $_->{name};" } grep { $_ != $index } @indexes;
        $script .= "BEGIN; $drop_rivals EXPLAIN $index->{query};\n\\echo ANSWER\n$index->{query};\n\\echo END\nROLLBACK;";
    }
    my ($expected, $got) = map { [ split /^END$/m ] } $self->{twins}->run($script);
    for my $index (@indexes) {
        my $answer = qr/ (?:using|on) $index->{name} .*^ANSWER\n(.+)/ms;
        my ($on_heap, $encrypted) = map { $_ =~ $answer ? $1 : undef } shift @{$expected}, shift @{$got};

        croak "the twin has no answer from $index->{definition}" if ($on_heap // '') !~ /\S/;
        is($encrypted, $on_heap, "$index->{definition} answers $when");
    }
    return;
}

# Makes the indexes on both servers, and returns them.
sub _create_indexes {
    my ($self, $settings, @cases) = @_;
    my @indexes = map { { name => 'by_' . ++$self->{indexes}, definition => $_->[0], query => $_->[1] } } pairs @cases;

    $self->{twins}->run(join '', $settings, map { "CREATE INDEX $_->{name} ON t USING $_->{definition};" } @indexes);
    return @indexes;
}

# Takes pairs of an index's definition, from its method on, and a query that it serves.
sub btrees {
    my ($self, @cases) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my @indexes = $self->_create_indexes('', @cases);

    $self->{twins}->run($self->_changes(301, 400));
    ok(is_sealed($self->node, $_->{name}), "$_->{definition} is sealed") for @indexes;
    $self->_same_answers('as on heap', @indexes);
    return is(check_btrees($self->node, 't'), @indexes + 1, 'amcheck finds them sound');
}

# What the planner expects of a query on the twin, and on the encrypted table.
sub estimates {
    my ($self, $query) = @_;
    return map { /rows=(\d+)/ } $self->{twins}->run("EXPLAIN $query");
}

# Analyzes the table. The statistics must change each condition's estimate, and to the same figure.
sub same_estimates {
    my ($self, @conditions) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;

    $self->{twins}->run('VACUUM t');
    my %guesses = map { $_ => ($self->estimates("SELECT FROM t WHERE $_"))[0] } @conditions;
    $self->{twins}->run('ANALYZE t');
    for my $condition (@conditions) {
        my ($expected, $got) = $self->estimates("SELECT FROM t WHERE $condition");
        is($got, $expected, "the estimate for $condition");
        isnt($expected, $guesses{$condition}, 'control: it comes from statistics');
    }
    return;
}

# Which parts of a server's data directory hold the bytes.
sub _places_of {
    my ($node, $bytes) = @_;
    my %parts = split /[|\n]/, $node->safe_psql('db', <<'SQL');
CHECKPOINT;
SELECT pg_relation_filepath(oid), part
    FROM (SELECT oid, 'table' FROM pg_class WHERE relname = 't'
          UNION SELECT reltoastrelid, 'TOAST' FROM pg_class WHERE relname = 't'
          UNION SELECT indexrelid, 'index' FROM pg_index WHERE indrelid = 't'::regclass
          UNION SELECT unnest(ARRAY[oid, reltoastrelid]), 'statistics' FROM pg_class WHERE relname = 'pg_statistic') p (oid, part);
SQL
    my @paths;

    find({ no_chdir => 1, wanted => sub { push @paths, $_ if files_containing($bytes, $_) } }, $node->data_dir);
    my @names = map { substr $_, 1 + length $node->data_dir } @paths;
    return join ' ', uniq sort map { m{^pg_wal/} ? 'WAL' : $parts{$_} // $_ } @names;
}

# Passes if no file of the server has the bytes, while the twin has them in just those places.
sub hides {
    my ($self, $what, $bytes, $places) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;

    is(_places_of($self->{twins}->stock_node, $bytes), $places, "control: on heap, $what is in: $places");
    return is(_places_of($self->node, $bytes), '', 'encrypted, it is in no file');
}

# Like btrees, for the kinds that are not sealed.
sub plain_indexes {
    my ($self, @cases) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my $node = $self->node;
    my $refusal = qr/0A000: index "\w+" would hold .* of encrypted table "t" in the clear/;

    fails_like($node, 'db', "CREATE INDEX ON t USING $_->[0]", $refusal, "$_->[0] is refused") for pairs @cases;
    my @indexes = $self->_create_indexes($ALLOW, @cases);
    is($self->sql("SELECT count(*) FROM tdeoutput.check() WHERE finding = 'index_exposes_columns'"),
        scalar @indexes, 'check() lists those that were allowed');
    $self->_same_answers('once allowed', @indexes);

    $self->{twins}->run($self->_changes(401, 500) . 'VACUUM t;' . $self->_changes(501, 550));
    $self->_same_answers('after writes and VACUUM', @indexes);

    my $key = active_key($node, 'db', 't');
    $self->sql("SELECT tde_heap.rekey('t')");
    finish_rekeying($node, 'db');
    isnt(active_key($node, 'db', 't'), $key, 'the table is re-keyed');
    $self->_same_answers('after that', @indexes);

    finish_conversions($node, "SELECT tde_heap.decrypt('t')");
    is(method_of($node, 't'), 'heap', 'the table is converted to heap');
    fails_like($node, 'db', "SELECT tde_heap.encrypt('t')", $refusal, 'the way back is refused');
    finish_conversions($node, "$ALLOW SELECT tde_heap.encrypt('t')");
    is(method_of($node, 't'), 'tde_heap', 'unless allowed');
    $self->{twins}->run($self->_changes(551, 600));
    $self->_same_answers('after the conversion', @indexes);
    return;
}

1;
