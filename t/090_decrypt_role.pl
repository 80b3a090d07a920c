# Who gets decrypted rows, and what the server log says about it.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/lib";

use Docs;
use Formats qw(format_node create_database);
use PostgreSQL::Test::Utils;
use Receiver qw(inserted_ids);
use Slot;
use Test::More;

my $node = format_node(
    'publisher', 'tde_heap',
    preload => ['pg_tde'],
    conf => 'tdeoutput.decrypt_role = decryptors');
my $page = Docs->new('troubleshooting');
my $denied = qr/role "consumer" may not decrypt table "public\.\w+"/;

sub sql { my ($sql) = @_; return $node->safe_psql('clinic', $sql) }

sub as_consumer {
    my ($code) = @_;
    local $ENV{PGUSER} = 'consumer';
    return $code->();
}

# What the consumer gets from the SQL functions, or else the error.
sub read_slot {
    my ($slot, %options) = @_;
    my ($lines, $stderr) = as_consumer(sub { $slot->try_lines(%options) });
    return $lines ? "@{$lines}" : $stderr;
}

sub start_receiver {
    my ($slot) = @_;
    return as_consumer(sub { Receiver->start($slot, 'clinic') });
}

# The ids that arrive before the end of the backlog or an error, and that error.
sub drain {
    my ($receiver) = @_;
    my $error;
    my $messages =
      $receiver->receive_until(sub { ($error = $_[0]{text}) || $receiver->is_at_end(@_) });
    return ([ inserted_ids(@{$messages}) ], $error);
}

create_database($node, 'clinic', 'tde_heap');
sql(<<'SQL');
CREATE EXTENSION pg_tde;
SELECT pg_tde_add_key_provider_file('ring', 'clinic.keyring');
SELECT pg_tde_set_principal_key('main', 'ring');
CREATE TABLE ours (id int PRIMARY KEY, v text);
CREATE TABLE theirs (id int PRIMARY KEY, v text) USING tde_heap_basic;
CREATE TABLE plain (id int PRIMARY KEY, v text) USING heap;
CREATE PUBLICATION others FOR TABLE plain;
CREATE ROLE consumer LOGIN REPLICATION;
SQL

subtest 'every plugin and format' => sub {
    for my $table (qw(ours theirs)) {
        my @slots = map { Slot->create($node, 'clinic', $_) } qw(pgoutput tdeoutput test_decoding);
        sql(<<"SQL");
INSERT INTO plain SELECT count(*), 'open' FROM plain;
INSERT INTO $table VALUES (0, 'hidden');
SQL

        like(read_slot($_), qr/42501: $denied/, $_->plugin . " is denied $table") for @slots;
        like(read_slot($slots[0], settings => { 'tdeoutput.on_undecodable' => 'skip' }),
            qr/permission denied to set/, 'the consumer cannot choose to skip');
        like(read_slot($slots[0], publication_names => 'others'),
            qr/INSERT public\.plain/, 'an unpublished table is no obstacle');
        like("@{ $slots[0]->lines }", qr/hidden/, 'a superuser needs no role, nor that it exists');

        like(read_slot($slots[0]), qr/HINT:  There is no such role/, 'a mistyped name is pointed out');
        sql('CREATE ROLE decryptors');
        like(read_slot($slots[0]), qr/HINT:  Grant that role/, 'and so is a missing grant');
        $page->sql($node, 'clinic', "role \xe2\x80\xa6 may not decrypt table \xe2\x80\xa6");
        like(read_slot($_), qr/hidden/, 'a later role and grant open the backlog') for @slots;
        sql('DROP ROLE decryptors');
    }
};

subtest 'membership' => sub {
    sql('CREATE ROLE decryptors; CREATE ROLE team IN ROLE decryptors ROLE consumer');
    my $slot = Slot->create($node, 'clinic', 'pgoutput');
    sql('DELETE FROM theirs');

    like(read_slot($slot), qr/DELETE public\.theirs/, 'may be through another role');
    sql("REVOKE decryptors FROM team; ALTER ROLE consumer SET tdeoutput.on_undecodable = skip");
    like(read_slot($slot), $denied, 'a revocation covers earlier rows, and they are not skipped');
    sql('ALTER ROLE team SUPERUSER');
    like(read_slot($slot), $denied, "a superuser's member is no superuser");
    sql("ALTER ROLE consumer SET tdeoutput.decrypt_role = ''");
    like(read_slot($slot), qr/DELETE public\.theirs/, 'an empty setting allows everyone');
    sql('ALTER ROLE consumer RESET ALL; ALTER ROLE team NOSUPERUSER; GRANT decryptors TO team');
};

