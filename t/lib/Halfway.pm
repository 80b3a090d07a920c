# Keeps a re-keying in database "db" unfinished while something else happens to the server.
package Halfway;

use strict;
use warnings;

use Background qw(wait_until);
use Carp qw(croak);
use Exporter qw(import);
use PostgreSQL::Test::Utils;

our @EXPORT_OK = qw(create_slow_table start_slow_rekeying reseal_more await_erasure finish_key_work);

sub _set_rate {
    my ($node, $rate) = @_;

    $node->safe_psql('db', "ALTER SYSTEM SET tde_heap.rekey_rate = $rate; SELECT pg_reload_conf()");
    wait_until($node, 'db', "SELECT setting = '$rate' FROM pg_settings WHERE name ~ 'rekey_rate'");
    return;
}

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

    _set_rate($node, 2);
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
    my $wait = "SELECT tde_heap.wait_for_erasure('$PostgreSQL::Test::Utils::timeout_default s')";

    $node->safe_psql($database // 'db', $wait) eq 't' or croak 'retired keys were not erased';
    return;
}

# Afterwards each table has one key. Returns the tables whose re-keying was unfinished.
sub finish_key_work {
    my ($node) = @_;
    my $unfinished = $node->safe_psql('db', 'SELECT relation FROM tde_heap.rekey_progress');

    _set_rate($node, 0);
    wait_until($node, 'db', 'SELECT count(*) = 0 FROM tde_heap.rekey_progress');
    await_erasure($node);
    return $unfinished;
}

1;
