# A row's WAL record is found again on a standby, and on an older timeline after a promotion.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/lib";

use Formats qw(encrypted_formats run_sql);
use Nodes qw(major_version);
use PostgreSQL::Test::Cluster;
use Slot;
use Test::More;
use Twins qw(is_stream);

my %look_up = (settings => { 'tdeoutput.position_cache' => 'off' });

sub writes {
    my ($id) = @_;
    return <<"SQL";
INSERT INTO t VALUES ($id, noise('$id', 100));
COPY t (id) FROM PROGRAM 'seq ${id}01 ${id}20';
UPDATE t SET id = -id WHERE id = $id;
SQL
}

# A copy of a stopped server keeps its slots, which a base backup does not.
sub standby_with_slots {
    my ($primary) = @_;
    my $standby = PostgreSQL::Test::Cluster->new($primary->name . '_standby');

    $primary->stop;
    $primary->backup_fs_cold('cold');
    $primary->start;
    $standby->init_from_backup($primary, 'cold', has_streaming => 1);
    $standby->append_conf('postgresql.conf', 'hot_standby_feedback = on');
    $standby->start;
    return $standby;
}

for my $format (encrypted_formats()) {
    my $twins = Twins->new($format);
    my $database = $twins->database;

    $twins->run('CREATE TABLE t (id int PRIMARY KEY, v text)');
    $twins->new_slots;
    my %standby_of = map { $_->name => standby_with_slots($_) } $twins->encrypted_nodes;
    my @slots = map { Slot->existing($standby_of{ $_->node->name }, $database, $_->plugin, $_->name) }
      $twins->encrypted_slots;

    # The prepared transaction has its rows on the old timeline and its commit on the new one.
    $twins->run(writes(1) . 'SELECT pg_switch_wal(); TRUNCATE t;' . writes(2));
    $twins->run('BEGIN;' . writes(3) . "PREPARE TRANSACTION 'across';");
    $_->wait_for_catchup($standby_of{ $_->name }) for $twins->encrypted_nodes;

    if (major_version($twins->stock_node) >= 16) {
        my $expected = $twins->expected;
        is_stream($_->lines(%look_up), $expected, $_->name . ' on ' . $_->node->name) for @slots;
    }

    $_->stop for $twins->encrypted_nodes;
    my $after = writes(4) . "COMMIT PREPARED 'across'; SELECT pg_switch_wal();" . writes(5);
    run_sql($twins->stock_node, $database, 'heap', $after);
    for my $standby (values %standby_of) {
        $standby->promote;
        run_sql($standby, $database, $format, $after);
    }

    my $expected = $twins->expected;
    for my $slot (@slots) {
        my $name = $slot->name . ' on the promoted ' . $slot->node->name;
        is_stream($slot->lines(%look_up), $expected, $name);
        my ($lines, $stderr) = $slot->try_receive(%look_up);
        is_stream($lines // [], $expected, "$name, through a walsender") or diag($stderr);
    }
    $_->stop for values %standby_of;
}

done_testing();
