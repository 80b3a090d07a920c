# Re-keying, rotation and erasure cover indexes, and vacuum goes on while their key is away.
use strict;
use warnings;

use Background qw(start_query wait_until);
use Carp qw(croak);
use Halfway qw(await_erasure);
use Indexes qw(index_bytes check_btrees);
use Keys qw(finish_rekeying set_rate);
use Nodes qw(new_standby);
use TdeHeap qw(encrypted_node keyring_path fails_like);
use Test::More;

my $node = encrypted_node('primary', conf => <<'CONF');
wal_consistency_checking = btree
tde_heap.standby_timeout = 0
tde_heap.rekey_rate = 0
wal_keep_size = 1GB
enable_seqscan = off
enable_bitmapscan = off
CONF
my $standby = new_standby('standby', $node);

sub sql { my ($sql) = @_; return $node->safe_psql('db', $sql) }

sub rekey {
    sql("SELECT tde_heap.rekey('t')");
    finish_rekeying($node, 'db');
    return await_erasure($node);
}

# The first 16 bytes of each value on any level. Each index has one column, of a fixed length.
sub ciphertexts {
    my ($index) = @_;
    my $hex = sql(<<"SQL");
SELECT DISTINCT left(replace(data, ' ', ''), 32)
    FROM generate_series(3, pg_relation_size('$index') / 8192 - 1) block,
         LATERAL (SELECT FROM bt_page_stats('$index', block) WHERE type <> 'd') live,
         bt_page_items('$index', block)
    WHERE length(data) >= 47
SQL
    return [ map { pack 'H*', $_ } split /\n/, $hex ];
}

sub survivors {
    my ($server, $index, $ciphertexts) = @_;
    my $file = index_bytes($server, $index);
    my %blocks;

    $blocks{ substr $file, $_ * 8, 16 } = 1 for 0 .. length($file) / 8 - 2;
    return scalar grep { $blocks{$_} } @{$ciphertexts};
}

sql(<<'SQL');
CREATE EXTENSION amcheck;
CREATE EXTENSION pageinspect;
CREATE TABLE t (id int PRIMARY KEY, few int, label name);
CREATE INDEX by_few ON t (few);
CREATE INDEX by_label ON t (label) WITH (fillfactor = 30);
INSERT INTO t SELECT g, g % 20, 'label ' || g FROM generate_series(1, 6000) g;
REINDEX INDEX by_label;
SQL
my @indexes = qw(t_pkey by_few by_label);
cmp_ok(sql("SELECT level FROM bt_metap('by_label')"), '>=', 2, 'an index has three levels');
my %old = map { $_ => ciphertexts($_) } @indexes;
sql('DELETE FROM t WHERE id BETWEEN 1000 AND 4000 OR id % 10 = 0; VACUUM t');
cmp_ok(survivors($node, $_, $old{$_}), '>', @{ $old{$_} } / 3, "control: $_ has its old values") for @indexes;

my $reader = $node->background_psql('db', on_error_stop => 0);
$reader->query_safe('BEGIN; DECLARE c CURSOR FOR SELECT id FROM t ORDER BY id; FETCH c');
sql("SELECT tde_heap.rekey('t')");
finish_rekeying($node, 'db');
is($reader->query_safe('FETCH c; MOVE 2000 c; MOVE ALL c; FETCH PRIOR c') =~ s/\n/ /r, '2 5999',
    'a cursor reads on across a re-keying');
$reader->query_safe('ROLLBACK');
await_erasure($node);
sql('CHECKPOINT');
$node->wait_for_catchup($standby);
for my $server ($node, $standby) {
    is(survivors($server, $_, $old{$_}), 0, "nothing of the old key is left in $_ on the " . $server->name)
      for @indexes;
    is(check_btrees($server, 't'), 3, 'and all are whole');
}

# Since 18, this scan skips from one stored value of the first column to the next.
sql('CREATE INDEX skipped ON t (few, id); ANALYZE t');
$reader->query_safe('BEGIN; DECLARE c CURSOR FOR SELECT id FROM t WHERE id > 5990 ORDER BY few, id; FETCH c');
rekey();
is($reader->query_safe('FETCH ALL c') =~ tr/\n/ /r, '5992 5993 5994 5995 5996 5997 5998 5999', 'and across an erasure');
$reader->query_safe('CLOSE c; DECLARE c CURSOR FOR SELECT id FROM t ORDER BY id; FETCH c');
rekey();
sql('SELECT tde_heap.forget_keys()');
$reader->query('FETCH c');
like($reader->{stderr}, qr/re-keyed during a scan/, 'unless the old key is also forgotten, which is no damage');
$reader->quit;
sql('DROP INDEX skipped');

# The table's own pages go first.
set_rate($node, rekey => '400kB');
sql("SELECT tde_heap.rekey('t')");
wait_until($node, 'db', "SELECT phase = 're-encrypting indexes' FROM tde_heap.rekey_progress");
set_rate($node, rekey => '16kB');
sql("INSERT INTO t SELECT g, g % 20, 'label ' || g FROM generate_series(1001, 1999) g");
fails_like($node, 'db', 'INSERT INTO t VALUES (5999)', qr/23505/, 'a duplicate is seen under two keys');
is(sql("SELECT count(*) FROM t WHERE label > 'label 1' AND label < 'label 2'"), 1098, 'a search too');
is(sql("SELECT bt_index_check('by_label')"), '', 'and amcheck finds the order right');
fails_like($node, 'db', "SELECT bt_index_check('by_label', true)", qr/55006: .* is being re-keyed/);
sql('CREATE INDEX meanwhile ON t (few, id)');
$node->stop('immediate');
$node->start;
sql("SELECT tde_heap.cancel_rekey('t'), tde_heap.set_principal_key('second')");
set_rate($node, rekey => 0);
rekey();
$node->restart;
is(sql("SELECT count(*) FROM tde_heap.keys WHERE relation = 't'::regclass"), 1,
    'one key is left after a crash, a cancelled re-keying, a rotation and another re-keying');
is(check_btrees($node, 't'), 4, 'and it opens every entry');

# An index that no one can see yet must not keep the old key.
sql("BEGIN; CREATE INDEX prepared ON t (label, id); PREPARE TRANSACTION 'p'");
my $rekeyer = start_query($node, 'db', "SELECT tde_heap.rekey('t');");
sql("SELECT pg_sleep(0.5)");
sql("COMMIT PREPARED 'p'");
$rekeyer->query_safe('SELECT');
$rekeyer->quit;
finish_rekeying($node, 'db');
await_erasure($node);
$node->restart;
is(check_btrees($node, 't'), 5, 'an index whose build was prepared is re-keyed too');

sql('DELETE FROM t WHERE id > 100');
my $keyring = keyring_path($node);
rename $keyring, "$keyring.away" or croak "could not move the keyring: $!";
$node->restart;
my $frozen = "SELECT relfrozenxid FROM pg_class WHERE relname = 't'";
my $before = sql($frozen);
my ($status, undef, $warning) = $node->psql('db', 'VACUUM FREEZE t');
like("$status $warning", qr/^0 .*WARNING: +skipping the indexes of table "public.t"/s, 'without the key, VACUUM skips indexes');
cmp_ok(sql($frozen), '>', $before, 'and still freezes');
rename "$keyring.away", $keyring or croak "could not move the keyring: $!";
$node->restart;
sql('VACUUM t');
is(sql("SELECT reltuples FROM pg_class WHERE relname = 'by_label'"), 90, 'the next one cleans them');
is(check_btrees($node, 't'), 5, 'and leaves them whole');

done_testing();
