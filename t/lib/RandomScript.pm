# A random psql script of schemas, DML, DDL and savepoints, which is the same for the same seed.
#
# Statements may fail, but their outcome must not depend on what rightly differs from heap:
#   - Rows lie in another order, so each UPDATE and DELETE names one row.
#   - A page holds 43 bytes less of a row. Only column "a" may be MAIN or PLAIN, and no value comes
#     near the size of a page, raw or compressed.
package RandomScript;

use strict;
use warnings;

use Exporter qw(import);
use List::Util qw(pairmap);
use Storable qw(dclone);

our @EXPORT_OK = qw(random_script);

my $TABLE_COUNT = 3;

# "ids" are those that rows may have. Rollbacks restore all of this.
my $tables;
my ($counter, @savepoints, @compressions);

sub _pick { my @choices = @_; return $choices[ rand @choices ] }
sub _chance { my ($share) = @_; return rand() < $share }

sub _text {
    my $seed = ++$counter;
    return _pick(
        "''", "'short $seed'", "'short $seed'",
        "left(noise('$seed', 5), ${\ (120 + int rand 15)})",
        "noise('$seed', ${\ (1 + int rand 60)})",
        "left(noise('$seed', 130), ${\ (_pick(1950, 3900) + int rand 100)})",
        "noise('$seed', ${\ (300 + int rand 100)})",
        "repeat('$seed-', 3000)",
        "regexp_replace(noise('$seed', 80), '.{32}', '\\&\\&\\&\\&', 'g')");
}

my %FIXED_TYPES = (
    bool => sub { _pick(qw(true false)) },
    int2 => sub { int rand 30_000 },
    int8 => sub { int rand 1e15 },
    float8 => sub { _pick(rand, "'NaN'", "'-0'") },
    date => sub { "date '2000-01-01' + " . int rand 9000 },
    interval => sub { "'${\ int rand 999} days 1 second'" },
    uuid => sub { "md5('${\ ++$counter}')" },
    name => sub { "'name ${\ ++$counter}'" },
);
my %VARIABLE_TYPES = (
    text => \&_text,
    bytea => \&_text,
    numeric => sub { "'${\ int rand 1e9}.${\ int rand 1e9}'" },
    jsonb => sub { 'jsonb_build_array(' . _text() . '::text, 1)' },
    'text[]' => sub { 'ARRAY[NULL, ' . _text() . ']' },
);
my %TYPES = (%FIXED_TYPES, %VARIABLE_TYPES);

sub _type { return _pick(sort keys %{ _chance(0.5) ? \%FIXED_TYPES : \%VARIABLE_TYPES }) }

sub _value {
    my ($type) = @_;
    return '(' . (_chance(0.2) ? 'NULL' : $TYPES{$type}->()) . ")::$type";
}

