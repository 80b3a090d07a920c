# Looks at tde_heap's keys from outside: in the store's file, and on a table's pages.
package Keys;

use strict;
use warnings;

use Background qw(wait_until);
use Carp qw(croak);
use Exporter qw(import);
use Files qw(table_file);
use PostgreSQL::Test::Utils;

our @EXPORT_OK = qw(active_key wrappings_of copies_on_disk is_erased drain keys_on_pages
  finish_rekeying set_rate);

sub active_key {
    my ($node, $database, $table) = @_;
    return $node->safe_psql($database,
        "SELECT key_id FROM tde_heap.keys WHERE relation = '$table'::regclass AND state = 'active'")
      || croak "$table has no active key";
}

sub _envelope_start {
    my ($key) = @_;
    return "\xE1" . reverse pack 'H*', $key;
}

# The wrapped forms of a key that the store's file holds after a checkpoint.
sub wrappings_of {
    my ($node, $database, $key) = @_;
    my $start = _envelope_start($key);

    $node->safe_psql($database, 'CHECKPOINT');
    my @found = grep { /[^\0]/ }
      slurp_file(table_file($node, $database, 'tde_heap.key_store')) =~ /\Q$start\E(.{60})/gs;
    return @found ? @found : croak "key $key is not in the store's file";
}

# With no checkpoint first.
sub copies_on_disk {
    my ($node, $database, @wrappings) = @_;
    my $file = slurp_file(table_file($node, $database, 'tde_heap.key_store'));
    return scalar grep { index($file, $_) >= 0 } @wrappings;
}

sub is_erased {
    my ($node, $database, $timeout) = @_;
    $timeout //= $PostgreSQL::Test::Utils::timeout_default;
    return $node->safe_psql($database, "SELECT tde_heap.wait_for_erasure('$timeout s')") eq 't';
}

# Moves a slot on until the query, which is run on $watched or the slot's server, returns true.
sub drain {
    my ($slot, $database, $query, $watched) = @_;
    my $advance = "SELECT pg_replication_slot_advance('${\ $slot->name}', CASE WHEN "
      . 'pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END)';

    for (1 .. 5 * $PostgreSQL::Test::Utils::timeout_default) {
        $slot->node->safe_psql($database, $advance);
        return 1 if ($watched // $slot->node)->safe_psql($database, $query) eq 't';
    }
    return 0;
}

# The ids of the keys that seal the table's row versions and TOAST chunks. Needs pageinspect.
sub keys_on_pages {
    my ($node, $database, $table) = @_;
    my $ids = $node->safe_psql($database, <<"SQL");
SELECT DISTINCT encode(substr(t_data, start, 8), 'hex')
    FROM pg_class c, LATERAL (VALUES (c.oid, 2), (nullif(c.reltoastrelid, 0), 14)) f (file, start),
         generate_series(0, pg_relation_size(file) / 8192 - 1) block,
         heap_page_items(get_raw_page(file::regclass::text, block))
    WHERE c.oid = '$table'::regclass AND t_data IS NOT NULL
SQL
    return join ' ', sort map { unpack 'H*', reverse pack 'H*', $_ } split /\n/, $ids;
}

sub finish_rekeying {
    my ($node, $database) = @_;
    return wait_until($node, $database, 'SELECT count(*) = 0 FROM tde_heap.rekey_progress');
}

# set_rate(node, 'rekey' or 'erasure', value)
sub set_rate {
    my ($node, $work, $rate) = @_;

    $node->safe_psql('postgres', "ALTER SYSTEM SET tde_heap.${work}_rate = '$rate'");
    $node->reload;
    return wait_until($node, 'postgres', "SELECT current_setting('tde_heap.${work}_rate') = '$rate'");
}

1;
