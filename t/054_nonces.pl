# No nonce repeats under a key, even when history does.
use strict;
use warnings;

use Nodes qw(new_standby);
use PostgreSQL::Test::Cluster;
use TdeHeap qw(encrypted_node run_clients);
use Test::More;

my $node = encrypted_node('original');
my $write = "INSERT INTO t SELECT repeat('x', g * 1000) FROM generate_series(1, 5) g;";
my %ciphertexts;    # by key id and nonce

# Notes every envelope on the pages, dead ones too, and returns how many are new.
sub collect {
    my ($from) = @_;
    my $before = keys %ciphertexts;

    for (split /\n/, $from->safe_psql('db', 'TABLE envelopes')) {
        my ($key_and_nonce, $hash) = split /[|]/;
        $ciphertexts{$key_and_nonce}{$hash} = 1;
    }
    return keys(%ciphertexts) - $before;
}

$node->safe_psql('db', <<'SQL');
CREATE EXTENSION pageinspect;
CREATE TABLE t (large text);
ALTER TABLE t ALTER large SET STORAGE EXTERNAL;
CREATE VIEW envelopes AS
    SELECT encode(substr(envelope, 2, 20), 'hex') AS key_and_nonce, md5(envelope)
    FROM pg_class owner,
         LATERAL (VALUES (owner.oid::regclass, 1), (reltoastrelid, 13)) r (relation, start),
         generate_series(0, pg_relation_size(relation)::int / 8192 - 1) block,
         heap_page_items(get_raw_page(relation::text, block)),
         substr(t_data, start) envelope
    WHERE relname = 't' AND t_data IS NOT NULL;
SQL

# Identical rows under a repeated nonce would be identical envelopes, so each step is counted.
my $PER_WRITE = 5 + 2 + 3 + 3;    # the rows, and the chunks of the three that are moved out

run_clients($node, 'db', 'writers with sessions of their own',
    [qw(--connect --transactions=5)], write => $write);
is(collect($node), 20 * $PER_WRITE, 'concurrent and successive sessions use new nonces');

$node->safe_psql('db', "BEGIN; $write ROLLBACK; $write");
is(collect($node), 2 * $PER_WRITE, 'so does a transaction that is tried again');

my $standby = new_standby('standby', $node);
$standby->promote;
for my $round (1, 2) {
    $node->safe_psql('db', $write);
    is(collect($node), $PER_WRITE, "and the original, before crash $round");
    $node->stop('immediate');
    $node->start;
}
$standby->safe_psql('db', $write);
is(collect($standby), $PER_WRITE, 'and a promoted standby');

for my $name (qw(restored restored_again)) {
    my $copy = PostgreSQL::Test::Cluster->new($name);
    $copy->init_from_backup($node, 'standby');
    $copy->start;
    $copy->safe_psql('db', $write);
    is(collect($copy), $PER_WRITE, "and a backup that is $name" =~ tr/_/ /r);
    $copy->stop;
}

my %keys = map { substr($_, 0, 16) => 1 } keys %ciphertexts;
is(scalar keys %keys, 1, 'all of that was under one key');
is(scalar(grep { keys %{$_} > 1 } values %ciphertexts), 0, 'and no nonce has two ciphertexts');

done_testing();
