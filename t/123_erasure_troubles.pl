# Erasure under load, through recovery, and when something is in its way.
use strict;
use warnings;

use Background qw(wait_until);
use Carp qw(croak);
use Files qw(table_file files_containing);
use Keys qw(active_key wrappings_of copies_on_disk is_erased set_rate);
use PostgreSQL::Test::Utils;
use TdeHeap qw(encrypted_node fails_like);
use Test::More;

my $node = encrypted_node('troubled', conf => "restart_after_crash = on\ntde_heap.allow_plain_indexes = on");
my $data = $node->data_dir;
my $trash = "$data/base/pgsql_tmp_tde_heap_trash";
my $TRASH_SIZE = "SELECT count(*) FROM pg_ls_dir('base/pgsql_tmp_tde_heap_trash')";
my $links = 0;

sub sql { my ($sql) = @_; return $node->safe_psql('db', $sql) }

sub restart_with {
    my ($setting) = @_;

    $node->append_conf('postgresql.conf', $setting);
    return $node->restart;
}

# Returns a second name for the index's file, which shows what becomes of its blocks.
sub new_table {
    my ($name, $kind) = @_;
    my $link = "$data/../watched_" . ++$links;

    sql(<<"SQL");
CREATE ${\ ($kind // '')} TABLE $name (v text);
CREATE INDEX ${name}_v ON $name USING spgist (v);
INSERT INTO $name SELECT g || 'SECRET' FROM generate_series(1, 20000) g;
SQL
    $kind ? $node->restart : sql('CHECKPOINT');
    link table_file($node, 'db', "${name}_v"), $link or croak "could not link: $!";
    files_containing('SECRET', $link) or croak 'the index has no plaintext to lose';
    return $link;
}

sub is_zeros {
    my ($path, $name) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return ok(scalar(slurp_file($path) =~ /\A\0+\z/), $name);
}

subtest 'an unlogged table' => sub {
    my $index = new_table('u', 'UNLOGGED');
    $node->restart;
    ok(is_erased($node, 'db'), 'leaves no work after a clean restart');
    is(sql("SET enable_seqscan = off; SELECT v FROM u WHERE v = '77SECRET'"), '77SECRET', 'and keeps its index');
    $node->stop('immediate');
    $node->start;
    is_erased($node, 'db') or croak 'the trash stays';
    is_zeros($index, 'which is overwritten when recovery resets it');
    is(sql("INSERT INTO u VALUES ('new'); SET enable_seqscan = off; SELECT v FROM u WHERE v > ''"), 'new', 'the new one works');

    $index = new_table('w', 'UNLOGGED');
    my $offset = -s $node->logfile;
    my $session = $node->background_psql('db');
    kill 'KILL', $session->query_safe('SELECT pg_backend_pid()');
    $node->wait_for_log(qr/ready to accept connections/, $offset);
    $session->{run}->kill_kill;
    is_erased($node, 'db') or croak 'the trash stays';
    is_zeros($index, 'also when the postmaster survives the crash');
};

subtest 'an open file' => sub {
    unlink new_table('t');
    open my $file, '<', table_file($node, 'db', 't_v') or croak "could not open the index: $!";
    cmp_ok((stat $file)[12], '>', 0, 'control: it has blocks');
    sql('DROP TABLE t');
    wait_until($node, 'db', "SELECT ($TRASH_SIZE) = 0");
    is_erased($node, 'db') or croak 'the trash stays';
    is(-s $file || 0, 0, 'does not keep them');
    close $file or croak "could not close the index: $!";
};

set_rate($node, erasure => '8kB');

subtest 'an unreadable trash' => sub {
    my ($first) = map { new_table($_) } qw(t t2);
    sql('DROP TABLE t');
    chmod 0, $trash;
    fails_like($node, 'db', "SELECT tde_heap.wait_for_erasure('1 min')", qr/58030: could not list the trash/, 'is not taken for empty');
    is(($node->psql('db', 'DROP TABLE t2'))[2], '', 'and no file is removed without erasure for its sake');
    $node->wait_for_log(qr/could not erase a dropped file/);
    sql('SELECT pg_sleep(2.5)');
    is(scalar(() = slurp_file($node->logfile) =~ /could not erase a dropped file/g), 1, 'the log says so once');
    chmod oct 700, $trash;

    ok(files_containing('SECRET', $first), 'control: the first file still waits');
    $node->stop;
    $node->set_standby_mode;
    $node->start;
    set_rate($node, erasure => 0);
    wait_until($node, 'db', "SELECT ($TRASH_SIZE) = 0");
    is_zeros($first, 'until a server that has become a standby overwrites it');
    $node->append_conf('postgresql.conf', 'tde_heap.standby_timeout = 0');
    $node->reload;
    $node->promote;
};

my $TRUNCATIONS = q{DO $$ BEGIN FOR i IN 1..%d LOOP TRUNCATE small; COMMIT; END LOOP; END $$};
sql('CREATE TABLE small (v point)' . '; CREATE INDEX ON small USING gist (v)' x 20);

set_rate($node, erasure => '8kB');
sql(sprintf $TRUNCATIONS, 60);
ok($node->poll_query_until('db', "SELECT ($TRASH_SIZE) <= 256"), 'the throttle gives way when files come faster than they go');
set_rate($node, erasure => 0);
is_erased($node, 'db') or croak 'the trash stays';

for my $room (1, 0) {
    subtest "with room for $room of our two workers" => sub {
        my $offset = -s $node->logfile;
        my $complaint = qr/WARNING:  erasure and re-keying wait for a background worker slot/;
        restart_with('max_worker_processes = ' . ($room + 1));
        ok($node->wait_for_log($complaint, $offset), 'the log says so');

        my @wrapped = wrappings_of($node, 'db', active_key($node, 'db', 'u'));
        sql("SELECT tde_heap.set_principal_key('with $room')");
        is(copies_on_disk($node, 'db', @wrapped), scalar @wrapped, 'control: a rotation leaves the old wrapping');
        ok(is_erased($node, 'db'), 'wait_for_erasure() returns true');
        is(copies_on_disk($node, 'db', @wrapped), 0, 'only when that is gone');

        sql('TRUNCATE small');
        my (undef, $result, $warning) = $node->psql('db', "SELECT tde_heap.wait_for_erasure('0.5 s')");
        is($result, 'f', 'and false while a key is retired');
        like($warning, $complaint, 'with the reason');
        like(sql("SELECT needed_by FROM tde_heap.keys WHERE state = 'retired'"), qr/no background worker/, 'which the view gives too');
        if ($room == 0) {
            sql(sprintf $TRUNCATIONS, 220);
            cmp_ok(sql($TRASH_SIZE), '<=', 4096 + 64, 'even so the trash has a bound');
        }
        restart_with('max_worker_processes = 8');
        ok(is_erased($node, 'db'), 'with room, all is made up for');
    };
}

done_testing();
