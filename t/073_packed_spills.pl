# Rows that are buffered and spilled in packs arrive as stock PostgreSQL sends them, in order and at their LSNs.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/lib";

use Formats qw(encrypted_formats);
use Test::More;
use Twins qw(is_stream);

my %spilled = (logical_decoding_work_mem => '64kB');
my %unpacked = (%spilled, 'tdeoutput.pack_spills' => 'off');

my $tables = <<'SQL';
CREATE TABLE big (id int PRIMARY KEY, v text);
CREATE TABLE plain (id int PRIMARY KEY, v text) USING heap;
CREATE TABLE whole (id int, v text);
ALTER TABLE whole REPLICA IDENTITY FULL;
SELECT pg_replication_origin_create('elsewhere_' || current_database());
SQL

my $one_transaction = <<'SQL';
INSERT INTO big SELECT g, repeat('x', g % 40) FROM generate_series(1, 1500) g;
COPY big (id) FROM PROGRAM 'seq 2001 3000';
INSERT INTO plain SELECT g, CASE WHEN g % 150 = 0 THEN noise(g::text, 100) END
    FROM generate_series(1, 500) g;
INSERT INTO big SELECT g, noise(g::text, CASE WHEN g % 60 = 0 THEN 100 ELSE g % 3 END)
    FROM generate_series(4001, 4300) g;
INSERT INTO big SELECT g, repeat('y', g % 1000) FROM generate_series(5900, 5999) g;
INSERT INTO big SELECT generate_series(2900, 3100) ON CONFLICT (id) DO UPDATE SET v = 'met';
DO $$ BEGIN
    -- By key, because the twins place their rows differently.
    FOR n IN 1..300 LOOP UPDATE big SET id = -id WHERE id = n; END LOOP;
    FOR n IN 1000..2500 LOOP DELETE FROM big WHERE id = n; END LOOP;
    FOR n IN 1..200 LOOP
        INSERT INTO whole VALUES (n, 'new'), (-n, NULL);
        UPDATE whole SET v = 'changed' WHERE id = n;
        DELETE FROM whole WHERE id = -n;
        IF n % 70 = 0 THEN
            EXECUTE format('ALTER TABLE whole ADD %I int DEFAULT %s', 'c' || n, n);
            PERFORM pg_logical_emit_message(true, 'app', 'between rows');
            INSERT INTO plain VALUES (-n);
        END IF;
    END LOOP;
END $$;
TRUNCATE big, plain, whole;
ALTER TABLE whole DROP c70, DROP c140;
SQL

# The parent's rows are neighbours in its own list, but not in the stream.
my $subtransactions = <<'SQL';
BEGIN;
INSERT INTO big SELECT generate_series(1, 1500);
DO $$ BEGIN
    FOR n IN 2001..2300 LOOP
        INSERT INTO big VALUES (n);
        BEGIN
            INSERT INTO big VALUES (-n);
            IF n % 2 = 0 THEN RAISE division_by_zero; END IF;
        EXCEPTION WHEN division_by_zero THEN NULL;
        END;
    END LOOP;
END $$;
TRUNCATE big;
COMMIT;
SQL

# A savepoint's rows are in packs of its top transaction, which outlive it and its tables.
my $undone = <<'SQL';
BEGIN;
SAVEPOINT outermost;
INSERT INTO big SELECT generate_series(1, 900);
SAVEPOINT released;
COPY big (id) FROM PROGRAM 'seq 1001 1900';
INSERT INTO big VALUES (0, noise('undone', 200));
RELEASE released;
CREATE TABLE brief (id int);
INSERT INTO brief SELECT generate_series(1, 900);
ROLLBACK TO outermost;
SAVEPOINT kept;
INSERT INTO big VALUES (0, noise('kept', 200)), (1, 'kept');
INSERT INTO big VALUES (2, 'new'), (1, 'met') ON CONFLICT (id) DO UPDATE SET v = excluded.v;
ALTER TABLE big ADD extra int DEFAULT 1;
COPY big (id) FROM PROGRAM 'seq 1001 1900';
RELEASE kept;
ALTER TABLE big DROP extra;
DELETE FROM big WHERE id = 1;
TRUNCATE big;
SQL

# Every second attempt writes only through an inner savepoint.
my $retries = <<'SQL';
DO $$ BEGIN
    INSERT INTO whole VALUES (1);
    FOR n IN 1..60 LOOP
        BEGIN
            IF n % 2 = 0 THEN INSERT INTO whole VALUES (0); END IF;
            BEGIN
                INSERT INTO whole SELECT generate_series(1, 150);
            EXCEPTION WHEN unique_violation THEN NULL;
            END;
            RAISE division_by_zero;
        EXCEPTION WHEN division_by_zero THEN NULL;
        END;
    END LOOP;
    INSERT INTO whole VALUES (2);
