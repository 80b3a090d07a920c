# What is published, under which name and with which columns, is what stock pgoutput decides, also
# where its cache holds another state of the catalog than a transaction's own.
#
# TDEOUTPUT_ROUNDS and TDEOUTPUT_SEED work as for t/062.
use strict;
use warnings;

use Files qw(private_folder);
use Formats qw(format_node create_database pg_tde_is_real);
use Pgoutput qw(parse_messages);
use RandomPublishing qw(publishing_setup publishing_steps run_steps);
use Slot;
use Test::More;
use Twins qw(is_stream);

my $STEPS = 120;
my $first_seed = $ENV{TDEOUTPUT_SEED} // 1;
my $last_seed = $first_seed + ($ENV{TDEOUTPUT_ROUNDS} // 3) - 1;

sub under_open_writer {
    my ($change) = @_;
    my $rows = "SELECT i, 'SECRET', 'v' FROM generate_series";
    return [
        [ w1 => "BEGIN; INSERT INTO a $rows(1, 4) i" ],
        [ main => $change ],
        [ main => "INSERT INTO a $rows(101, 104) i" ],
        [ main => 'ALTER PUBLICATION unrelated ADD TABLE b' ],
        [ w1 => 'COMMIT' ] ];
}

my %cases = (
    column_list => under_open_writer('ALTER PUBLICATION one SET TABLE a (id, v)'),
    row_filter => under_open_writer('ALTER PUBLICATION one SET TABLE a WHERE (id % 4 <> 3)'),
    filter_of_nulls => under_open_writer('ALTER PUBLICATION one SET TABLE a WHERE (8 / coalesce(id, 0) < 9)'),
    moved_root => [
        map { [ main => $_ ] } 'ALTER PUBLICATION two SET (publish_via_partition_root)',
        'INSERT INTO root VALUES (-1), (1)', 'ALTER TABLE root SET SCHEMA hidden',
        'INSERT INTO root VALUES (-2), (-3), (-4), (2), (3), (4)' ],
    map { ("seed_$_" => publishing_steps($_, $STEPS)) } $first_seed .. $last_seed);

my %ways = (
    one => { publication_names => 'one' },
    two => { publication_names => 'two' },
    both => { publication_names => 'one,two' },
    streamed => {
        publication_names => 'one',
        proto_version => 2,
        streaming => 'on',
        settings => { logical_decoding_work_mem => '64kB' }
    });

# The messages or, where pgoutput refuses the publications, its error.
sub outcome {
    my ($slot, $way) = @_;
    my ($messages, $stderr) = $slot->try_messages(%{ $ways{$way} });
    return $messages // [ $stderr =~ /(ERROR:.*)/ ];
}

sub readable {
    my ($outcome) = @_;
    return [ '(the end)' ] if !@{$outcome};
    return $outcome->[0] =~ /^ERROR/ ? $outcome : parse_messages(@{$outcome});
}

sub in_hex { my ($outcome) = @_; return [ (map { unpack 'H*', $_ } @{$outcome}), '(the end)' ] }

my $node = format_node('publisher', 'tde_heap', preload => ['pg_tde'],
    conf => 'max_replication_slots = ' . (10 + 2 * keys %cases));
my (%slots, %with_library);
my ($steps, $failed, $rows) = (0, 0, 0);

for my $case (sort keys %cases) {
    my %states;
    for my $format (qw(heap tde_heap)) {
        my $database = "${format}_$case";
        create_database($node, $database, $format);
        $node->safe_psql($database, publishing_setup());
        $slots{$case}{$format} = Slot->create($node, $database, 'pgoutput');
        $states{$format} = run_steps($node, $database, $cases{$case});
    }
    is_deeply($states{tde_heap}, $states{heap}, "$case: the steps end alike");
    $steps += @{ $states{heap} };
    $failed += grep { $_ ne '00000' } @{ $states{heap} };
}

subtest 'a wrapper named pgoutput sees every row' => sub {
    plan skip_all => 'the wrapper is part of the stand-in for pg_tde' if pg_tde_is_real();
    my $folder = private_folder();
    my $libraries = $node->safe_psql('postgres', "SELECT setting FROM pg_config WHERE name = 'PKGLIBDIR'");

    symlink "$libraries/pg_tde.so", "$folder/pgoutput.so" or BAIL_OUT("could not link: $!");
    for my $format (qw(heap tde_heap)) {
        create_database($node, $format, $format);
        $node->safe_psql($format, 'CREATE TABLE t (id int); CREATE TABLE t_shard (id int)');
        my ($wrapped, $ours) = map { Slot->create($node, $format, $_) } qw(pgoutput tdeoutput);
        $node->safe_psql($format, 'INSERT INTO t_shard VALUES (1), (2), (3)');

        for my $case ([ $wrapped, 't' ], [ $ours, 't_shard' ]) {
            my ($slot, $table) = @{$case};
            my $lines = $slot->lines(settings => { dynamic_library_path => "$folder:\$libdir" });
            is_deeply([ grep { /^INSERT/ } @{$lines} ], [ map { "INSERT public.$table N('$_')" } 1 .. 3 ],
                $slot->name . " sends them as $table");
        }
    }
};

# Only now, since large DDL in any database leaves an empty stream in every slot.
for my $case (keys %cases) {
    for my $way (keys %ways) {
        $with_library{$case}{$way}{$_} = outcome($slots{$case}{$_}, $way) for qw(heap tde_heap);
    }
}

# Stock now decodes the very same WAL.
$node->adjust_conf('postgresql.conf', shared_preload_libraries => "'pg_tde'");
$node->restart;
for my $case (sort keys %cases) {
    for my $way (sort keys %ways) {
        my $stock = outcome($slots{$case}{heap}, $way);
        my $ours = $with_library{$case}{$way};

        $rows += grep { /^[IUD]/ } @{$stock};
        is_stream(in_hex($ours->{heap}), in_hex($stock), "$case, $way: heap, byte for byte");
        is_stream(readable($ours->{tde_heap}), readable($stock), "$case, $way: tde_heap") if $way ne 'streamed';
    }
}
diag("seeds $first_seed to $last_seed: $steps steps, of which $failed failed on both sides; $rows rows");
cmp_ok($failed, '<', $steps / 2, 'most steps succeed');
cmp_ok($rows, '>', $steps, 'and rows are published');

done_testing();
