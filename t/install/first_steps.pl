# The README's settings and example, on a new installation. `make test-install` runs it after each way.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/../lib";

use Docs;
use Files qw(files_containing private_folder);
use Nodes qw(new_node);
use Replicas qw(same_rows);
use Test::More;

my $readme = Docs->new('../README', '/etc/tde_heap' => private_folder());
my $publisher = new_node('publisher', conf => "wal_level = replica\n" . $readme->block('ini', 'Installing'));
my $subscriber = new_node('subscriber');
my %nodes = (publisher => $publisher, subscriber => $subscriber);
my $example = $readme->block('console', 'Example') =~ s/'\.\.\.'/\$\$${\ $publisher->connstr('postgres')}\$\$/r;

while ($example =~ /^(\w+)> +(.*)/mg) {
    my ($side, $sql) = ($1, $2);
    $nodes{$side}->safe_psql('postgres', $sql);
    $subscriber->wait_for_subscription_sync($publisher, 'clinic') if $sql =~ /SUBSCRIPTION/;
}
$publisher->wait_for_catchup('clinic');
is( $subscriber->safe_psql('postgres', 'TABLE patients'),
    join("\n", map { s/ \| /|/r } $example =~ /^ +(\d \| .*)/mg),
    'the subscriber has the rows that the README shows');

$publisher->safe_psql('postgres', <<'SQL');
INSERT INTO patients SELECT 3, string_agg(md5(g::text), '') FROM generate_series(1, 200) g;
UPDATE patients SET id = -id WHERE id = 3;
DELETE FROM patients WHERE id = 2;
SQL
$publisher->wait_for_catchup('clinic');
same_rows([ $subscriber, 'postgres' ], [ $publisher, 'postgres' ], 'patients', 'and follows other changes');

sub has_plaintext {
    my ($node) = @_;
    return files_containing('acute lycanthropy', glob $node->data_dir . '/pg_wal/*');
}

$_->stop for $subscriber, $publisher;
ok(!has_plaintext($publisher), "the publisher's WAL has no plaintext");
ok(has_plaintext($subscriber), "the subscriber's, of an ordinary table, has");

done_testing();
