# When preloaded, we keep a wrapped copy of the keys that pg_tde frees, for as long as slots need it.
use strict;
use warnings;

use Carp qw(croak);
use Files qw(write_file);
use Keys qw(drain);
use PostgreSQL::Test::Utils;
use Test::More;
use Twins qw(is_stream);

my $twins = Twins->new('pg_tde');
my ($node) = grep { $_->name eq 'pg_tde_preloaded' } $twins->nodes;
my $directory = $node->data_dir . '/pg_tde_kept_keys';

# Rows of integers fit any key, and the rotation removes the freed entries.
$twins->run(join ';', map { "CREATE TABLE $_ (n int, large text)" } qw(dropped rewritten kept unneeded));
$twins->run('DROP TABLE unneeded');
is_deeply([ glob "$directory/*" ], [], 'without a slot, nothing is kept');
$twins->new_slots;

write_file($directory, 'in the way');
like(
    ($node->psql('pg_tde', 'DROP TABLE kept'))[2],
    qr/ERROR: +could not keep the keys .*: a file could not be written/,
    'a table is not dropped if its key cannot be kept');
unlink $directory or croak "could not remove $directory: $!";

$twins->run(<<'SQL');
INSERT INTO dropped VALUES (1), (2);
INSERT INTO rewritten VALUES (3, noise('3', 200));
INSERT INTO kept VALUES (4);
DROP TABLE dropped;
VACUUM FULL rewritten;
INSERT INTO rewritten VALUES (5);
:rotate;
ALTER TABLE rewritten ALTER n TYPE bigint;
:rotate;
SQL
$node->stop('immediate');
$node->start;

my @slots = grep { $_->node == $node } $twins->slots;
my ($unaided) = grep { $_->node != $node } $twins->encrypted_slots;
like(($unaided->try_lines)[1], qr/its key is missing/, 'control: pg_tde itself has lost the keys');
is_stream($_->lines, $twins->expected, 'with the preload, a ' . $_->plugin . ' slot decodes all')
  for grep { $_->plugin ne 'test_decoding' } @slots;

my ($copy, @others) = glob "$directory/*";
is(scalar @others, 2, 'there is a file for each transaction');
link $copy, "$directory/../watched" or croak "could not link $copy: $!";
my $slowest = pop @slots;
$node->safe_psql('pg_tde', "SELECT pg_drop_replication_slot('${\ $_->name}')") for @slots;
ok(drain($slowest, 'pg_tde', "SELECT count(*) = 0 FROM pg_sleep(0.1), pg_ls_dir('pg_tde_kept_keys')"), 'they go when the last slot has passed');
like(slurp_file("$directory/../watched"), qr/\A\0+\z/, 'overwritten');

done_testing();
