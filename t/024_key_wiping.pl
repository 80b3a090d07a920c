# No key is left in a process once it has finished decoding, normally or with an error.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/lib";

use Files qw(keyring_file);
use Formats qw(format_node create_database pg_tde_is_real);
use PostgreSQL::Test::Utils;
use Slot;
use Test::More;
use Walsender;

plan skip_all => 'searching a process for keys needs the stand-in for pg_tde' if pg_tde_is_real();

my $node = format_node('primary', 'pg_tde', preload => ['tdeoutput']);
create_database($node, 'wiped', 'pg_tde');
$node->safe_psql('wiped', <<'SQL');
CREATE TABLE old (opt int, id int PRIMARY KEY, v text);
CREATE TABLE probes (probe memory_probe) USING heap;
CREATE TYPE unprintable;
CREATE FUNCTION unprintable_in(cstring) RETURNS unprintable AS 'textin' LANGUAGE internal STRICT;
CREATE FUNCTION unprintable_out(unprintable) RETURNS cstring AS 'shell_out' LANGUAGE internal;
CREATE TYPE unprintable (INPUT = unprintable_in, OUTPUT = unprintable_out, LIKE = text);
CREATE TABLE failing (v unprintable);
CREATE PUBLICATION sound FOR TABLE probes;
CREATE PUBLICATION server_error FOR TABLE failing;
SQL
my @slots = map { Slot->create($node, 'wiped', $_) } qw(tdeoutput pgoutput);

sub relation_key {
    my ($relation) = @_;
    return pack 'H*',
      $node->safe_psql('wiped', "SELECT encode(stand_in_relation_key($relation), 'hex')");
}

sub probe_for {
    my ($key) = @_;
    return sprintf q{'\x%s'::memory_probe}, unpack 'H*', ~$key;
}

$node->safe_psql('wiped', 'CREATE TABLE young (v text); ALTER PUBLICATION sound ADD TABLE young');
my %keys = (
    'the principal key' => substr(slurp_file(keyring_file($node, 'wiped')), 256, 16),
    'a key from the files' => relation_key("'old'"),
    'a key from WAL' => relation_key("'young'"),
    'a TOAST key' => relation_key("(SELECT reltoastrelid FROM pg_class WHERE relname = 'young')"),
    'the key of the failing row' => relation_key("'failing'"),
);

$node->safe_psql('wiped', <<"SQL");
BEGIN;
INSERT INTO old VALUES (1, 1, 'row');
INSERT INTO young VALUES (noise('young', 100));
INSERT INTO probes VALUES (${\ probe_for($keys{'a key from WAL'})});
COMMIT;
UPDATE old SET id = 2;
INSERT INTO failing VALUES ('row');
SQL

my %endings = (
    'a normal end' => { publication => 'sound', stderr => qr/\A\z/ },
    'an undecodable row' => { publication => 'pub', stderr => qr/old key is not determined/ },
    'an error in the server' => { publication => 'sound,server_error', stderr => qr/shell type/ },
);
my @names = sort keys %keys;
my $search = 'SELECT ' . join ', ', map { probe_for($keys{$_}) } @names;

sub after_sql_function {
    my ($slot, $publications) = @_;
    my $decode = $slot->query(publication_names => $publications);
    my (undef, $stdout, $stderr) =
      $node->psql('wiped', "$decode \\g /dev/null\n$search", on_error_stop => 0);

    return ($stderr, split /\|/, $stdout);
}

# A walsender outlives its stream, and can then run SQL.
sub after_walsender {
    my ($slot, $publications) = @_;
    my $walsender = Walsender->new($node, 'wiped');
    my $error = $walsender->stream_to($node->lsn('flush'), $slot->name, $publications);

    return ($error, $walsender->select_row($search));
}

my %readers = ('an SQL function' => \&after_sql_function, 'a walsender' => \&after_walsender);

for my $slot (@slots) {
    my ($copies) =
      map { /^INSERT public\.probes N\('(\d+)'\)/ } @{ $slot->lines(publication_names => 'sound') };
    cmp_ok($copies, '>', 0, 'control: the search finds a key during decoding');

    for my $reader (sort keys %readers) {
        for my $ending (sort keys %endings) {
            my ($error, %found);
            ($error, @found{@names}) = $readers{$reader}->($slot, $endings{$ending}{publication});

            like($error, $endings{$ending}{stderr}, "$reader on ${\ $slot->name} meets $ending");
            is_deeply(\%found, { map { $_ => 0 } @names }, 'after which no key is left');
        }
    }
}

done_testing();
