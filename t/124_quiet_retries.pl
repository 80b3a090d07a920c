# Work that fails again and again is logged once, and tried less and less often.
use strict;
use warnings;

use Background qw(wait_until);
use Files qw(write_file);
use Keys qw(finish_rekeying);
use PostgreSQL::Test::Utils;
use TdeHeap qw(encrypted_node keyring_path);
use Test::More;

my $node = encrypted_node('retrying', conf => "tde_heap.rekey_rate = 0\nmax_locks_per_transaction = 256");
my $keyring = keyring_path($node);

sub sql { my ($sql) = @_; return $node->safe_psql('db', $sql) }

sub count_in_log {
    my ($pattern, $offset) = @_;
    return scalar(() = slurp_file($node->logfile, $offset) =~ /$pattern/g);
}

sql(<<'SQL');
CREATE TABLE parted (id int) PARTITION BY LIST (id);
SELECT format('CREATE TABLE part_%s PARTITION OF parted FOR VALUES IN (%1$s)', g) FROM generate_series(1, 200) g \gexec
INSERT INTO parted SELECT generate_series(1, 200);
CREATE DATABASE left_out;
SQL

# A partial restore leaves such a database with files of zeros.
my $map = $node->data_dir . '/base/' . sql("SELECT oid FROM pg_database WHERE datname = 'left_out'") . '/pg_filenode.map';
my $offset = -s $node->logfile;
$node->stop;
write_file($map, "\0" x -s $map);
$node->start;

my $session = $node->background_psql('db');
$session->query_safe("BEGIN; SELECT tde_heap.rekey('parted')");
rename $keyring, "$keyring.away" or BAIL_OUT("could not move the keyring: $!");
$session->query_safe('COMMIT');
$session->quit;
wait_until($node, 'db', "SELECT count(*) = 200 FROM tde_heap.rekey_progress WHERE last_error ~ 'key source is unreadable'");
sql('SELECT pg_sleep(9)');
is(count_in_log('ERROR:  could not re-key', $offset), 1, 'a keyring that is away is one error for 200 tables');
is(count_in_log('FATAL:  relation mapping file', $offset), 1, 'and so is a database that cannot be opened');

my @times = map { $node->safe_psql('db', "SELECT extract(epoch FROM timestamptz '$_')") }
  slurp_file($node->logfile, $offset) =~ /^(\S+ \S+ \S+) .*"tde_heap worker".*exit code 1/mg;
cmp_ok($times[-1] - $times[-2], '>', 3, 'which is tried at growing intervals');

rename "$keyring.away", $keyring or BAIL_OUT("could not move the keyring: $!");
finish_rekeying($node, 'db');
is(sql('SELECT count(*) FROM parted'), 200, 'the re-keying goes on by itself');

my @files = map { $node->data_dir . "/$_" } split /\n/,
  sql("SELECT pg_relation_filepath(relid) FROM pg_partition_tree('parted') WHERE isleaf");
$node->stop;
for my $file (@files) {
    my $bytes = slurp_file($file);
    vec($bytes, length($bytes) - 20, 8) ^= 1;
    write_file($file, $bytes);
}
$node->start;
sql("SELECT tde_heap.rekey('parted')");
wait_until($node, 'db', "SELECT count(*) = 0 FROM tde_heap.rekey_progress WHERE phase = 'queued'");
wait_until($node, 'db', 'SELECT count(last_error) > 120 FROM tde_heap.rekey_progress');
$offset = -s $node->logfile;
sql('SELECT pg_sleep(5)');
cmp_ok(count_in_log('ERROR:', $offset), '<', 3, 'errors of 200 damaged tables are not repeated either');

done_testing();
