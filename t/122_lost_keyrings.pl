# A keyring that has lost lines, or lies in the wrong place, ruins no database.
use strict;
use warnings;

use File::Spec;
use Files qw(write_file);
use Keyrings qw(own_keyring keyring_setting copy_keyring);
use Keys qw(is_erased);
use Nodes qw(new_node new_standby);
use PostgreSQL::Test::Utils;
use TdeHeap qw(encrypted_node fails_like);
use Test::More;

my $node = encrypted_node('primary', conf => keyring_setting('primary'));
my $keyring = own_keyring('primary');
my $LACKS = qr/WARNING:  database "db" cannot be read without principal key "main"/;

sub set_key { my ($name) = @_; return "SELECT tde_heap.set_principal_key('$name')" }

sub restart_with {
    my ($setting) = @_;

    $node->append_conf('postgresql.conf', $setting);
    return $node->restart;
}

$node->safe_psql('db', 'CREATE TABLE t AS SELECT 1; CREATE DATABASE other');
$node->safe_psql('other', 'CREATE EXTENSION tde_heap CASCADE');
my $good = slurp_file($keyring);

subtest 'no name is made twice' => sub {
    for my $rest ('', $good =~ s/^\w+ main\n//mr, substr $good, 0, -3) {
        write_file($keyring, $rest);
        fails_like($node, 'other', "SELECT tde_heap.$_('main')", qr/42710: .*Database "db" needs the first/s)
          for qw(create_principal_key set_principal_key);
        is(slurp_file($keyring), $rest, 'and the file is left alone');
    }
    restart_with('max_worker_processes = 0');
    fails_like($node, 'other', set_key('main'), qr/42710: .*could not be asked/s, 'nor when no database can be asked');
    write_file($keyring, $good);
    $node->safe_psql('other', set_key('main 2') . '; CREATE TABLE t USING tde_heap AS SELECT 2');
    restart_with('max_worker_processes = 8');
    is($node->safe_psql('other', 'TABLE t'), 2, 'which does not stop a new name');
    $good = slurp_file($keyring);
};

subtest 'a cut line' => sub {
    for my $cut ([ 3, 'XX001|42704' ], [ 30, 'XX001' ]) {
        write_file($keyring, substr $good, 0, -$cut->[0]);
        is($node->safe_psql('db', 'CREATE TABLE u AS TABLE t; TABLE u; DROP TABLE u'), 1, 'leaves the other keys in use');
        fails_like($node, 'other', 'TABLE t', qr/(?:$cut->[1]): /, 'and only its own key is lost');
    }
    write_file($keyring, $good);
};

subtest 'a keyring that will be restored' => sub {
    write_file($keyring, $good =~ s/^\w+ main 2\n//mr);
    like(($node->psql('db', "SELECT tde_heap.create_principal_key('fresh')"))[2],
        qr/WARNING: .* lacks the principal key of database "other"/, 'takes no new key in silence');

    write_file($keyring, $good);
    $node->safe_psql('other', set_key('tenant10'));
    write_file($keyring, substr slurp_file($keyring), 0, -2);
    fails_like($node, 'db', set_key('tenant1'), qr/XX001: .*what is left of its line/s, 'and lends no key under a cut name');
    append_to_file($keyring, "0\n");
    $node->safe_psql('other', set_key('main 2'));
    write_file($keyring, $good);
};

subtest 'the log tells of a missing key' => sub {
    $node->stop;
    my $start = -s $node->logfile;
    $node->start;
    is_erased($node, $_) for qw(db other);
    unlike(slurp_file($node->logfile, $start), qr/cannot be read without/, 'not while all are there');
    my $standby = new_standby('standby', $node, conf => keyring_setting('standby'));
    ok($standby->wait_for_log($LACKS), 'when a standby starts');
    $standby->wait_for_log(qr/"other" cannot be read without/);

    copy_keyring('primary', 'standby', 'main 2');
    my $offset = -s $standby->logfile;
    $standby->promote;
    ok($standby->wait_for_log(qr/$LACKS: its key is missing/, $offset), 'when it is promoted');
    $standby->stop;
    unlike(slurp_file($standby->logfile, $offset), qr/"other" cannot be read/, 'but only of what it lacks');

    rename $keyring, "$keyring.away" or BAIL_OUT("could not move the keyring: $!");
    $node->restart;
    ok($node->wait_for_log(qr/$LACKS.*\n.*DETAIL: .*\Q$keyring\E/), 'and when a primary starts');
    rename "$keyring.away", $keyring or BAIL_OUT("could not move the keyring: $!");
};

subtest 'the data directory' => sub {
    my $data = $node->data_dir;
    write_file("$data/ring", '');
    for my $path ('base/../ring', File::Spec->rel2abs("$data/ring")) {
        restart_with("tde_heap.keyring_file = '$path'");
        fails_like($node, 'postgres', 'BEGIN; CREATE EXTENSION tde_heap CASCADE;' . set_key('new'),
            qr/55000: cannot make keyring .* in the data directory/, "gets no new keyring as $path");
    }
    is(-s "$data/ring", 0, 'so no key is there');

    write_file("$data/ring", $good);
    restart_with("tde_heap.keyring_file = 'ring'");
    is($node->safe_psql('db', set_key('rotated') . '; TABLE t'), "\n1", 'one that is there already goes on working');

    my $fresh = new_node('fresh', preload => ['tdeoutput'], conf => "tde_heap.keyring_file = 'ring'");
    fails_like($fresh, 'postgres', 'CREATE EXTENSION tde_heap CASCADE;' . set_key('main'),
        qr/55000: cannot make keyring "ring" in the data directory/, 'a new server makes none');
};

done_testing();
