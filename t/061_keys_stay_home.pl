# No stream carries keys, so a subscriber encrypts under its own.
use strict;
use warnings;

use Slot;
use TdeHeap qw(encrypted_node fails_like contents);
use Test::More;

my $publisher = encrypted_node('publisher', conf => 'logical_decoding_work_mem = 64kB');
my $subscriber = encrypted_node('subscriber');
my $all_keys = 'SELECT key_id FROM tde_heap.keys';

$_->safe_psql('db', <<'SQL') for $publisher, $subscriber;
CREATE TABLE keyed (id int PRIMARY KEY, n int, large text);
CREATE TABLE keyless (n int, large text);
ALTER TABLE keyless REPLICA IDENTITY FULL;
SQL

sub write_rows {
    my ($first) = @_;

    $publisher->safe_psql('db', <<"SQL");
BEGIN;
INSERT INTO keyed SELECT g, 0, noise(g::text, g % 2 * 99) FROM generate_series($first, $first + 99) g;
INSERT INTO keyless SELECT id, large FROM keyed WHERE id BETWEEN $first AND $first + 9;
UPDATE keyed SET n = n + 1 WHERE id % 3 = 0;
UPDATE keyed SET id = -id WHERE id = $first + 1;
UPDATE keyless SET n = -n WHERE n % 3 = 0;
DELETE FROM keyed WHERE id % 7 = 0;
DELETE FROM keyless WHERE n % 4 = 0;
COMMIT;
SQL
    return;
}

sub subscriber_matches {
    my ($name) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;

    $publisher->wait_for_catchup('encrypted');
    return is(contents($subscriber, 'db'), contents($publisher, 'db'), $name);
}

# Everything that writes to the key store, and enough of it to be streamed.
my @slots = map { Slot->create($publisher, 'db', $_) } qw(pgoutput tdeoutput test_decoding);
$publisher->safe_psql('db', <<'SQL');
CREATE PUBLICATION of_schema FOR TABLES IN SCHEMA tde_heap;
CREATE TABLE brief ();
TRUNCATE brief;
DROP TABLE brief;
SELECT tde_heap.set_principal_key('key ' || g % 2) FROM generate_series(1, 300) g;
VACUUM tde_heap.key_store;
INSERT INTO keyless VALUES (1, 'the only row');
SQL
for my $slot (@slots) {
    my %options =
      $slot->plugin eq 'test_decoding'
      ? ('include-rewrites' => 1)
      : (publication_names => 'pub,of_schema', messages => 'true');
    my @changes = grep { !/^(?:BEGIN|COMMIT|RELATION public\.)|TRUNCATE/ } @{ $slot->lines(%options) };

    like(join("\n", @changes), qr/\A.*public\.keyless.*the only row.*\z/,
        $slot->plugin . ' sends nothing of the key store');
}
is($publisher->safe_psql('db', 'SELECT DISTINCT schemaname FROM pg_publication_tables'),
    'public', 'no publication lists it');
fails_like($publisher, 'db', 'CREATE PUBLICATION named FOR TABLE tde_heap.key_store', qr/22023/);

write_rows(100);
$subscriber->safe_psql('db', <<"SQL");
CREATE SUBSCRIPTION encrypted CONNECTION '${\ $publisher->connstr} dbname=db' PUBLICATION pub
    WITH (streaming = on);
SQL
$subscriber->wait_for_subscription_sync($publisher, 'encrypted', 'db');
subscriber_matches('an encrypted subscriber takes the initial copy');
like(contents($subscriber, 'db'), qr/^keyed\|tde_heap\|[1-9]/, 'into encrypted tables');
write_rows(200);
subscriber_matches('and finds rows to change, with an index and without');

$_->safe_psql('db', "SELECT tde_heap.set_principal_key('next'); VACUUM FULL keyed")
  for $publisher, $subscriber;
$publisher->safe_psql('db', 'TRUNCATE keyless');
write_rows(300);
subscriber_matches('after rotations, rewrites and TRUNCATE too');

my %published = map { $_ => 1 } split /\n/, $publisher->safe_psql('db', $all_keys);
my @subscribed = split /\n/, $subscriber->safe_psql('db', "$all_keys WHERE state = 'active'");
is(scalar @subscribed, 2, 'the subscriber has a key for each table');
is_deeply([ grep { $published{$_} } @subscribed ], [], "and none of the publisher's");

done_testing();
