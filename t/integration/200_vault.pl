# tde_heap with its principal key in a real Vault.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/../lib";

use Background qw(wait_until);
use Certificates qw(make_certificates);
use Encode qw(encode);
use Files qw(write_file);
use KeyServices qw(providers_page provider_from_page configure write_backlog backlog_is_read is_held_up
  is_not_logged oddly_named_copy subscribe serves_replicas);
use MIME::Base64;
use Nodes qw(new_node);
use PostgreSQL::Test::Utils;
use Replicas qw(same_rows);
use Test::More;
use Vault;

my $folder = make_certificates();
my $vault = Vault->new($folder);
my $node = new_node('publisher', preload => ['tdeoutput']);
my $page = provider_from_page($node, 'vault', $folder, $vault);

sub sql { my ($sql) = @_; return $node->safe_psql('postgres', $sql) }
sub messages_of { my ($sql) = @_; return ($node->psql('postgres', $sql))[2] }
sub secret { my ($path) = @_; return $vault->call(GET => "postgres/data/$path")->{data} }
sub use_token { my ($token) = @_; return write_file("$folder/vault.token", $token) }

providers_page()->sql($node, 'postgres', 'Setting the key');
my $token = slurp_file("$folder/vault.token");
my $short_token = $vault->new_token(policies => ['postgres'], ttl => '1s');
my $slot = write_backlog($node, 'postgres', 'tde_heap');

is(length decode_base64(secret('clinic')->{data}{key}), 32, "the page's commands make a key");
is(sql('SELECT DISTINCT key_provider FROM tde_heap.keys'), 'vault', 'which wraps the keys');

subtest 'key names' => sub {
    my @names = ('a b', 'a?version=1', 'a#b', 'a%2Fb', 'a/b', 'a&b=c+d', 'a"\\b', "cl\xc3\xa9");

    sql(join '', map { "SELECT tde_heap.set_principal_key('$_');" } @names, 'clinic');
    is(secret(s{([^\w/])}{sprintf '%%%02X', ord $1}ager)->{metadata}{version}, 1, "Vault has $_")
      for @names;
    my $calls = $vault->calls;
    like(messages_of("SELECT tde_heap.set_principal_key('$_')"), qr/name is not valid/, "not $_")
      for '../metadata/clinic', 'a//b', './a', '/a', 'a/', 'x' x 256;
    is($vault->calls, $calls, 'and those reach no path');
};

subtest 'a key is never overwritten, even with a token that may' => sub {
    use_token($vault->root_token);
    like(messages_of("SELECT tde_heap.create_principal_key('clinic')"), qr/already exists/, 'ours');
    $vault->put_key("postgres/data/$_", 'short') for qw(short deleted);
    $vault->call(POST => 'postgres/data/other', { data => { password => 'x' } });
    $vault->call(DELETE => 'postgres/data/deleted');
    my %errors = (short => 'not have 32 bytes', deleted => 'kv undelete', other => 'no base64');
    like(messages_of("SELECT tde_heap.set_principal_key('$_')"), qr/$errors{$_}/, "$_ is refused")
      for sort keys %errors;
    is($vault->call(GET => "postgres/metadata/$_")->{data}{current_version}, 1, "$_ is unchanged")
      for 'clinic', sort keys %errors;
    use_token($token);
};

subtest 'destroying keys' => sub {
    my $destroy = sub { messages_of("SELECT tde_heap.destroy_principal_key('$_[0]')") };
    my $listing = sub { $vault->call(GET => 'postgres/metadata?list=true')->{data}{keys} };
    my @doomed = ('a b', 'a?version=1');
    $vault->put_key('postgres/data/unmarked', 'k' x 32);
    $vault->put_key('postgres/data/pg_tde_1', 'k' x 16);
    $vault->put_key('postgres/data/a%23b', 'written over ours');
    my $before = $listing->();

    like($destroy->('a b'), qr/denied access.*"delete" on .* metadata/s, 'takes a wider policy');
    $vault->run($page, $node, 'Destroying a key');
    is($destroy->($_), '', "with the page's, $_ is destroyed") for @doomed;
    like($destroy->('a b'), qr/has no principal key/, 'once');
    like($destroy->('clinic'), qr/needs it/, 'the key in use is not');
    like($destroy->($_), qr/not this cluster's alone.*no cluster's mark/s, "nor the secret $_")
      for 'other', 'short', 'unmarked', 'pg_tde_1', 'a#b';
    like($destroy->('deleted'), qr/undelete.*who made it/, 'nor one that is only deleted');
    like($destroy->('../data/clinic'), qr/name is not valid/, 'nor anything by another path');
    my %is_doomed = map { $_ => 1 } @doomed;
    is_deeply($listing->(), [ grep { !$is_doomed{$_} } @{$before} ], 'not even metadata is left');
    like(messages_of("SELECT tde_heap.create_principal_key('a b')"), qr/made/, 'a name is free');
    is(messages_of("SELECT tde_heap.set_principal_key('$_')"), '', "$_ can be set")
      for qw(unmarked clinic);

    $vault->call(PUT => 'sys/mounts/old', { type => 'kv' });
    use_token($vault->root_token);
    configure($node, vault_mount => 'old');
    $vault->put_key('old/data/stays', 'k' x 32);
    like($destroy->('stays'), qr/is no KV version 2/, 'a version 1 engine fakes no success');
    configure($node, vault_mount => 'postgres');
    use_token($token);
};

subtest 'replicas' => sub { serves_replicas($node, 'clinic') };

