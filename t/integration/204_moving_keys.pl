# A database moves from every provider to every other, under writes and with a running subscription.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/../lib";

use Background qw(wait_until while_repeating);
use Certificates qw(make_certificates);
use Files qw(write_file);
use KeyServices qw(providers_page provider_from_page configure write_backlog backlog_is_read subscribe);
use Kmip;
use Nodes qw(new_node new_standby);
use PostgreSQL::Test::Utils;
use Replicas qw(same_rows);
use Test::More;
use Vault;

my $folder = make_certificates();
my %services = (vault => Vault->new($folder), kmip => Kmip->new($folder));
my $node = new_node('publisher', preload => ['tdeoutput']);
my $page = providers_page();
my $walsender = "SELECT active_pid FROM pg_replication_slots WHERE slot_name = 'sub'";

provider_from_page($node, 'file', $folder);
$page->sql($node, 'postgres', 'Setting the key');
my $lagging = write_backlog($node, 'postgres', 'tde_heap');
my $subscriber = subscribe($node);
my $pid = $node->safe_psql('postgres', $walsender);
my $standby = new_standby('standby', $node);
my $cipher = "/usr/bin/openssl enc -aes-256-cbc -pbkdf2 -iter 1 -pass file:$folder/kms";
write_file("$folder/kms", "the service's own key");
configure($node, wrap_command => $cipher, unwrap_command => "$cipher -d");
provider_from_page($node, 'transit', $folder, $services{vault});
provider_from_page($node, $_, $folder, $services{$_}) for qw(vault kmip);
write_file($standby->data_dir . '/postgresql.auto.conf', slurp_file($node->data_dir . '/postgresql.auto.conf'));
$standby->reload;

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

    $move = "SET tde_heap.vault_mount = transit; SET tde_heap.vault_token_file = '$folder/transit.token'; $move"
      if $provider eq 'transit';
    is($node->safe_psql('postgres', $move), "\n$provider", "every key has moved to $provider");
    my $rows = $node->safe_psql('postgres', 'SELECT count(*) FROM t');
    wait_until($subscriber, 'postgres', "SELECT count(*) > $rows + 3 FROM t");

    # The standby has seen none of the calls, and has only the server's settings.
    wait_until($standby, 'postgres', "SELECT bool_and(key_provider = '$provider') FROM tde_heap.keys");
    cmp_ok($standby->safe_psql('postgres', 'SELECT count(v) FROM t'), '>', 0, 'and a standby reads');
    return;
}

# Going round five places in steps of one, two, three and four takes each way once.
my @providers = qw(file vault transit kmip command);
my @tour;
for my $step (1 .. 4) { push @tour, map { $providers[ $_ * $step % 5 ] } 1 .. 5 }
while_repeating($node, 'postgres', $write, sub { move_to($_) for @tour });
$node->wait_for_catchup('sub');
same_rows([ $subscriber, 'postgres' ], [ $node, 'postgres' ], 't', 'the subscriber has every row');
is($node->safe_psql('postgres', $walsender), $pid, 'from one walsender');

$_->stop for $standby, values %services;
unlink "$folder/kms";
$node->restart;
backlog_is_read($lagging, 'a slot from before the moves needs none of the earlier keys');

done_testing();
