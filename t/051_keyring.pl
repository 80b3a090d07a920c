# How the keyring is made, and what happens while it is not as it should be.
use strict;
use warnings;

use Files qw(private_folder write_file);
use Formats qw(create_database);
use Nodes qw(new_node);
use PostgreSQL::Test::Utils;
use Slot;
use TdeHeap qw(encrypted_node keyring_path fails_like);
use Test::More;
use Twins qw(is_stream);

my $node = encrypted_node('keyring');
my $keyring = keyring_path($node);

sub mode_of {
    my ($path) = @_;
    return sprintf '%o', (stat $path)[2] & oct 777;
}

sub notices {
    my ($sql) = @_;
    return ($node->psql('db', $sql, on_error_die => 1))[2];
}

sub point_at {
    my ($path) = @_;

    $node->append_conf('postgresql.conf', "tde_heap.keyring_file = '$path'");
    $node->reload;
    $node->poll_query_until('db', "SELECT current_setting('tde_heap.keyring_file') = '$path'")
      or BAIL_OUT('the setting was not reloaded');
    return;
}

sub making_keys {
    is(mode_of($keyring), '600', 'a new keyring is private');
    for my $function (qw(create_principal_key set_principal_key)) {
        like(
            notices("SELECT tde_heap.$function('by $function')"),
            qr/NOTICE: .*HINT:  Back up keyring "\Q$keyring\E".*standby/s,
            "$function asks for a backup");
    }
    my $before = slurp_file($keyring);
    is(notices("SELECT tde_heap.set_principal_key('main')"), '', 'a known key needs none');
    like(notices("SELECT tde_heap.create_principal_key('main')"), qr/already exists/, 'and stays');
    fails_like($node, 'db', "SELECT tde_heap.set_principal_key($_)", qr/220(?:23|04)/)
      for 'NULL', "''", "E'two\\nlines'", "' padded '", "repeat('n', 256)";
    is(slurp_file($keyring), $before, 'none of which touches the keyring');

    write_file("$keyring.new", 'left by a crash');
    chmod oct 644, $keyring, "$keyring.new";
    $node->safe_psql('db', "SELECT tde_heap.create_principal_key(U&'cl\\00E9 # 1')");
    is(mode_of($keyring), '600', 'a rewritten keyring is private too');
    like(slurp_file($keyring), qr/\A\Q$before\E[0-9a-f]{64} cl\xC3\xA9 # 1\n\z/, 'and only grows');
    return;
}

# Sessions of two databases make keys of their own and race for shared names, in a new keyring.
sub making_keys_at_once {
    create_database($node, 'other', 'tde_heap');
    write_file("$keyring.raced", '');
    point_at("$keyring.raced");
    my @sessions = map { $node->background_psql($_) } qw(db other db other);
    for my $i (0 .. $#sessions) {
        $sessions[$i]->query_until(qr/started/, <<"SQL");
SET client_min_messages = error;
\\echo started
SELECT count(*) FROM (SELECT tde_heap.create_principal_key(name)
    FROM generate_series(1, 15) g, unnest(ARRAY['shared ' || g, 'own $i ' || g]) name OFFSET 0) s;
SQL
    }
    for my $session (@sessions) {
        $session->query_safe('SELECT');
        $session->quit;
    }
    my @lines = slurp_file("$keyring.raced") =~ /^([0-9a-f]{64}) (.+)$/mg;
    my %distinct = map { $_ => 1 } @lines;
    is(@lines / 2, 5 * 15, 'concurrent sessions lose no key');
    is(scalar keys %distinct, scalar @lines, 'and repeat no name and no key');
    point_at($keyring);
    return;
}

sub without_principal_key {
    $node->safe_psql('postgres', 'CREATE EXTENSION tde_heap CASCADE; CREATE TABLE t AS SELECT 1');
    fails_like($node, 'postgres', $_,
        qr/55000: this database has no principal key.*HINT: .*set_principal_key/s)
      for 'CREATE TABLE u () USING tde_heap', 'ALTER TABLE t SET ACCESS METHOD tde_heap';

    point_at("$keyring.absent");
    fails_like(
        $node, 'postgres',
        "SELECT tde_heap.set_principal_key('main')",
        qr/58030: keyring .* is missing.*DETAIL:  Database "db" needs/s,
        "no database starts a keyring while another one's is missing");
    point_at($keyring);
    is($node->safe_psql('postgres', <<'SQL'), "\n1", 'the remedy works');
SELECT tde_heap.set_principal_key('main');
ALTER TABLE t SET ACCESS METHOD tde_heap;
TABLE t;
SQL
    return;
}

sub on_a_new_server {
    my $folder = private_folder();
    my $fresh = new_node('fresh', preload => ['tdeoutput'], conf => "tde_heap.keyring_file = ' $folder/keys/ring '");
    my $set_key = "SELECT tde_heap.set_principal_key('main')";

    $fresh->safe_psql('postgres', 'CREATE EXTENSION tde_heap CASCADE');
    fails_like($fresh, 'postgres', $set_key, qr/58030: .*HINT: .*directory/s, 'a keyring in a folder that does not exist');
    mkdir "$folder/keys" or BAIL_OUT("could not make a folder: $!");
    $fresh->safe_psql('postgres', $set_key);
    ok(-s "$folder/keys/ring", 'blanks around its path are ignored');

    unlink "$folder/keys/ring";
    fails_like($fresh, 'postgres', $set_key, qr/58030: .* is missing/, 'a database without tables misses it too');
    write_file("$folder/keys/ring", '');
    $fresh->safe_psql('postgres', "SELECT tde_heap.set_principal_key('anew')");
    ok(-s "$folder/keys/ring", 'and an empty file starts anew, with another name');
    return;
}

sub bad_keyrings {
    my $slot = Slot->create($node, 'db', 'pgoutput');
    $node->safe_psql('db', "CREATE TABLE t AS SELECT noise('t', 100) AS large");
    my ($good, $rows, $stream) = (slurp_file($keyring), $node->safe_psql('db', 'TABLE t'), $slot->lines);
    my ($main) = $good =~ /^(\w{64}) main$/m;
    my $other = '0' x 64;
    my $holding = sub {
        my ($text) = @_;
        return sub { write_file($keyring, $text) };
    };

    my @cases = (
        [ 'a missing keyring', '58030', sub { unlink $keyring } ],
        [ 'an unreadable keyring', '58030', sub { chmod 0, $keyring } ],
        [ 'an empty keyring', '42704', $holding->('') ],
        [ 'a keyring without the key', '42704', $holding->("$other another\n") ],
        [ 'another key of that name', 'XX001', $holding->("$other main\n") ],
        [ 'a line that is cut short', 'XX001', $holding->(substr($main, 1) . " main\n") ],
        [ 'no setting', '55000', sub { point_at('') } ]);
    for my $case (@cases) {
        my ($name, $sqlstate, $cause_it) = @{$case};
        $cause_it->();
        subtest $name => sub {
            my @file = (stat $keyring)[ 1, 7 ];
            my $error = qr/$sqlstate: (?!.*${\ substr $main, 1, 20}).*DETAIL: .*HINT: /s;
            fails_like($node, 'db', $_, $error)
              for 'TABLE t', "INSERT INTO t VALUES ('x')", 'CREATE TABLE u ()', 'TRUNCATE t',
              "SELECT tde_heap.set_principal_key('replacement')", $slot->query(consume => 1);
            is_deeply([ (stat $keyring)[ 1, 7 ] ], \@file, 'the keyring is left alone');
        };
        unlink $keyring;
        write_file($keyring, $good);
    }
    point_at($keyring);
    is($node->safe_psql('db', 'TABLE t'), $rows, 'once it is mended, the table has lost nothing');
    is_stream($slot->lines, $stream, 'nor has the slot');

    write_file($keyring, "\xEF\xBB\xBF# edited\r\n\r\n" . uc($main) . ' main');
    $node->safe_psql('db', "SELECT tde_heap.set_principal_key('after editing')");
    is($node->safe_psql('db', 'TABLE t'), $rows, 'a keyring from a Windows editor works');

    rename $keyring, "$keyring.target";
    symlink "$keyring.target", $keyring;
    $node->safe_psql('db', "SELECT tde_heap.set_principal_key('through a link')");
    like(slurp_file("$keyring.target"), qr/ through a link$/m, 'a link is followed, not replaced');
    return;
}

making_keys();
making_keys_at_once();
without_principal_key();
on_a_new_server();
bad_keyrings();

done_testing();
