# What a user does first with a new installation. `make test-install` runs it after each way.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/../lib";

use Files qw(files_containing);
use Nodes qw(new_node);
use Replicas qw(same_rows);
use TdeHeap qw(encrypted_node);
use Test::More;

my $publisher = encrypted_node('publisher');
my $subscriber = new_node('subscriber');
my $table = 'CREATE TABLE patients (id int PRIMARY KEY, diagnosis text)';

$publisher->safe_psql('db', "$table; INSERT INTO patients VALUES (1, 'copied lycanthropy')");
$subscriber->safe_psql('postgres', <<"SQL");
$table;
CREATE SUBSCRIPTION clinic CONNECTION '${\ $publisher->connstr} dbname=db' PUBLICATION pub;
SQL
$subscriber->wait_for_subscription_sync($publisher, 'clinic');
$publisher->safe_psql('db', <<'SQL');
INSERT INTO patients VALUES (2, 'acute lycanthropy'), (3, noise('long', 200)), (4, 'cured');
UPDATE patients SET id = -id WHERE id = 3;
DELETE FROM patients WHERE id = 4;
SQL
$publisher->wait_for_catchup('clinic');
same_rows([ $subscriber, 'postgres' ], [ $publisher, 'db' ], 'patients', 'the rows arrive');

sub has_plaintext {
    my ($node) = @_;
    return files_containing('acute lycanthropy', glob $node->data_dir . '/pg_wal/*');
}

$_->stop for $subscriber, $publisher;
ok(!has_plaintext($publisher), "the publisher's WAL has no plaintext");
ok(has_plaintext($subscriber), "the subscriber's, of an ordinary table, has");

done_testing();
