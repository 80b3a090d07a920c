# pg_createsubscriber, as docs/consumers.md runs it. The new subscriber's tables stay encrypted.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/lib";

use Docs;
use Files qw(table_file files_containing);
use Formats qw(encrypted_formats);
use Nodes qw(new_standby);
use PostgreSQL::Test::Utils;
use Replicas qw(same_rows);
use Sources qw(source_node);
use Test::More;

my ($major) = (run_command([qw(postgres --version)]))[0] =~ /(\d+)/;
plan skip_all => 'pg_createsubscriber came with 17' if $major < 17;

for my $format (encrypted_formats()) {
    my $primary = source_node($format);
    $primary->safe_psql('clinic', Docs->new('consumers')->block('sql', 'Consumers') . <<'SQL');
INSERT INTO patients VALUES (1, 'copied'), (2, noise('copied', 100)), (3, 'deleted');
CREATE TABLE control (v text) USING heap;
SQL
    my $standby = new_standby("${format}_subscriber", $primary);
    $standby->stop;
    $primary->safe_psql('clinic', "INSERT INTO patients VALUES (4, 'while the standby was down')");

    # The default port of the temporary server is no choice of the test's.
    Docs->new(
        'consumers',
        'host=primary.example' => $primary->connstr,
        '/srv/standby' => join(' ', $standby->data_dir, '-s', $standby->host, '-p', $standby->port)
    )->shell($primary, 'pg_createsubscriber');
    $standby->start;

    $primary->safe_psql('clinic', <<'SQL');
INSERT INTO patients VALUES (5, 'a marker'), (6, noise('applied', 100));
INSERT INTO control VALUES ('a marker');
UPDATE patients SET id = -id WHERE id IN (1, 2);
DELETE FROM patients WHERE id = 3;
SQL
    $primary->wait_for_catchup($standby->safe_psql('clinic', 'SELECT subname FROM pg_subscription'));
    same_rows([ $standby, 'clinic' ], [ $primary, 'clinic' ], 'patients', "$format: the same rows");

    $standby->safe_psql('clinic', 'CHECKPOINT');
    my @files = map { table_file($standby, 'clinic', $_) } qw(patients control);
    is_deeply([ map { files_containing('a marker', $_) } @files ],
        [ 0, 1 ], "$format: the subscriber encrypts what it applies");
    $_->stop for $standby, $primary;
}

done_testing();