sub _columns { my ($table) = @_; return (sort keys %{ $table->{types} }) }
sub _column { my ($table) = @_; return _pick(_columns($table)) }
sub _old_id { my ($table) = @_; return _pick(@{ $table->{ids} }) // 0 }

sub _new_id {
    my ($table) = @_;
    push @{ $table->{ids} }, ++$counter;
    return $counter;
}

# Only an index can keep ids unique if they are used again.
sub _any_id {
    my ($table, $share_of_old) = @_;
    return $table->{has_key} && _chance($share_of_old) ? _old_id($table) : _new_id($table);
}

# A unique text, sometimes long enough to be moved out.
sub _key { return "noise('key ${\ ++$counter}', ${\ _pick(1, 1, 1, 66)})" }

sub _row {
    my ($table, $id) = @_;
    return '(' . join(', ', $id, _key(), map { _value($table->{types}{$_}) } _columns($table)) . ')';
}

sub _column_list { my ($table) = @_; return '(' . join(', ', 'id', 'k', _columns($table)) . ')' }

sub _assignment {
    my ($table) = @_;
    my $column = _column($table);
    return _pick(
        ("$column = " . _value($table->{types}{$column})) x 4,
        "$column = t.$column",
        'k = ' . _key());
}

sub _stores {
    my ($table) = @_;
    return $table->{is_parted} ? map { "$table->{name}_$_" } 0, 1 : $table->{name};
}

sub _identity {
    my ($table) = @_;
    my @identities = 'FULL';
    push @identities, 'DEFAULT' if $table->{has_key};
    push @identities, "USING INDEX $table->{name}_k" if $table->{has_key} && !$table->{is_parted};
    my $identity = _pick(@identities);
    return map { "ALTER TABLE $_ REPLICA IDENTITY $identity" } _stores($table);
}

sub _storage {
    my ($table) = @_;
    my $column = _pick('k', grep { $VARIABLE_TYPES{ $table->{types}{$_} } } _columns($table));
    my $storage = _pick(qw(EXTERNAL EXTENDED), $column eq 'a' ? qw(MAIN MAIN PLAIN) : ());
    return "ALTER TABLE $table->{name} ALTER $column SET STORAGE $storage, "
      . "ALTER $column SET COMPRESSION ${\ _pick(@compressions)}";
}

sub _create {
    my ($table) = @_;
    my $name = $table->{name};

    %{$table} = (name => $name, has_key => _chance(0.8), is_parted => _chance(0.2), ids => []);
    $table->{types} = { a => 'text', map { ('c' . ++$counter => _type()) } 0 .. rand 9 };
    my @columns = pairmap { "$a $b" } map { $_ => $table->{types}{$_} } _columns($table);
    splice @columns, rand @columns, 0, $_
      for 'k text NOT NULL', 'id int' . ($table->{has_key} ? ' PRIMARY KEY' : '');

    my @sql = ("DROP TABLE IF EXISTS $name", "CREATE TABLE $name (${\ join ', ', @columns})");
    if ($table->{is_parted}) {
        $sql[-1] .= ' PARTITION BY HASH (id)';
        push @sql, "CREATE TABLE ${name}_$_ PARTITION OF $name FOR VALUES WITH (MODULUS 2, REMAINDER $_)"
          for 0, 1;
    }
    elsif ($table->{has_key}) {
        push @sql, "CREATE UNIQUE INDEX ${name}_k ON $name (k)";
    }
    return @sql, _identity($table), _storage($table), _insert($table);
}

sub _insert {
    my ($table) = @_;
    my $rows = join ', ', map { _row($table, _any_id($table, 0.03)) } 0 .. rand 6;
    return "INSERT INTO $table->{name} ${\ _column_list($table)} VALUES $rows";
}

sub _copy {
    my ($table) = @_;
    my $rows = join '', map { _new_id($table) . "\t$counter\t" . 'x' x rand(4000) . "\n" } 0 .. rand 20;
    return "COPY $table->{name} (id, k, a) FROM stdin;\n$rows\\.\n";
}

sub _update {
    my ($table) = @_;
    my $id = _old_id($table);
    my $assignment = _chance(0.15) ? 'id = ' . _any_id($table, 0.2) : _assignment($table);
    return "UPDATE $table->{name} t SET $assignment WHERE id = $id RETURNING md5(t::text)";
}

sub _delete {
    my ($table) = @_;
    my $id = splice(@{ $table->{ids} }, rand @{ $table->{ids} }, 1) // 0;
    return "DELETE FROM $table->{name} t WHERE id = $id RETURNING md5(t::text)";
}

sub _upsert {
    my ($table) = @_;
    my ($id, $columns) = (_any_id($table, 0.6), _column_list($table));
    my ($row, $assignment) = (_row($table, $id), _assignment($table));

    return "INSERT INTO $table->{name} AS t $columns VALUES $row ON CONFLICT (id) DO "
      . _pick('NOTHING', 'UPDATE SET a = excluded.a', "UPDATE SET $assignment")
      if $table->{has_key} && _chance(0.6);
    return "MERGE INTO $table->{name} t USING (SELECT) s ON id = $id "
      . "WHEN MATCHED THEN ${\ _pick('DELETE', qq{UPDATE SET $assignment})} "
      . "WHEN NOT MATCHED THEN INSERT $columns VALUES $row";
}

sub _select {
    my ($table) = @_;
    return "SELECT id, md5(substr(a, ${\ (1 + int rand 4000)}, ${\ int rand 4000})) "
      . "FROM $table->{name} WHERE id >= ${\ _old_id($table)} ORDER BY id LIMIT 3 "
      . _pick('', 'FOR UPDATE', 'FOR KEY SHARE');
}

sub _change_columns {
    my ($table) = @_;
    my ($alter, $column, $type) = ("ALTER TABLE $table->{name}", _column($table), _type());

    if ($column eq 'a' || _chance(0.4)) {
        $column = 'c' . ++$counter;
        $table->{types}{$column} = $type;
        return "$alter ADD $column $type DEFAULT " . _value($type),
          "$alter ALTER $column DROP DEFAULT";
    }
    if (_chance(0.5)) {
        delete $table->{types}{$column};
        return "$alter DROP $column";
    }
    $table->{types}{$column} = $type;
    return "$alter ALTER $column TYPE $type USING CASE WHEN $column IS NOT NULL THEN "
      . _value($type) . ' END';
}

sub _index {
    my ($table) = @_;
    my $column = _column($table);
    my $how = @savepoints ? '' : _pick('', 'CONCURRENTLY');
    return "CREATE INDEX $how ON ${\ _pick(_stores($table))} "
      . _pick("USING hash ($column)", "(id) WHERE $column IS NULL", '(md5(a), id)', 'USING brin (id)');
}

sub _maintain {
    my ($table) = @_;
    my $store = _pick(_stores($table));
    my @choices = (
        "ANALYZE $store", "REINDEX TABLE $store", ":rotate \\g /dev/null\n",
        "ALTER TABLE $store SET (fillfactor = ${\ _pick(20, 100)}, "
          . "toast_tuple_target = ${\ _pick(128, 2040, 4000)})");

    # Rolling a move back leaves later rows' entries in the indexes, on heap as well.
    push @choices, "ALTER TABLE $store SET TABLESPACE " . _pick(qw(elsewhere pg_default))
      if !@savepoints;
    push @choices, "CLUSTER $store USING ${store}_pkey" if $table->{has_key};
    push @choices, map { "VACUUM $_ $store" } '', 'FREEZE', 'FULL' if !@savepoints;
    # The twin is a heap already, so it needs another reason to be rewritten.
    push @choices,
      map { "ALTER TABLE $store SET ACCESS METHOD $_, ALTER id TYPE int USING id + 0" }
      _pick(':am', ':am', 'heap')
      if !$table->{is_parted};
    return _pick(@choices);
}

sub _truncate {
    my ($table) = @_;
    $table->{ids} = [];
    return "TRUNCATE $table->{name}", _insert($table);
}

sub _end_transaction {
    my $is_kept = _chance(0.75);
    my $end = $is_kept ? 'COMMIT' : 'ROLLBACK';

    $tables = $savepoints[0] if !$is_kept;
    @savepoints = ();
    return _chance(0.15) ? ("PREPARE TRANSACTION 'p'", "$end PREPARED 'p'") : $end;
}

# The first entry of @savepoints stands for BEGIN.
sub _control_transaction {
    if (!@savepoints || _chance(0.4)) {
        push @savepoints, dclone($tables);
        return $#savepoints ? "SAVEPOINT s$#savepoints" : 'BEGIN';
    }
    return _end_transaction() if !$#savepoints || _chance(0.3);

    my $level = 1 + int rand $#savepoints;
    if (_chance(0.3)) {
        $#savepoints = $level - 1;
        return "RELEASE s$level";
    }
    $#savepoints = $level;
    $tables = dclone($savepoints[-1]);
    return "ROLLBACK TO s$level";
}

my @ACTIONS = pairmap { ($a) x $b } (
    \&_insert => 12,
    \&_copy => 2,
    \&_update => 28,
    \&_delete => 9,
    \&_upsert => 10,
    \&_select => 5,
    \&_control_transaction => 16,
    \&_change_columns => 4,
    \&_storage => 2,
    \&_identity => 2,
    \&_index => 2,
    \&_maintain => 6,
    \&_truncate => 1,
    \&_create => 1);

# random_script(seed, steps, compression methods) returns the script. After each statement it
# prints a line "-- <statement number> <SQLSTATE> <rows>". See Formats::run_sql for its variables.
sub random_script {
    my ($seed, $steps, @methods) = @_;

    srand $seed;
    ($counter, @compressions) = (0, @methods);
    $tables = [ map { +{ name => "t$_" } } 1 .. $TABLE_COUNT ];
    my @statements = map { _create($_) } @{$tables};
    push @statements, _pick(@ACTIONS)->(_pick(@{$tables})) for 1 .. $steps;
    push @statements, _end_transaction() if @savepoints;
    srand;

    my $number = 0;
    return join '', "\\set ON_ERROR_STOP off\n\\set ON_ERROR_ROLLBACK on\n",
      map { s/(?<!\n)\z/;\n/r . '\echo -- ' . ++$number . " :SQLSTATE :ROW_COUNT\n" } @statements;
}

1;
