# Native subscribers, which have neither our library nor any key.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/lib";

use Background qw(while_repeating);
use Formats qw(encrypted_formats format_node create_database);
use Replicas qw(same_rows);
use Slot;
use Test::More;

my $tables = <<'SQL';
CREATE TABLE accounts (id int PRIMARY KEY, balance bigint, note text);
CREATE TABLE events (id int, what text);
ALTER TABLE events REPLICA IDENTITY FULL;
SQL

my $writes = <<'SQL';
INSERT INTO accounts VALUES (10000 + round, round, noise(round::text, 100));
UPDATE accounts SET balance = balance + 1 WHERE id IN (round, 9999 + round);
UPDATE accounts SET id = -id WHERE id = 9998 + round;
DELETE FROM accounts WHERE id = 2000 - round;
UPDATE events SET what = 'seen' WHERE what = 'new';
INSERT INTO events VALUES (round, 'new')
SQL

my $subscriber = format_node('subscriber', 'heap');

sub subscribe {
    my ($publisher, $name, $options) = @_;

    $subscriber->safe_psql('postgres', "CREATE DATABASE $name STRATEGY file_copy");
    $subscriber->safe_psql($name, <<"SQL");
$tables
CREATE SUBSCRIPTION $name CONNECTION '${\ $publisher->connstr} dbname=source' PUBLICATION pub
    WITH ($options);
SQL
    return;
}

sub same_contents {
    my ($publisher, $name, $label) = @_;

    $publisher->wait_for_catchup($name);
    same_rows([ $subscriber, $name ], [ $publisher, 'source' ], $_, "$name, $_: $label")
      for qw(accounts events);
    return;
}

sub new_publisher {
    my ($name, $format, @preload) = @_;
    my $node =
      format_node($name, $format, preload => \@preload, conf => 'logical_decoding_work_mem = 64kB');

    create_database($node, 'source', $format);
    $node->safe_psql('source', $tables);
    return $node;
}

sub unchanged_subscription {
    my ($format) = @_;
    my $publisher = new_publisher($format, $format, $format eq 'pg_tde' ? 'tdeoutput' : ());
    my %options = (
        "${format}_default" => 'enabled',
        "${format}_streaming" => 'binary, streaming = on, two_phase');

    $publisher->safe_psql('source', <<'SQL');
INSERT INTO accounts SELECT g, 0, noise(g::text, CASE g % 50 WHEN 0 THEN 100 ELSE 1 END)
    FROM generate_series(1, 2000) g;
SQL
    my $rounds = while_repeating(
        $publisher, 'source', $writes,
        sub {
            subscribe($publisher, $_, $options{$_}) for sort keys %options;
            $subscriber->wait_for_subscription_sync(undef, undef, $_) for sort keys %options;
        });
    cmp_ok($rounds, '>', 0, 'the publisher was written to during the initial copies');
    same_contents($publisher, $_, 'initial copy under writes') for sort keys %options;

    $publisher->safe_psql('source', <<'SQL');
BEGIN;
INSERT INTO accounts SELECT g, g, noise(g::text, 100) FROM generate_series(5001, 5100) g;
SAVEPOINT undone;
DELETE FROM accounts WHERE id BETWEEN 1 AND 1000;
ROLLBACK TO undone;
PREPARE TRANSACTION 'large';
COMMIT PREPARED 'large';
VACUUM FULL accounts;
UPDATE accounts SET balance = -1 WHERE id BETWEEN 5001 AND 5010;
SQL
    for my $name (sort keys %options) {
        same_contents($publisher, $name, 'a large prepared transaction and a rewrite');
        $subscriber->safe_psql($name, "DROP SUBSCRIPTION $name");
    }
    $publisher->stop;
    return;
}

sub subscription_to_own_slot {
    my $publisher = new_publisher('not_preloaded', 'pg_tde');
    my $slot = Slot->create($publisher, 'source', 'tdeoutput', name => 'own_slot');

    subscribe($publisher, $slot->name, 'create_slot = false, copy_data = false');
    while_repeating($publisher, 'source', $writes, sub { $publisher->wait_for_catchup($slot->name) });
    same_contents($publisher, $slot->name, 'a tdeoutput slot on a server without the preload');
    return;
}

unchanged_subscription($_) for encrypted_formats();
subscription_to_own_slot();

done_testing();
