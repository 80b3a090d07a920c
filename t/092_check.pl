# Each finding of tdeoutput.check() appears, and goes once its remedy is applied.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/lib";

use Background qw(wait_until);
use Certificates qw(make_certificates);
use File::Copy qw(move);
use Files qw(write_file keyring_file);
use Formats qw(format_node create_database);
use IPC::Run;
use PostgreSQL::Test::Utils;
use Slot;
use Test::More;

my $folder = make_certificates();
my $node = format_node('publisher', 'pg_tde', conf => "listen_addresses = '127.0.0.1'");
my $keyring = keyring_file($node, 'clinic');

sub sql { my ($sql) = @_; return $node->safe_psql('clinic', $sql) }

sub set {
    my ($name, $value) = @_;
    return sql("ALTER SYSTEM SET $name = $value; SELECT pg_reload_conf()");
}

# mends(finding, pattern for "objects: details", remedy as SQL or code)
sub mends {
    my ($finding, $expected, $remedy) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my $query = "SELECT object || ': ' || detail FROM tdeoutput.check() "
      . "WHERE finding = '$finding' AND remedy <> '' ORDER BY 1";

    like(sql($query), qr/\A$expected.*\z/, "$finding appears");
    ref $remedy ? $remedy->() : sql($remedy);
    return is(sql($query), '', 'and goes');
}

sub mends_plugin {
    my ($plugin, $mended_list) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;

  SKIP: {
        skip 'this release has no output_plugin_libraries', 2
          if sql("SELECT current_setting('output_plugin_libraries', true) IS NULL") eq 't';
        set(output_plugin_libraries => 'pgoutput');
        mends(plugin_not_allowed => "$plugin: ", sub { set(output_plugin_libraries => $mended_list) });
    }
    return;
}

create_database($node, 'clinic', 'pg_tde');
sql('CREATE EXTENSION tdeoutput; CREATE TABLE theirs (id int NOT NULL, v text)');

mends_plugin(tdeoutput => 'pgoutput, tdeoutput, test_decoding');
mends(
    not_preloaded => 'tdeoutput: ',
    sub { set(shared_preload_libraries => 'pg_tde, tdeoutput'); $node->restart });

subtest "pg_tde's keys" => sub {
    mends(
        keyring_in_data_directory => '"clinic.keyring": ',
        sub { move($keyring, "$folder/theirs"); symlink "$folder/theirs", $keyring });
    chmod 0640, $keyring;
    mends(keyring_open_to_others => '"clinic.keyring": ', sub { chmod 0600, $keyring });

    my $saved = slurp_file($keyring);
    my $restore = sub { write_file($keyring, $saved) };
    write_file($keyring, '');
    mends(key_unavailable => 'public.theirs: Principal key "main_1" is not in', $restore);
    sql('CREATE TABLE indexed (id int PRIMARY KEY); INSERT INTO indexed VALUES (1), (2)');
    write_file($keyring, $saved ^ "\0" x 256 . "\1");
    mends(key_unavailable => 'public.indexed: .*disagree with its index', $restore);
    sql('DROP TABLE indexed');
};

subtest "tde_heap's keys" => sub {
    my $inside = $node->data_dir . '/ours';

    write_file($inside, "# in use\n");
    chmod oct 600, $inside;
    set('tde_heap.keyring_file' => "'ours'");
    sql('CREATE EXTENSION tde_heap');
    mends(no_principal_key => 'tde_heap: ', "SELECT tde_heap.set_principal_key('main')");
    mends(keyring_in_data_directory => '"ours": ', sub { move($inside, "$folder/ours") });
    mends(
        key_unavailable => 'tde_heap: .*No such file',
        sub { set('tde_heap.keyring_file' => "'$folder/ours'") });

    write_file("$folder/token", 'token');
    set('tde_heap.vault_token_file' => "'$folder/token'");
    set('tde_heap.kmip_key_file' => "'$folder/client.key'");
    for my $file (map { "$folder/$_" } qw(ours token client.key)) {
        chmod 0600, "$folder/token";
        chmod 0604, $file;
        mends(keyring_open_to_others => "\"\Q$file\E\": ", sub { chmod 0600, $file });
    }
};

