# Follows docs/migrating.md while an application writes, to another server and within one.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/lib";

use Background qw(wait_until);
use Docs;
use Files qw(private_folder write_file);
use Formats qw(format_node create_database);
use IPC::Run;
use PostgreSQL::Test::Utils;
use Replicas qw(same_rows);
use Test::More;

# The key of "wards" follows a column that may be NULL, and "visits" has no key.
my $schema = <<'SQL';
CREATE TABLE patients (id serial PRIMARY KEY, diagnosis text);
CREATE TABLE wards (beds int, id int PRIMARY KEY);
INSERT INTO wards VALUES (0, 1), (NULL, 2);
CREATE SCHEMA "Front desk";
CREATE TABLE "Front desk".visits (id bigint GENERATED ALWAYS AS IDENTITY, note text);
INSERT INTO patients (diagnosis) SELECT noise(g::text, 1 + 99 * (g % 10 / 9))
    FROM generate_series(1, 200) g;
SQL

my $directory = private_folder();
write_file("$directory/application.sql", <<'SQL');
BEGIN;
INSERT INTO patients (diagnosis) VALUES (noise(random()::text, 100));
UPDATE patients SET id = -id WHERE id = (SELECT min(id) FROM patients WHERE id > 0);
DELETE FROM patients WHERE id = (SELECT max(id) - 3 FROM patients) AND id % 2 = 0;
UPDATE wards SET beds = beds + 1;
UPDATE "Front desk".visits SET note = 'seen' WHERE note = 'new';
INSERT INTO "Front desk".visits (note) VALUES ('new');
COMMIT;
SQL

sub wait_for_more_visits {
    my ($node, $database) = @_;
    my $count = 'SELECT count(*) FROM "Front desk".visits';
    wait_until($node, $database, "SELECT ($count) > " . $node->safe_psql($database, $count));
    return;
}

sub migrate {
    my ($label, $old, $new) = @_;
    my $page = Docs->new('migrating',
        'host=old.example' => $old->connstr,
        'host=new.example' => $new->connstr);
    local @ENV{qw(OLD NEW)} = $page->block('sh', 'Moving off `tde_heap_basic`') =~ /'(.*)'/g;

    create_database($old, 'clinic', 'pg_tde');
    $old->safe_psql('clinic', "DROP PUBLICATION pub; $schema");
    my @pgbench = (qw(pgbench --no-vacuum --rate=50 --time=600 -f), "$directory/application.sql");
    my $application = IPC::Run::start([ @pgbench, $ENV{OLD} ], \undef, '>&', \my $output);
    wait_for_more_visits($old, 'clinic');

    $page->shell($old, '1. Make the new database');
    is( $page->shell($old, '2. Publish the old one', 1),
        qq{public.wards|identity_not_decodable\n"Front desk".visits|no_key},
        "$label: the tables that need care are listed");
    $old->safe_psql('clinic', 'ALTER TABLE "Front desk".visits REPLICA IDENTITY FULL');
    $page->shell($old, '2. Publish the old one', 2);
    $page->shell($old, '3. Copy, then follow', 1);
    wait_for_more_visits($old, 'clinic');
    $page->shell($old, '3. Copy, then follow', 2);
    wait_for_more_visits($new, 'clinic_new');
    $page->shell($old, '4. Switch');
    $application->finish;
    like($output, qr/administrator command/, "$label: the application wrote until the switch");

    same_rows([ $new, 'clinic_new' ], [ $old, 'clinic' ], $_, "$label: $_ has the same rows")
      for 'patients', 'wards', '"Front desk".visits',
      '(SELECT sequencename, last_value FROM pg_sequences)';
    is( $new->safe_psql('clinic_new', <<'SQL'), 'tde_heap|3',
SELECT amname, count(*) FROM pg_stat_user_tables JOIN pg_class c ON c.oid = relid
    JOIN pg_am a ON a.oid = relam WHERE relkind = 'r' GROUP BY 1
SQL
        "$label: the tables are tde_heap");
    is($old->safe_psql('postgres', 'SELECT count(*) FROM pg_replication_slots'),
        0, "$label: no slot is left");
    like(
        ($old->psql('clinic', 'DELETE FROM patients'))[2],
        qr/read-only transaction/, "$label: the old database takes no writes");
    $new->safe_psql('postgres', 'DROP DATABASE clinic_new');
    return;
}

my $both = format_node('both', 'tde_heap', preload => ['pg_tde']);
migrate('to another server', format_node('not_preloaded', 'pg_tde'), $both);
migrate('within a server', $both, $both);

done_testing();
