# Debezium's connector in its embedded engine, with pgoutput and the publication that it makes.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/../lib";

use Background qw(wait_until while_repeating);
use Debezium qw(start_java stop_java poll parse_events comparable summary);
use Files qw(write_file);
use Keys qw(active_key set_rate);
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

sub new_lines {
    my ($format) = @_;
    my @lines = slurp_file("$folders{$format}/events") =~ /.+\n/g;
    return [ @lines[ $seen .. $#lines ] ];
}

sub new_events {
    my ($format) = @_;
    return parse_events(join '', @{ new_lines($format) });
}

# The next events are the same for all formats, schemas included, and have these summaries.
sub expect {
    my ($name, @summaries) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;

    for my $format ($sources->formats) {
        poll("$name of $format", sub { @{ new_lines($format) } >= @summaries });
    }
    my %events = map { $_ => new_events($_) } $sources->formats;
    $sources->same($name, sub { comparable($events{ $_[0] }) });
    is_deeply(
        [ map { $_->{value} ? summary($_->{value}{payload}) : 'tombstone' } @{ $events{heap} } ],
        \@summaries, "heap: $name");
    $seen += @summaries;
    return;
}

# Converts the table "beds" on the tde_heap server while a writer commits rounds, in each phase that
# can be held and after the swap. The other servers then get the same rounds with no conversion.
# Returns the summaries of their events.
sub convert_beds {
    my ($function, $method) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my $node = $sources->node('tde_heap');
    my $sql = sub { $node->safe_psql('clinic', $_[0]) };
    my $last_round = 'SELECT max(round) FROM beds';
    my $await_rounds = sub { wait_until($node, 'clinic', "SELECT ($last_round) > 2 + " . $sql->($last_round)) };
    my $write_while = sub {
        my $query = "SELECT $_[0] FROM tde_heap.conversion_progress";
        wait_until($node, 'clinic', $query);
        $await_rounds->();
        is($sql->($query), 't', "$function(): the writer commits while $_[0]");
    };
    my $first = $sql->($last_round) + 1;

    set_rate($node, conversion => '8kB');
    while_repeating($node, 'clinic', 'PERFORM pg_sleep(0.1); CALL next_round()', sub {
        my $holder = $node->background_psql('clinic');

        $holder->query_safe('BEGIN; LOCK beds IN ACCESS SHARE MODE');
        $sql->("SELECT tde_heap.$function('beds')");
        $write_while->("phase = 'copying' AND blocks_done > 0");
        set_rate($node, conversion => 0);
        $write_while->("phase = 'waiting for lock'");
        is($sql->("SELECT pg_relation_size(oid) > 0 FROM pg_class WHERE relname = 'tde_heap_copy_' || 'beds'::regclass::oid"),
            't', 'control: there is a work table with rows');
        $holder->quit;
        wait_until($node, 'clinic', 'SELECT count(*) = 0 FROM tde_heap.conversion_progress');
        $await_rounds->();
    });
    is($sql->("SELECT amname FROM pg_class JOIN pg_am a ON a.oid = relam WHERE relname = 'beds'"), $method, "the table is $method now");

    my @rounds = $first .. $sql->($last_round);
    $sources->node($_)->safe_psql('clinic', 'CALL next_round();' x @rounds) for qw(heap pg_tde);
    return map {
        (   'c id=' . (1000 + $_) . " note=6400 long round=$_",
            'u id=' . ($_ * 7 % 100 + 1) . " note=480 long round=$_",
            'd id=' . (999 + $_), 'tombstone')
    } @rounds;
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

# A plain table with a row on each block. A round changes one of those, and replaces the row that the
# last round added.
$sources->run(<<'SQL');
CREATE TABLE beds (id int PRIMARY KEY, round int, note text) USING heap WITH (fillfactor = 10);
INSERT INTO beds SELECT g, 0, noise(g::text, 15) FROM generate_series(1, 100) g UNION ALL SELECT 1000, 0, 'last';
ANALYZE beds;
CREATE PROCEDURE next_round() LANGUAGE plpgsql AS $$
DECLARE n int := (SELECT max(round) + 1 FROM beds);
BEGIN
    INSERT INTO beds VALUES (1000 + n, n, noise(n::text, 200));
    UPDATE beds SET round = n WHERE id = n * 7 % 100 + 1;
    DELETE FROM beds WHERE id = 999 + n;
END $$;
SQL
expect('a plain table', (map { "c id=$_ note=480 long round=0" } 1 .. 100), 'c id=1000 note=last round=0');
expect('an online encryption', convert_beds(encrypt => 'tde_heap'));
expect('an online decryption', convert_beds(decrypt => 'heap'));

$sources->run("INSERT INTO beds VALUES (0, 0, 'spare')");
expect('nothing more of the conversions', 'c id=0 note=spare round=0');

# Debezium repeats the events whose offset it had not stored when it stopped.
$seen--;
for my $format ($sources->formats) {
    my $lsn = new_events($format)->[0]{value}{payload}{source}{lsn};
    poll("the offset of $format", sub { slurp_file("$folders{$format}/offsets") =~ /"lsn":$lsn\b/ });
}
$seen++;
ok(stop_java(), 'the engines stop cleanly');

my @backlog = convert_beds(encrypt => 'tde_heap');
my $key = active_key($sources->node('tde_heap'), 'clinic', 'beds');
push @backlog, convert_beds(decrypt => 'heap');
ok( $sources->node('tde_heap')->poll_query_until('clinic',
        "SELECT state = 'retired' AND needed_by LIKE '%debezium%' FROM tde_heap.keys WHERE key_id = '$key'"),
    "the stopped connector's slot holds the retired key of its backlog");

$sources->run(<<'SQL');
INSERT INTO patients VALUES (20, noise('20', 200), 'north');
:rotate;
VACUUM FULL patients;
DELETE FROM patients WHERE id = 20;
SQL
$sources->node($_)->restart for $sources->formats;
start_engines();
expect('a restart from offsets, behind two conversions',
    @backlog, 'c id=20 note=6400 long ward=north', 'd id=20', 'tombstone');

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
