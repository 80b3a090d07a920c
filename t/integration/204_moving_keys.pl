# A database moves through every provider, under writes and with a running subscription.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/../lib";

use Background qw(wait_until while_repeating);
use Certificates qw(make_certificates);
use KeyServices qw(providers_page vault_from_page write_backlog backlog_is_read subscribe);
use Kmip;
use Nodes qw(new_node);
use Replicas qw(same_rows);
use Test::More;
use Vault;

my $folder = make_certificates();
my %services = (vault => Vault->new($folder), kmip => Kmip->new($folder));
my $node = new_node('publisher', preload => ['tdeoutput']);
my $page = providers_page($folder, %services);
my $walsender = "SELECT active_pid FROM pg_replication_slots WHERE slot_name = 'sub'";

$page->sql($node, 'postgres', $_) for 'A keyring file', 'Setting the key';
my $lagging = write_backlog($node, 'postgres', 'tde_heap');
my $subscriber = subscribe($node);
my $pid = $node->safe_psql('postgres', $walsender);
vault_from_page($page, $node, $services{vault});
$page->sql($node, 'postgres', 'KMIP');

# TRUNCATE gives the table a new key, so the writer and the stream need each principal key.
my $write = <<'SQL';
INSERT INTO t VALUES (round + 1, random());
TRUNCATE scratch;
INSERT INTO scratch VALUES (round)
SQL
$node->safe_psql('postgres',
    'CREATE TABLE scratch (id int) USING tde_heap; ALTER PUBLICATION pub ADD TABLE scratch');
$subscriber->safe_psql('postgres', 'CREATE TABLE scratch (id int)');

sub move_to {
    my ($provider) = @_;
    my $move = $page->block('sql', 'Moving to another provider') =~ s/'vault'/'$provider'/r;

    unlink "$folder/keyring" if $provider eq 'file';
    is($node->safe_psql('postgres', $move), "\n$provider", "every key has moved to $provider");
    my $rows = $node->safe_psql('postgres', 'SELECT count(*) FROM t');
    wait_until($subscriber, 'postgres', "SELECT count(*) > $rows + 3 FROM t");
    return;
}

while_repeating($node, 'postgres', $write, sub { move_to($_) for qw(vault kmip file) });
$node->wait_for_catchup('sub');
same_rows([ $subscriber, 'postgres' ], [ $node, 'postgres' ], 't', 'the subscriber has every row');
is($node->safe_psql('postgres', $walsender), $pid, 'from one walsender');

$_->stop for values %services;
$node->restart;
backlog_is_read($lagging, 'a slot from before the moves needs none of the earlier keys');

done_testing();
