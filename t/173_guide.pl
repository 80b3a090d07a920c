# docs/guide.md, on a plain database with a writer and a subscriber.
use strict;
use warnings;

use Background qw(while_repeating);
use Docs;
use Formats qw(format_node);
use Nodes qw(new_node);
use PostgreSQL::Test::Utils;
use TdeHeap qw(fails_like);
use Test::More;

my $node = format_node('publisher', 'tde_heap');
my $subscriber = new_node('subscriber', conf => 'wal_receiver_status_interval = 1s');
my $guide = Docs->new('guide');

sub sql { my ($sql) = @_; return $node->safe_psql('clinic', $sql) }
sub step { my ($heading) = @_; return $guide->sql($node, 'clinic', $heading) }
sub search { return $guide->shell($node, '5. Let the old bytes go') }

$_->safe_psql('postgres', <<'SQL') for $node, $subscriber;
CREATE DATABASE clinic;
\connect clinic
CREATE TABLE patients (id int PRIMARY KEY, diagnosis text, notes text);
CREATE INDEX ON patients (diagnosis);
ALTER TABLE patients ALTER notes SET STORAGE EXTERNAL;
CREATE TABLE visits (n int, reason text) PARTITION BY HASH (n);
CREATE TABLE even PARTITION OF visits FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE odd PARTITION OF visits FOR VALUES WITH (MODULUS 2, REMAINDER 1);
SQL
sql(<<'SQL');
CREATE FUNCTION secret() RETURNS text LANGUAGE sql RETURN 'acute ' || 'lycanthropy';
INSERT INTO patients SELECT g, secret(), repeat(secret(), g % 100 * 3) FROM generate_series(1, 2000) g;
INSERT INTO visits SELECT id, diagnosis FROM patients;
CREATE MATERIALIZED VIEW common AS SELECT DISTINCT diagnosis FROM patients;
CREATE STATISTICS pairs ON n, reason FROM visits;
ANALYZE;
CREATE PUBLICATION pub FOR ALL TABLES;
SQL
$subscriber->safe_psql('clinic', "CREATE SUBSCRIPTION copy CONNECTION '${\ $node->connstr} dbname=clinic' PUBLICATION pub");
$subscriber->wait_for_subscription_sync($node, 'copy', 'clinic');
cmp_ok(scalar(() = search() =~ m{/base/}g), '>=', 7, 'control: tables, TOAST, an index and statistics have the value');

my $write = 'UPDATE patients SET notes = secret() || round WHERE id = round % 2000; INSERT INTO visits VALUES (round, secret())';
my $rounds = while_repeating($node, 'clinic', $write, sub {
    step('1. Make a key');
    isnt(step('4. Check the coverage'), '', 'control: the plain database is not covered');
    step($_) for '2. Stop new plaintext', '3. Convert';
    is(step('4. Check the coverage'), '', 'the converted one is');
});
cmp_ok($rounds, '>', 0, 'the application wrote meanwhile');
fails_like($node, 'clinic', "SELECT tde_heap.decrypt('patients')", qr/42501: cannot decrypt/);

like(search(), qr{/pg_wal/}, 'control: old WAL has the value');
step('5. Let the old bytes go');
sql('INSERT INTO patients VALUES (0, secret(), repeat(secret(), 300)); ANALYZE');
my $found;
for (1 .. $PostgreSQL::Test::Utils::timeout_default) {
    $node->wait_for_catchup('copy');
    last if ($found = search()) eq 'Not found';
    sql('SELECT pg_current_xact_id(), pg_sleep(0.5)');
}
is($found, 'Not found', 'no file has it any more, though it was written again');

my $rows = 'SELECT (SELECT md5(array_agg(p ORDER BY id)::text) FROM patients p), md5(array_agg(v ORDER BY n)::text) FROM visits v';
is($subscriber->safe_psql('clinic', $rows), sql($rows), 'the subscriber has every row once');

done_testing();
