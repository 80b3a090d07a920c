# Random scripts give the same results, errors, contents and streams on tde_heap as on heap.
#
# TDEOUTPUT_ROUNDS sets the number of scripts, and TDEOUTPUT_SEED the seed of the first. Each next
# script has the next seed, and stands alone. One that fails is left beside the logs.
use strict;
use warnings;

use File::Basename qw(dirname);
use Files qw(write_file);
use Nodes qw(has_lz4);
use Pgoutput qw(applied);
use RandomScript qw(random_script);
use Test::More;
use Twins qw(is_stream);

my $STEPS = 250;
my %LITTLE_MEMORY = (logical_decoding_work_mem => '64kB');
my $first_seed = $ENV{TDEOUTPUT_SEED} // 1;
my $last_seed = $first_seed + ($ENV{TDEOUTPUT_ROUNDS} // 4) - 1;
diag("seeds $first_seed to $last_seed");

my $twins = Twins->new('tde_heap', conf => <<'CONF');
tde_heap.allow_plain_indexes = on
allow_in_place_tablespaces = on
client_min_messages = warning
CONF
my @compressions = ('pglz', has_lz4($twins->stock_node) ? 'lz4' : ());
$twins->run("CREATE EXTENSION amcheck; CREATE TABLESPACE elsewhere LOCATION ''");

# Stock pgoutput of 18.3 fails an assertion when it streams some of these savepoints, on heap too.
my $streaming = $twins->stock_node->safe_psql('postgres', 'SHOW debug_assertions') eq 'on' ? 'off' : 'on';

# Each row, the stored size of each value, the number of TOAST values, and a check of each btree.
my $inspection = <<'SQL';
SELECT format('SELECT %L, id, md5(t::text), %s FROM %1$I t ORDER BY id', relname,
              string_agg(format('pg_column_size(%I)', attname), ', ' ORDER BY attnum)),
       format('SELECT count(DISTINCT chunk_id) FROM %s', reltoastrelid::regclass)
    FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped
    WHERE relnamespace = 'public'::regnamespace AND relkind = 'r'
    GROUP BY relname, reltoastrelid ORDER BY relname \gexec
SELECT count(bt_index_parent_check(c.oid, true)::text) FROM pg_class c JOIN pg_am a ON a.oid = relam
    WHERE relnamespace = 'public'::regnamespace AND relkind = 'i' AND amname = 'btree';
SQL

sub same_output {
    my ($sql, $name) = @_;
    my ($expected, $got) = map { [ split /\n/ ] } $twins->run($sql);

    is_stream($got, $expected, $name);
    return @{$expected};
}

my ($statements, $errors, $changes) = (0, 0, 0);
for my $seed ($first_seed .. $last_seed) {
    my $script = random_script($seed, $STEPS, @compressions);

    $twins->new_slots;
    subtest "seed $seed" => sub {
        my @outcomes = grep { /^-- / } same_output($script, 'results and errors');
        $statements += @outcomes;
        $errors += grep { !/^-- \d+ 00000 / } @outcomes;
        same_output($inspection, 'contents');

        # Definitions are sent again at other moments, as VACUUM finds other page counts.
        my $stream = $twins->same_stream('stream', applied => 1);
        $changes += grep { /^(?:INSERT|UPDATE|DELETE) / } @{$stream};
        $twins->same_stream(
            "binary stream with little memory and streaming $streaming",
            applied => 1,
            binary => 'true',
            proto_version => 2,
            streaming => $streaming,
            settings => \%LITTLE_MEMORY);
        $twins->same_text('text, by way of spill files', settings => \%LITTLE_MEMORY);

        my $switch = $seed % 2 ? 'off' : 'on';
        my %settings = map { ("tdeoutput.$_" => $switch) } qw(batch_sends direct_encoding);
        my ($slot) = $twins->encrypted_slots;
        my ($received, $stderr) = $slot->try_receive(settings => \%settings);
        is_stream(applied($received // []), applied($stream), "walsender, fast paths $switch")
          or diag($stderr);
    } or write_file(dirname($twins->stock_node->logfile) . "/seed_$seed.sql", $script);
}
diag("$statements statements, of which $errors failed on both sides; $changes row changes");
cmp_ok($errors, '<', $statements / 4, 'most statements succeed');

done_testing();
