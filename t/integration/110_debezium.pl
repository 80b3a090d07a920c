# Debezium's connector in its embedded engine, with pgoutput and the publication that it makes.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/../lib";

use Debezium qw(start_java stop_java poll parse_events comparable summary);
use Files qw(write_file);
use PostgreSQL::Test::Utils;
use Sources;
use Test::More;

my $sources = Sources->new("listen_addresses = '127.0.0.1'");
my %folders = map { $_ => $sources->node($_)->basedir } $sources->formats;
my $user = getpwuid $>;
my $seen = 0;

for my $format ($sources->formats) {
    write_file("$folders{$format}/events", '');
    write_file("$folders{$format}/engine.properties", <<"PROPERTIES");
name=$format
connector.class=io.debezium.connector.postgresql.PostgresConnector
plugin.name=pgoutput
topic.prefix=clinic
custom.metric.tags=format=$format
database.hostname=127.0.0.1
database.port=${\ $sources->node($format)->port}
database.dbname=clinic
database.user=$user
offset.storage.file.filename=$folders{$format}/offsets
offset.flush.interval.ms=0
poll.interval.ms=50
PROPERTIES
}

sub start_engines {
    start_java(
        qw(java -Xmx256m -cp test/debezium/target/classes:test/debezium/target/lib/*),
        '-Dlog4j2.configurationFile=examples/kafka-connect/log4j2.properties',
        'Capture', values %folders);
    return;
}

sub new_events {
    my ($format) = @_;
    my @lines = slurp_file("$folders{$format}/events") =~ /.+\n/g;
    return parse_events(join '', @lines[ $seen .. $#lines ]);
}

# The next events are the same for all formats, schemas included, and have these summaries.
sub expect {
    my ($name, @summaries) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;

    for my $format ($sources->formats) {
        poll("$name of $format", sub { @{ new_events($format) } >= @summaries });
    }
    $sources->same($name, sub { comparable(new_events($_[0])) });
    is_deeply(
        [ map { $_->{value} ? summary($_->{value}{payload}) : 'tombstone' } @{ new_events('heap') } ],
        \@summaries, "heap: $name");
    $seen += @summaries;
    return;
}

$sources->run(<<'SQL');
CREATE TABLE patients (id int PRIMARY KEY, age int, note text);
INSERT INTO patients VALUES (1, 30, 'short'), (2, NULL, noise('2', 200));
SQL
start_engines();
expect('the snapshot', 'r age=30 id=1 note=short', 'r age=null id=2 note=6400 long');

$sources->run(<<'SQL');
INSERT INTO patients VALUES (3, 50, noise('3', 300));
COPY patients (id, age) FROM PROGRAM 'echo 4,60; echo 5,70' (FORMAT csv);
BEGIN; INSERT INTO patients VALUES (6, 0, noise('undone', 200)); ROLLBACK;
UPDATE patients SET id = 10 WHERE id = 1;
DELETE FROM patients WHERE id = 4;
SQL
expect(
    'streaming',
    'c age=50 id=3 note=9600 long', 'c age=60 id=4 note=null', 'c age=70 id=5 note=null',
    'd id=1', 'tombstone', 'c age=30 id=10 note=short',
    'd id=4', 'tombstone');

$sources->run('UPDATE patients SET age = 51 WHERE id = 3');
expect('an unchanged TOAST value', 'u age=51 id=3 note=__debezium_unavailable_value');

$sources->run('ALTER TABLE patients REPLICA IDENTITY FULL; DELETE FROM patients WHERE id = 3');
expect('a whole old row', 'd id=3', 'tombstone');

$sources->run(<<'SQL');
ALTER TABLE patients ADD ward text DEFAULT 'east', DROP age;
UPDATE patients SET note = 'moved' WHERE id = 5;
SQL
expect('an added and a dropped column', 'u id=5 note=moved ward=east');

$sources->run(<<'SQL');
ALTER TABLE patients ALTER id TYPE bigint;
INSERT INTO patients VALUES (5000000000, 'wide', 'west');
CREATE TABLE visits (id int PRIMARY KEY, day date, data jsonb, fee numeric(6, 2), tags text[]);
INSERT INTO visits (id, day, data) VALUES (1, '1970-01-11', '[true]');
SQL
expect(
    'a rewrite and a new table',
    'c id=5000000000 note=wide ward=west',
    'c data=[true] day=10 fee=null id=1 tags=null');

# Debezium repeats the events whose offset it had not stored when it stopped.
$seen--;
for my $format ($sources->formats) {
    my $lsn = new_events($format)->[0]{value}{payload}{source}{lsn};
    poll("the offset of $format", sub { slurp_file("$folders{$format}/offsets") =~ /"lsn":$lsn\b/ });
}
$seen++;
ok(stop_java(), 'the engines stop cleanly');

$sources->run(<<'SQL');
INSERT INTO patients VALUES (20, noise('20', 200), 'north');
:rotate;
VACUUM FULL patients;
DELETE FROM patients WHERE id = 20;
SQL
$sources->node($_)->restart for $sources->formats;
start_engines();
expect('a restart from offsets', 'c id=20 note=6400 long ward=north', 'd id=20', 'tombstone');

# pg_tde cannot make this update.
for my $format (qw(heap tde_heap)) {
    $sources->node($format)->safe_psql('clinic', "UPDATE patients SET ward = 'south' WHERE id = 2");
    poll("the last event of $format", sub { @{ new_events($format) } });
}
ok(stop_java(), 'the engines stop cleanly again');
is_deeply(new_events('pg_tde'), [], 'pg_tde: no other event came');
is_deeply(
    comparable(new_events('tde_heap')),
    comparable(new_events('heap')),
    'tde_heap: an unchanged TOAST value under a full identity');
is( summary(new_events('tde_heap')->[0]{value}{payload}),
    'u id=2 note=6400 long ward=south',
    'that value needs no placeholder');

done_testing();