subtest 'calls' => sub {
    my $calls = $vault->calls + 1;    # the server's check at its start
    $node->restart;
    for (1 .. 10 * $PostgreSQL::Test::Utils::timeout_default) {
        last if $vault->calls >= $calls;
        sql('SELECT pg_sleep(0.1)');
    }
    backlog_is_read($slot, 'a slot reads after a restart');
    is($vault->calls, $calls + 1, 'with one call');
    sql('SELECT sum(length(v)) FROM t; CREATE TABLE u USING tde_heap AS SELECT 1; DROP TABLE u');
    backlog_is_read($slot, 'another connection reads');
    is($vault->calls, $calls + 1, 'new connections make no call');
};

# check() asks Vault each time.
sub trouble { return sql("SELECT detail FROM tdeoutput.check() WHERE finding = 'key_unavailable'") }

subtest 'files and settings as people write them' => sub {
    my %forms = (LF => "$token\n", CRLF => "$token\r\n", BOM => "\xEF\xBB\xBF $token \r\n\r\n");
    for my $form (sort keys %forms) {
        use_token($forms{$form});
        is(trouble(), '', "a token file with $form");
    }
    for my $ending ('/', '/v1/', ' ') {
        configure($node, vault_url => $vault->url . $ending, vault_mount => '/postgres/');
        is(trouble(), '', "a URL that ends in '$ending', and a mount between slashes");
    }
    configure(
        $node,
        vault_token_file => oddly_named_copy("$folder/vault.token"),
        vault_ca_file => oddly_named_copy("$folder/ca.pem"));
    is(trouble(), '', 'paths with spaces, quotes and other scripts');
    configure($node, vault_token_file => "$folder/vault.token");
};

subtest 'faults, on a server that has no key yet' => sub {
    $node->restart;
    use_token($short_token);
    wait_until($node, 'postgres',
        "SELECT count(*) = 1 FROM tdeoutput.check() WHERE detail LIKE '%refused the token%'");
    is_held_up($slot, 'an expired token', refused => qr/expired/);
    use_token($vault->new_token(policies => ['default']));
    is_held_up($slot, 'a token without the policy', refused => qr/policy/);
    for my $case (
        [ 'an empty', "\n", qr/token is empty/ ],
        [ 'a two-line', "$token\r\nsecond line", qr/one word/ ],
        [ 'a UTF-16', encode('UTF-16LE', "\x{FEFF}$token\r\n"), qr/vault\.token.*UTF-16/ ])
    {
        my ($name, $content, $detail) = @{$case};
        use_token($content);
        is_held_up($slot, "$name token file", misconfigured => $detail);
    }
    unlink "$folder/vault.token";
    is_held_up($slot, 'no token file', misconfigured => qr/vault\.token.*No such file/);

    use_token($vault->root_token);
    my %good =
      (vault_url => $vault->url, vault_mount => 'postgres', vault_ca_file => "$folder/ca.pem");
    for my $case (
        [ vault_ca_file => "$folder/stranger.pem", untrusted => qr/certificate/ ],
        [ vault_ca_file => '', untrusted => qr/certificate/ ],
        [ vault_ca_file => "$folder/absent.pem", untrusted => qr/absent\.pem/ ],
        [ vault_url => 'https://localhost:' . $vault->port, untrusted => qr/host name/ ],
        [ vault_url => 'http://127.0.0.1:' . $vault->port, misconfigured => qr/expects an https/ ],
        [ vault_url => '127.0.0.1:' . $vault->port, misconfigured => qr/must start with https/ ],
        [ vault_url => 'ftp://127.0.0.1:' . $vault->port, misconfigured => qr/must start with/ ],
        [ vault_url => '', misconfigured => qr/vault_url is not set/ ])
    {
        my ($setting, $value, @error) = @{$case};
        configure($node, %good, $setting => $value);
        is_held_up($slot, "$setting = '$value'", @error);
    }
    configure($node, %good, vault_mount => 'absent');
    like(messages_of("SELECT tde_heap.set_principal_key('new')"), qr/no KV version 2 engine/, 'no mount');
    configure($node, %good);
    use_token($token);
    backlog_is_read($slot, 'the slot resumes');
};

subtest 'outages' => sub {
    my $subscriber = subscribe($node);
    my $insert = 'INSERT INTO t SELECT max(id) + 1, random() FROM t';
    my $walsender = "SELECT active_pid FROM pg_replication_slots WHERE slot_name = 'sub'";
    my $has_all_rows = sub {
        $node->wait_for_catchup('sub');
        same_rows([ $subscriber, 'postgres' ], [ $node, 'postgres' ], 't', @_);
    };
    my $pid = sql($walsender);

    $vault->stop;
    sql($insert);
    $has_all_rows->('writers and a stream go on without Vault');
    is(sql($walsender), $pid, 'in the same walsender');
    like(trouble(), qr/connect/, 'while check() reports the outage');

    $subscriber->stop;
    sql($insert);
    $node->restart;
    $subscriber->start;
    is_held_up($slot, 'after a restart, a slot waits', unavailable => qr/127\.0\.0\.1.*connect/);
    like(messages_of('TABLE t'), qr/key service is unavailable/, 'and a query fails');
    $vault->start;
    is_held_up($slot, 'a sealed Vault', unavailable => qr/is sealed/);
    wait_until($node, 'postgres',
        "SELECT last_error LIKE '%is sealed%' FROM tdeoutput.stats WHERE slot_name = 'sub'");
    $vault->unseal;
    $has_all_rows->('the subscription resumes by itself, and has lost nothing');
};

use_token($short_token);
my $views = sql('TABLE pg_settings; TABLE tdeoutput.stats; SELECT tdeoutput.check()');
like($views, qr/refused the token/, 'the views tell of a refused token');
unlike($views, qr/hvs\./, 'and show none');
is_not_logged($node, $_) for $token, $short_token, $vault->root_token;

done_testing();
