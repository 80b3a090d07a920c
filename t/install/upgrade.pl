# docs/upgrading.md, from release 1.0's package to this one's, with a standby and a lagging slot.
# `make test-install` has put both packages and a copy of the server for each machine beside us.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/../lib";

use Background qw(while_repeating);
use Cwd qw(getcwd);
use Docs;
use File::Find qw(find);
use Files qw(files_containing);
use Formats qw(format_node create_database);
use Keys qw(is_erased);
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Slot;
use TdeHeap qw(encrypted_node fails_like);
use Test::More;
use Twins qw(is_stream);

my $here = getcwd();
my ($bindir) = run_command([qw(pg_config --bindir)]);
my $standby_prefix = $bindir =~ s{^\Q$here\E/primary(.*)/bin$}{$here/standby$1}r;

sub page {
    my ($machine, $package) = @_;
    return Docs->new('upgrading',
        'sudo apt install' => "dpkg --root=$here/$machine --log=/dev/null --force-not-root --force-bad-path --install",
        './dist/postgresql-15-tdeoutput_*.deb' => "$package.deb");
}

my $twin = format_node('twin', 'heap');
create_database($twin, 'db', 'heap');
sub install { my (@which) = @_; return page(@which)->shell($twin, '2. Install and restart') }

install($_, 'old') for qw(primary standby);
my $primary = encrypted_node('primary');
$_->safe_psql('db', <<'SQL') for $twin, $primary;
CREATE FUNCTION secret() RETURNS text LANGUAGE sql IMMUTABLE RETURN 'acute ' || 'lycanthropy';
CREATE TABLE patients (id int PRIMARY KEY, diagnosis text, notes text);
CREATE INDEX ON patients (diagnosis);
CREATE STATISTICS pairs ON (id % 3), diagnosis FROM patients;
INSERT INTO patients SELECT g, secret(), noise(g::text, g % 100) FROM generate_series(1, 300) g;
ANALYZE;
SQL
my ($twin_slot, $slot) = map { Slot->create($_, 'db', 'pgoutput') } $twin, $primary;

my $standby = PostgreSQL::Test::Cluster->new('standby', install_path => $standby_prefix);
$primary->backup('base');
$standby->init_from_backup($primary, 'base', has_streaming => 1);
$standby->start;

sub step { my ($heading) = @_; return page('primary', 'new')->sql($primary, 'db', $heading) }

# Rebuilding an index makes pgoutput describe its table again.
sub changes_of {
    my ($of_slot) = @_;
    return [ grep { !/^RELATION/ } @{ $of_slot->lines } ];
}

sub files_with_secret {
    my ($node, $folder) = @_;
    my @files;

    $node->safe_psql('db', 'CHECKPOINT');
    find(sub { push @files, $File::Find::name }, $node->data_dir . "/$folder");
    return files_containing('acute lycanthropy', grep { !m{/pg_wal/} } @files);
}

my $stage = 0;

sub all_is_well {
    my ($when) = @_;
    my $search = <<'SQL';
SET enable_seqscan = off;
SELECT count(*), md5(array_agg(p ORDER BY id)::text) FROM patients p WHERE diagnosis = secret();
SELECT notes FROM patients WHERE id = 99;
SQL

    $stage++;
    $_->safe_psql('db', <<"SQL") for $twin, $primary;
INSERT INTO patients VALUES (1000 + $stage, secret(), noise('stage $stage', 200));
UPDATE patients SET id = -id WHERE id = $stage + 90;
DELETE FROM patients WHERE id = $stage + 190;
CREATE TABLE passing (id int PRIMARY KEY);
INSERT INTO passing VALUES ($stage);
DROP TABLE passing;
SQL
    $primary->wait_for_catchup($standby);
    is($_->safe_psql('db', $search), $twin->safe_psql('db', $search), "$when: the ${\ $_->name} reads")
      for $primary, $standby;
    return is_stream(changes_of($slot), changes_of($twin_slot), "$when: the slot decodes from its start");
}

all_is_well('under 1.0');
fails_like($_, 'db', 'SHOW tdeoutput.version', qr/42704/, 'which knows no version') for $primary, $standby;

install('standby', 'new');
$standby->restart;
all_is_well('with a new standby');

install('primary', 'new');
all_is_well('with new files under the old library');
fails_like($primary, 'db', "ALTER EXTENSION tde_heap UPDATE", qr/42883/, 'it is too early for the update');

$primary->restart;
like($_->safe_psql('db', 'SHOW tdeoutput.version'), qr/^1\.[1-9]/, 'the new library runs') for $primary, $standby;
all_is_well('after the restart');

step('3. Update the extensions');
all_is_well('after the update');
like(step('5. Check'), qr/\|index\|.*statistics\||statistics\|.*\|index\|/s, 'control: the old indexes and statistics are listed');
cmp_ok(files_with_secret($_, 'base'), '>=', 3, "control: and hold the value on the ${\ $_->name}") for $primary, $standby;

my $rounds = while_repeating($primary, 'db', 'PERFORM FROM patients WHERE id = round % 300 FOR UPDATE',
    sub { step('4. Seal old indexes and statistics') });
cmp_ok($rounds, '>', 0, 'rows were locked meanwhile');
all_is_well('after sealing');
is(step('5. Check'), '', 'everything is covered');

$primary->safe_psql('db', "SELECT pg_drop_replication_slot('${\ $slot->name}')");
ok(is_erased($primary, 'db'), 'the old files and keys are erased');
$primary->wait_for_catchup($standby);
is(files_with_secret($_, ''), 0, "only WAL has the value on the ${\ $_->name}") for $primary, $standby;

$standby->promote;
is($standby->safe_psql('db', "INSERT INTO patients VALUES (0, secret()); SELECT count(*) FROM tde_heap.verify('patients')"),
    0, 'the standby can take over');

done_testing();
