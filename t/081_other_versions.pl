# The subscription of docs/consumers.md, on a stock server of each of PEER_VERSIONS, or else of
# the publisher's version.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/lib";

use Background qw(wait_until);
use Docs;
use File::Basename qw(dirname);
use Formats qw(encrypted_formats);
use Nodes qw(major_version);
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Replicas qw(same_rows);
use Sources qw(source_node);
use Test::More;

my %bindirs = map { /^PG_BINDIR_(\d+)$/ ? ($1 => $ENV{$_}) : () } keys %ENV;
if (!%bindirs) {
    my ($own) = run_command([qw(pg_config --version --bindir)]);
    %bindirs = $own =~ /^\D+(\d+).*\n(.+)/ or BAIL_OUT("pg_config printed $own");
}

sub new_subscriber {
    my ($version) = @_;
    my $node = PostgreSQL::Test::Cluster->new("subscriber_$version",
        install_path => dirname($bindirs{$version}));

    $node->init(allows_streaming => 1, extra => [ '--no-locale', '--encoding=UTF8' ]);
    $node->append_conf('postgresql.conf', <<'CONF');
shared_buffers = 16MB
max_prepared_transactions = 2
wal_retrieve_retry_interval = 100ms
CONF
    $node->start;
    like($node->safe_psql('postgres', 'SHOW server_version'), qr/^$version\./, "runs $version");
    return $node;
}

sub large_transaction {
    my ($first) = @_;
    return <<"SQL";
BEGIN;
INSERT INTO patients SELECT g, noise(g::text, 100) FROM generate_series($first, $first + 59) g;
SAVEPOINT undone;
UPDATE patients SET diagnosis = noise('undone', 100) WHERE id >= $first;
ROLLBACK TO undone;
UPDATE patients SET id = -id WHERE id = $first;
DELETE FROM patients WHERE id = $first + 1;
SQL
}

sub replicate {
    my ($publisher, $subscriber) = @_;
    my $database = $publisher->name;
    my $label = sprintf '%s, %d to %d', $database, map { major_version($_) } $publisher, $subscriber;
    my $page = Docs->new(
        'consumers',
        'host=primary.example' => $publisher->connstr,
        major_version($subscriber) < 16 ? ('streaming = parallel' => 'streaming = on') : ());
    my $same = sub {
        $publisher->wait_for_catchup('clinic');
        same_rows([ $subscriber, $database ], [ $publisher, 'clinic' ], 'patients', "$label: @_");
    };

    $publisher->safe_psql('clinic', $page->block('sql', 'Consumers') . large_transaction(100) . 'END');
    $subscriber->safe_psql('postgres', "CREATE DATABASE $database STRATEGY file_copy");
    $page->sql($subscriber, $database, 'Subscriptions');
    wait_until($subscriber, $database,
        "SELECT subtwophasestate = 'e' FROM pg_subscription WHERE subname = 'clinic'");
    $same->('the initial copy');

    $publisher->safe_psql('clinic', large_transaction(200) . 'COMMIT');
    $same->('a streamed transaction');
    wait_until($publisher, 'clinic',
        "SELECT stream_txns > 0 FROM pg_stat_replication_slots WHERE slot_name = 'clinic'");
    is( $subscriber->safe_psql($database,
            "SELECT count(*) > 0 FROM pg_stat_activity WHERE backend_type ~ 'replication parallel'"),
        (grep { major_version($_) < 16 } $publisher, $subscriber) ? 'f' : 't',
        "$label: a parallel worker applied it if both versions can");

    for my $ending (qw(ROLLBACK COMMIT)) {
        $publisher->safe_psql('clinic', large_transaction(300) . "PREPARE TRANSACTION 'large'");
        $publisher->wait_for_catchup('clinic');
        is($subscriber->safe_psql($database, 'SELECT count(*) FROM pg_prepared_xacts'),
            1, "$label: the subscriber has prepared too");
        $publisher->safe_psql('clinic', "$ending PREPARED 'large'");
        $same->("$ending PREPARED");
    }
    $subscriber->safe_psql($database, 'DROP SUBSCRIPTION clinic');
    $publisher->safe_psql('clinic', 'DROP PUBLICATION clinic; DROP TABLE patients');
    return;
}

my @subscribers = map { new_subscriber($_) } sort keys %bindirs;
for my $format (encrypted_formats()) {
    my $publisher = source_node($format, 'logical_decoding_work_mem = 64kB');
    replicate($publisher, $_) for @subscribers;
    $publisher->stop;
}

done_testing();
