# Keeps a re-keying in database "db" unfinished while something else happens to the server.
package Halfway;

use strict;
use warnings;

use Background qw(wait_until);
use Carp qw(croak);
use Exporter qw(import);
use Keys qw(is_erased finish_rekeying set_rate);

our @EXPORT_OK = qw(create_slow_table start_slow_rekeying reseal_more await_erasure finish_key_work);

# A row on each of 600 blocks, which last for five minutes.
sub create_slow_table {
    my ($node) = @_;

    $node->safe_psql('db', <<'SQL');
CREATE TABLE slow WITH (fillfactor = 10) AS SELECT noise(g::text, 15) FROM generate_series(1, 600) g;
SQL
    return;
}

sub start_slow_rekeying {
    my ($node) = @_;

    set_rate($node, rekey => '16kB');
    $node->safe_psql('db', "SELECT tde_heap.rekey('slow')");
    reseal_more($node);
    return;
}

sub reseal_more {
    my ($node) = @_;
    my $progress = "FROM tde_heap.rekey_progress WHERE relation = 'slow'::regclass";
    my $done = $node->safe_psql('db', "SELECT blocks_done $progress");

    wait_until($node, 'db', "SELECT blocks_done > $done $progress");
    return;
}

sub await_erasure {
    my ($node, $database) = @_;

    is_erased($node, $database // 'db') or croak 'retired keys were not erased';
    return;
}

# Afterwards each table has one key. Returns the tables whose re-keying was unfinished.
sub finish_key_work {
    my ($node) = @_;
    my $unfinished = $node->safe_psql('db', 'SELECT relation FROM tde_heap.rekey_progress');

    set_rate($node, rekey => 0);
    finish_rekeying($node, 'db');
    await_erasure($node);
    return $unfinished;
}

1;