subtest 'replica identities' => sub {
    sql('CREATE TABLE t (id text PRIMARY KEY)');
    mends(identity_not_decodable => 'public.t: ', 'ALTER TABLE t SET ACCESS METHOD tde_heap');
    sql('DROP TABLE t; CREATE TABLE t (a int, id int PRIMARY KEY)');
    mends(identity_not_decodable => 'public.t: ', 'ALTER TABLE t REPLICA IDENTITY FULL');
    sql('DROP TABLE t');
    sql('CREATE TABLE t (id int PRIMARY KEY, v text); ALTER TABLE t REPLICA IDENTITY FULL');
    mends(identity_not_decodable => 'public.t: .*TOAST', 'ALTER TABLE t REPLICA IDENTITY DEFAULT');
    sql('DROP TABLE t');
};

# Plain tables have indexes and statistics too, and are no finding.
sql(<<'SQL');
CREATE TABLE ours (id int NOT NULL, v text) USING tde_heap;
CREATE TABLE plain (id int PRIMARY KEY, v text) USING heap;
CREATE TABLE parent (id int NOT NULL, v text) PARTITION BY RANGE (id);
INSERT INTO plain SELECT g, g % 3 FROM generate_series(1, 50) g;
CREATE STATISTICS plain_mcv (mcv) ON id, v FROM plain;
ANALYZE plain;
SQL

sql('CREATE INDEX i ON theirs (lower(v)) INCLUDE (id); CREATE INDEX ON ours (v)');
mends(index_exposes_columns => "public.i: It holds lower\\(v\\), id of", 'DROP INDEX i');

# Only pg_tde's statistics are plain. Those of tde_heap are no finding.
sql(<<'SQL');
INSERT INTO ours TABLE plain;
INSERT INTO theirs TABLE plain;
CREATE STATISTICS sealed ON id, v FROM ours;
CREATE STATISTICS s (mcv) ON id, v FROM theirs;
ANALYZE ours, theirs;
DELETE FROM pg_statistic WHERE starelid = 'theirs'::regclass;
SQL
mends(statistics_expose_columns => 'public.s: .*theirs', 'DROP STATISTICS s');
sql('ALTER TABLE parent ATTACH PARTITION theirs DEFAULT; ANALYZE parent');
mends(
    statistics_expose_columns => "public.parent: .* id, v .*\npublic.theirs: .* id, v ",
    'ALTER TABLE theirs SET ACCESS METHOD tde_heap; SELECT tde_heap.scrub_statistics()');

my $slot = Slot->create($node, 'clinic', 'test_decoding');
mends_plugin(test_decoding => 'pgoutput, test_decoding');

set('tdeoutput.decrypt_role' => 'decryptor');
mends(no_decrypt_role => 'decryptor: ', 'CREATE ROLE decryptor');
set('tdeoutput.decrypt_role' => 'DEFAULT');

my $consumer;

sub reconnect {
    my ($options) = @_;
    my $streams = "FROM pg_stat_replication WHERE state <> 'startup'";

    $consumer->kill_kill if $consumer;
    wait_until($node, 'clinic', 'SELECT NOT active FROM pg_replication_slots');
    return if !$options;
    $consumer = IPC::Run::start(
        [
            qw(pg_recvlogical --start --no-loop --file=/dev/null),
            '--slot=' . $slot->name,
            '--dbname=host=127.0.0.1 dbname=clinic port=' . $node->port . " $options"
        ]);
    return wait_until($node, 'clinic', "SELECT count(*) = 1 $streams");
}

reconnect('sslmode=disable');
mends(
    consumer_without_tls => 'clinic_test_decoding: .* from 127.0.0.1 ',
    sub {
        set(ssl_cert_file => "'$folder/server.pem'");
        set(ssl_key_file => "'$folder/server.key'");
        set(ssl => 'on');
        reconnect("sslmode=verify-full sslrootcert=$folder/ca.pem");
    });
is(sql('SELECT * FROM tdeoutput.check()'), '', 'nothing is left to find');
reconnect();

done_testing();
