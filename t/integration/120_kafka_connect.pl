# examples/kafka-connect, run as docs/debezium.md says, with a connector for each format.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/../lib";

use Debezium qw(start_java stop_java poll parse_events comparable summary);
use Docs;
use Files qw(write_file);
use IO::Socket::INET;
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Sources;
use Test::More;

my $sources = Sources->new("listen_addresses = '127.0.0.1'");
my $example_node = $sources->node('tde_heap');
my $folder = $example_node->basedir;
my $page = Docs->new('debezium', 'kafka-state' => "$folder/state");
my $consumers = Docs->new('consumers');
my @ports = qw(BROKER_PORT CONTROLLER_PORT CONNECT_PORT);

local @ENV{@ports} = map { PostgreSQL::Test::Cluster::get_free_port() } @ports;
local $ENV{PGPORT} = $example_node->port;

# The example's connector reads tde_heap into the topics "clinic.*".
sub prefix { my ($format) = @_; return $format eq 'tde_heap' ? 'clinic' : $format }

sub connector_file {
    my ($name, $settings) = @_;
    write_file("$folder/$name.properties",
        slurp_file('examples/kafka-connect/clinic.properties') . $settings);
    return "$folder/$name.properties";
}

# Waits until a topic has that many events, not counting tombstones.
sub events {
    my ($prefix, $count) = @_;
    my $reader = Docs->new('debezium', 'clinic.public' => "$prefix.public");
    my $events;

    poll(
        "$count events of $prefix",
        sub {
            # kcat fails until the broker is up and has the topic.
            my $output = eval { $reader->shell($example_node, 'Kafka Connect', 2) } // '';
            $events = parse_events("$output\n");
            return @{$events} >= $count;
        });
    $_->{source}{name} = 'clinic' for @{$events};
    return $events;
}

sub summaries {
    my ($prefix, $count) = @_;
    return [ map { summary($_) } @{ events($prefix, $count) } ];
}

$sources->run(
    join "\n",
    $consumers->block('sql', 'Consumers'),
    $consumers->block('sql', 'Slots split by row filter'),
    $page->block('sql', 'The server'),
    "INSERT INTO patients VALUES (1, 'gout'), (2, noise('2', 200))");

my @connectors = (
    connector_file('even', $page->block('properties', 'Several connectors')),
    map { connector_file($_, "name=$_\ntopic.prefix=$_\ndatabase.port=" . $sources->node($_)->port) }
      grep { $_ ne 'tde_heap' } $sources->formats);

# With exec, the signal that stops the example reaches it.
my $command = $page->block('sh', 'Kafka Connect') =~ s/^(?=examples)/exec /mr;
start_java('bash', '-ec', "$command @connectors");

my @snapshot = ('r diagnosis=gout id=1', 'r diagnosis=6400 long id=2');
is_deeply(summaries(prefix($_), 2), \@snapshot, "$_: the snapshot is in Kafka") for $sources->formats;
events('even', 1);

$sources->run(<<'SQL');
INSERT INTO patients VALUES (3, noise('3', 300)), (4, 'scurvy');
UPDATE patients SET diagnosis = 'well' WHERE id = 1;
DELETE FROM patients WHERE id = 2;
SQL
my @changes =
  ('c diagnosis=9600 long id=3', 'c diagnosis=scurvy id=4', 'u diagnosis=well id=1', 'd id=2');
is_deeply(summaries('clinic', 6), [ @snapshot, @changes ], 'changes follow the snapshot');
$sources->same('the topic', sub { comparable(events(prefix($_[0]), 6)) });
is_deeply(
    summaries('even', 3),
    [ grep { /id=[24]/ } @snapshot, @changes ],
    'a connector with a row filter gets its half');

sub listening {
    return grep { IO::Socket::INET->new("127.0.0.1:$ENV{$_}") } @ports;
}
is_deeply([ listening() ], \@ports, 'the example has its ports');
stop_java('TERM');
is_deeply([ listening() ], [], 'and leaves nothing running');

$page->sql($example_node, 'clinic', 'Kafka Connect');
is($example_node->safe_psql('clinic', 'SELECT slot_name FROM pg_replication_slots'),
    'even', "the page's command drops the example's slot");

done_testing();
