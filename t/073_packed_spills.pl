# Rows that are spilled in packs arrive as stock PostgreSQL sends them, in order and at their LSNs.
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

sub spilled_bytes {
    my ($slot, $settings) = @_;
    my $node = $slot->node;
    my $counter =
      "SELECT spill_bytes FROM pg_stat_replication_slots WHERE slot_name = '${\ $slot->name}'";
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
        spilled_bytes($slot, \%spilled),
        '<',
        0.8 * spilled_bytes($slot, \%unpacked),
        "$format: the rows were packed");

    $twins->new_slots;
    $twins->run($subtransactions);
    $twins->same_stream('between subtransactions', settings => \%spilled);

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
