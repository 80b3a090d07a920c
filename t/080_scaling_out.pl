# From docs/consumers.md: pg_recvlogical, slots split by row filter, and decoding on a standby.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/lib";

use Docs;
use File::Spec;
use Files qw(keyring_file);
use Nodes qw(new_standby major_version);
use Pgoutput qw(parse_recvlogical);
use PostgreSQL::Test::Utils;
use Sources;
use Test::More;

my $sources = Sources->new;
my $page = Docs->new('consumers');

$sources->run($page->block('sql', 'Consumers'));
is($page->shell($sources->node($_), 'pg_recvlogical'),
    $page->block('text', 'pg_recvlogical'), "$_: pg_recvlogical prints what the page shows")
  for $sources->formats;

sub received {
    my ($node, $slot, $publication, $end) = @_;
    my $output = $node->pg_recvlogical_upto(
        'clinic', $slot, $end, $PostgreSQL::Test::Utils::timeout_default,
        proto_version => 1,
        publication_names => $publication);
    return parse_recvlogical($output);
}

sub split_by_row_filter {
    my %changes;

    $sources->run($page->block('sql', 'Slots split by row filter') . <<'SQL');
SELECT pg_create_logical_replication_slot(name, 'pgoutput') FROM unnest('{even,odd}'::text[]) name;
INSERT INTO patients SELECT g, noise(g::text, 100) FROM generate_series(10, 19) g;
UPDATE patients SET diagnosis = 'well' WHERE id IN (10, 11);
UPDATE patients SET id = -21 WHERE id = 10;
DELETE FROM patients WHERE id = 13;
SQL
    for my $half (qw(even odd)) {
        my $lines = $sources->same("the $half half",
            sub { received($_[1], $half, $half, $_[1]->lsn('flush')) });
        $changes{$half} = join ' ', map { /^([IUD])\w+ \S+ \w\('(-?\d+)'/ ? "$1$2" : () } @{$lines};
    }
    is_deeply(
        \%changes,
        { even => 'I10 I12 I14 I16 I18 U10 D10', odd => 'I11 I13 I15 I17 I19 U11 I-21 D13' },
        'each change goes to one slot, and a row can move between them');
    return;
}

sub standby_with_slot {
    my ($primary) = @_;
    my $standby =
      new_standby($primary->name . '_standby', $primary, conf => 'hot_standby_feedback = on');

    # A copy of pg_tde's keyring would lack the principal key that a rotation makes.
    if ($primary->name eq 'pg_tde') {
        my ($shared, $copy) =
          map { File::Spec->rel2abs(keyring_file($_, 'clinic')) } $primary, $standby;
        unlink $copy and symlink $shared, $copy or BAIL_OUT("could not share the keyring: $!");
    }
    Docs->new(
        'consumers',
        'host=primary.example' => $primary->connstr,
        'host=standby.example' => $standby->connstr)->shell($primary, 'Decoding on a standby');
    return $standby;
}

# The standbys get the keys of the rewritten and the new table only through WAL.
sub decode_on_standbys {
    my %standbys = map { $_ => standby_with_slot($sources->node($_)) } $sources->formats;

    $sources->run(<<'SQL');
INSERT INTO patients VALUES (100, noise('before', 100));
:rotate;
VACUUM FULL patients;
UPDATE patients SET id = 101 WHERE id = 100;
CREATE TABLE visits (id int PRIMARY KEY, note text);
INSERT INTO visits VALUES (1, noise('visit', 100));
DELETE FROM patients WHERE id = 101;
DROP TABLE visits;
SQL
    my $lines = $sources->same(
        'a slot on a standby',
        sub {
            my ($format, $primary) = @_;
            return received($standbys{$format}, 'offload', 'pub', $primary->lsn('flush'));
        });
    is(scalar(grep { /^(?:INSERT|UPDATE|DELETE)/ } @{$lines}), 4, 'the standby sends every change');
    return;
}

split_by_row_filter();
decode_on_standbys() if major_version($sources->node('heap')) >= 16;

done_testing();