END $$;
SQL

# A message has the LSN of the row after it.
my $messages_among_savepoints = <<'SQL';
DO $$ BEGIN
    PERFORM setseed(0.73);
    FOR n IN 1..300 LOOP
        IF random() < 0.3 THEN PERFORM pg_logical_emit_message(true, 'app', 'outer ' || n); END IF;
        INSERT INTO whole SELECT n FROM generate_series(1, (random() * 2)::int);
        BEGIN
            INSERT INTO whole SELECT -n FROM generate_series(1, (random() * 2)::int);
            IF random() < 0.5 THEN PERFORM pg_logical_emit_message(true, 'app', 'inner ' || n); END IF;
            INSERT INTO whole SELECT 0 FROM generate_series(1, (random() * 2)::int);
        EXCEPTION WHEN division_by_zero THEN NULL;
        END;
    END LOOP;
END $$;
SQL

sub spill_counter {
    my ($slot, $name, $settings) = @_;
    my $node = $slot->node;
    my $counter =
      "SELECT $name FROM pg_stat_replication_slots WHERE slot_name = '${\ $slot->name}'";
    $node->safe_psql('postgres', "SELECT pg_stat_reset_replication_slot('${\ $slot->name}')");
    $slot->lines(settings => $settings);
    return $node->safe_psql('postgres', $counter);
}

sub positions {
    my ($slot, $database, $settings) = @_;
    my $query = $slot->query =~ s/SELECT/SELECT lsn, xid,/r;
    my $setup = join '', map { "SET $_ = '$settings->{$_}';" } keys %{$settings};
    return [ split /\n/, $slot->node->safe_psql($database, "$setup $query") ];
}

for my $format (encrypted_formats()) {
    my $twins = Twins->new($format);
    $twins->run($tables);

    $twins->new_slots;
    $twins->run("BEGIN; $one_transaction COMMIT;");
    $twins->same_stream('packed', messages => 'true', settings => \%spilled);
    $twins->same_text('packed', settings => \%spilled);
    $twins->same_stream('packed, without the position cache',
        settings => { %spilled, 'tdeoutput.position_cache' => 'off' });
    my ($slot) = $twins->encrypted_slots;
    is_stream(
        positions($slot, $format, \%spilled),
        positions($slot, $format, \%unpacked),
        "$format: each row keeps its LSN");
    cmp_ok(
        spill_counter($slot, 'spill_bytes', \%spilled),
        '<',
        0.85 * spill_counter($slot, 'spill_bytes', \%unpacked),
        "$format: the rows were packed");

    $twins->new_slots;
    $twins->run($subtransactions);
    $twins->same_stream('between subtransactions', settings => \%spilled);
    ($slot) = $twins->encrypted_slots;
    is(spill_counter($slot, 'spill_txns', \%spilled), 1, "$format: savepoints spill no files");
    cmp_ok(spill_counter($slot, 'spill_txns', \%unpacked), '>', 10, "$format: unpacked, they do");

    $twins->check('retries', $retries);
    ($slot) = $twins->encrypted_slots;
    is(spill_counter($slot, 'spill_bytes', \%spilled), 0, "$format: a rollback frees its rows");

    $twins->check('all undone', "$undone ROLLBACK; INSERT INTO whole VALUES (1);");
    $twins->check('undone savepoints', "$undone COMMIT;");
    $twins->same_stream('undone savepoints, spilled', settings => \%spilled);
    $twins->check('messages among savepoints', $messages_among_savepoints);
    $twins->same_stream('with those messages', messages => 'true');

    $twins->new_slots(two_phase => 1);
    $twins->run("$undone PREPARE TRANSACTION 'undone'; COMMIT PREPARED 'undone';");
    $twins->same_stream('undone savepoints, prepared', proto_version => 3, two_phase => 'on');

    $twins->new_slots(two_phase => 1);
    $twins->run(<<"SQL");
SELECT pg_replication_origin_session_setup('elsewhere_' || current_database());
BEGIN;
$one_transaction
PREPARE TRANSACTION 'large';
SQL
    $twins->same_stream(
        'prepared, with an origin',
        proto_version => 3,
        two_phase => 'on',
        settings => \%spilled);
    $twins->run("ROLLBACK PREPARED 'large'");
}

done_testing();