subtest 'a running stream' => sub {
    my $slot = Slot->create($node, 'clinic', 'pgoutput');
    my $rows = 4000;    # far more than the socket holds
    sql("INSERT INTO ours SELECT g, repeat('x', 1000) FROM generate_series(1, $rows) g");

    my $receiver = start_receiver($slot);
    $receiver->wait_until_stalled;
    sql('REVOKE decryptors FROM team');
    my ($ids, $error) = drain($receiver);
    like($error, $denied, 'stops at a revocation');
    cmp_ok(scalar @{$ids}, '<', $rows, 'within a transaction of its backlog');
    $receiver->vanish;

    sql('GRANT decryptors TO team');
    $receiver = start_receiver($slot);
    is_deeply([ drain($receiver) ], [ [ 1 .. $rows ], undef ], 'and loses nothing');

    # Nothing shows when the walsender has seen a reload.
    sql("ALTER SYSTEM SET tdeoutput.decrypt_role = pg_monitor; SELECT pg_reload_conf()");
    my ($id, $last) = ($rows, {});
    while (!$last->{text} && $id < $rows + 100) {
        sql('INSERT INTO ours VALUES (' . ++$id . ')');
        $receiver->receive_until(sub { ($last = $_[0])->{kind} =~ /^(?:C|error)$/ });
    }
    like($last->{text}, $denied, 'stops when the setting names another role');
    $receiver->vanish;
    sql('ALTER SYSTEM RESET tdeoutput.decrypt_role; SELECT pg_reload_conf()');
};

subtest 'the log' => sub {
    my $slot = Slot->create($node, 'clinic', 'pgoutput');
    my $offset = -s $node->logfile;
    sql(<<'SQL');
INSERT INTO ours VALUES (-1), (-2); INSERT INTO plain VALUES (-1); INSERT INTO theirs VALUES (-1);
ALTER TABLE ours ADD c int; TRUNCATE ours; INSERT INTO ours VALUES (-3);
SQL
    my $receiver = start_receiver($slot);
    drain($receiver);
    $receiver->finish;
    read_slot($slot, publication_names => $_) for qw(others pub);

    my $line = 'role "consumer" began decrypting table "public.%s" through slot "clinic_pgoutput"';
    is_deeply(
        [ slurp_file($node->logfile, $offset) =~ /LOG:  (.* began decrypting .*)/g ],
        [ map { sprintf $line, $_ } qw(ours theirs ours theirs) ],
        'has one line for each published table and stream');
};

subtest 'a session cannot choose the role' => sub {
    my $slot = Slot->create($node, 'clinic', 'tdeoutput');
    my @own_role = (settings => { 'tdeoutput.decrypt_role' => 'consumer' });
    my @no_role = (settings => { 'tdeoutput.decrypt_role' => '' });
    sql("INSERT INTO theirs VALUES (1, 'hidden'); REVOKE decryptors FROM team");
    like(read_slot($slot, @no_role), qr/permission denied to set/, 'with the library preloaded');

    $node->append_conf('postgresql.conf', 'shared_preload_libraries = pg_tde');
    $node->restart;
    like(read_slot($slot), $denied, 'without, the setting holds');
    like(read_slot($slot, @{$_}), qr/$denied\nDETAIL:  This session tried/, 'against options')
      for \@own_role, \@no_role;
    like((as_consumer(sub { $slot->try_receive(@no_role) }))[1], $denied, "a walsender's too");
    for my $statement ("SET tdeoutput.decrypt_role = ''", 'RESET ALL') {
        local $ENV{PGOPTIONS} = $statement =~ /^RESET/ ? '-c tdeoutput.decrypt_role=' : '';
        my @result = as_consumer(sub { $node->psql('clinic', "$statement;" . $slot->query) });
        like($result[2], $denied, "and against $statement");
    }
    sql('GRANT decryptors TO team');
    like(read_slot($slot), qr/hidden/, 'a member reads');
};

done_testing();
