# What the tests of key services share.
package KeyServices;

use strict;
use warnings;

use Background qw(wait_until);
use Docs;
use Exporter qw(import);
use Files qw(files_containing write_file);
use IPC::Run;
use Nodes qw(new_node new_standby);
use PostgreSQL::Test::Utils;
use Replicas qw(same_rows);
use Slot;
use Test::More;
use Time::HiRes qw(sleep);

our @EXPORT_OK = qw(providers_page provider_from_page configure write_backlog backlog_is_read
  is_held_up is_cancellable is_not_logged oddly_named_copy subscribe messages_of set_key destroy_key
  finding serves_replicas);

my $subscribers = 0;
my %CAUSES = (
    unavailable => [ '08006', 'its key service is unavailable' ],
    untrusted => [ '08001', 'TLS with its key service failed' ],
    refused => [ '28000', 'its key service denied access' ],
    malformed => [ '08P01', 'its key service sent a malformed reply' ],
    missing => [ '42704', 'its key is missing' ],
    wrong => [ 'XX001', 'its key is wrong' ],
    misconfigured => [ '55000', 'its key provider is not configured properly' ],
);

sub providers_page { return Docs->new('key-providers') }

# provider_from_page(node, provider, folder of make_certificates, Vault or Kmip) runs the set-up on
# the provider's page, and returns that page.
sub provider_from_page {
    my ($node, $provider, $folder, $service) = @_;
    my $is_vault = ref $service eq 'Vault';
    my $page = Docs->new(
        "providers/$provider",
        '/etc/tde_heap' => $folder,
        $is_vault ? ('https://vault.example.com:8200' => $service->url)
        : $service ? ('kmip.example.com' => '127.0.0.1', '= 5696' => '= ' . $service->port)
        : ());

    $service->run($page, $node, 'Set-up') if $is_vault;
    $page->sql($node, 'postgres', 'Set-up');
    return $page;
}

# What the server says besides the result.
sub messages_of {
    my ($node, $sql, $database) = @_;
    return ($node->psql($database // 'postgres', $sql))[2];
}

sub set_key {
    my ($node, $name, $database) = @_;
    return messages_of($node, "SELECT tde_heap.set_principal_key(\$n\$$name\$n\$)", $database);
}

sub destroy_key {
    my ($node, $name, $database) = @_;
    return messages_of($node, "SELECT tde_heap.destroy_principal_key('$name')", $database);
}

# What check() says of the principal key, for which it asks the service each time.
sub finding {
    my ($node, $database) = @_;
    return $node->safe_psql($database // 'postgres',
        "SELECT finding || ': ' || detail FROM tdeoutput.check() WHERE finding LIKE 'key\\_%'");
}

# Changes settings of tde_heap, for the sessions that start afterwards.
sub configure {
    my ($node, %settings) = @_;
    return $node->safe_psql('postgres',
        join('', map { "ALTER SYSTEM SET tde_heap.$_ = \$\$$settings{$_}\$\$;" } keys %settings)
          . 'SELECT pg_reload_conf()');
}

sub oddly_named_copy {
    my ($path) = @_;
    my $copy = "$path: Zo\xC3\xAB's \"\xE9\x8D\xB5\" #1 100%";

    write_file($copy, slurp_file($path));
    chmod oct 600, $copy;
    return $copy;
}

# Returns a slot that has yet to read a row of the new table "t", which has a TOAST value.
sub write_backlog {
    my ($node, $database, $access_method) = @_;

    $node->safe_psql($database, <<"SQL");
CREATE TABLE t (id int PRIMARY KEY, v text) USING $access_method;
ALTER TABLE t ALTER v SET STORAGE EXTERNAL;
SQL
    my $slot = Slot->create($node, $database, 'test_decoding');
    $node->safe_psql($database, "INSERT INTO t VALUES (1, repeat('backlog ', 1000))");
    return $slot;
}

sub backlog_is_read {
    my ($slot, $name) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my ($lines, $stderr) = $slot->try_lines;
    my $row = "table public.t: INSERT: id[integer]:1 v[text]:'" . 'backlog ' x 1000 . "'";

    return ok($lines && $lines->[1] eq $row, $name) || diag($stderr);
}

# is_held_up(slot, name, cause, pattern for the detail, more settings): the slot stops although it
# may skip rows, with a message that the troubleshooting page lists.
sub is_held_up {
    my ($slot, $name, $kind, $detail, %settings) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my ($sqlstate, $cause) = @{ $CAUSES{$kind} };
    my (undef, $stderr) =
      $slot->try_lines(settings => { 'tdeoutput.on_undecodable' => 'skip', %settings });

    die "the page lacks \"$cause\""
      if index(slurp_file('docs/troubleshooting.md'), "`$cause` | $sqlstate") < 0;
    return like($stderr,
        qr/ERROR:  $sqlstate: could not decode a row of table .*: $cause\nDETAIL:  .*$detail/,
        $name);
}

# The slot's key service must be the silent FakeService $fake. No time limit ends the call.
sub is_cancellable {
    my ($slot, $database, $fake) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my $node = $slot->node;
    my $of_slot = "FROM pg_replication_slots WHERE slot_name = '" . $slot->name . "'";

    for my $case ([ cancel => 'canceling statement' ], [ terminate => 'terminating connection' ]) {
        my ($verb, $message) = @{$case};
        $fake->reply_with('');
        my $psql = IPC::Run::start(
            [
                qw(psql -X -d), $node->connstr($database),
                -c => "SET tdeoutput.key_service_timeout = '1d'",
                -c => $slot->query
            ],
            \undef, \my $stdout, \my $stderr,
            IPC::Run::timeout($PostgreSQL::Test::Utils::timeout_default));
        sleep 0.01 while $fake->request eq '' && $psql->pump_nb && $psql->pumpable;
        $node->safe_psql($database, "SELECT pg_${verb}_backend(active_pid) $of_slot");
        $psql->finish;
        like($stderr, qr/$message due to/, "pg_${verb}_backend ends a call");
        wait_until($node, $database, "SELECT NOT active $of_slot");
    }
    return;
}

sub is_not_logged {
    my ($node, $token) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;

    is(files_containing($token, $node->logfile), 0, 'the log, with every error, lacks a token');
    $node->psql('postgres', "SELECT '$token'::int");
    return is(files_containing($token, $node->logfile), 1, 'control: a logged token is found');
}

# Returns a stock server whose subscription "sub" follows table "t" of the publisher.
sub subscribe {
    my ($publisher) = @_;
    my $subscriber = new_node($publisher->name . '_subscriber' . ++$subscribers);
    my $connection = $publisher->connstr . ' dbname=postgres';

    $publisher->safe_psql('postgres', 'CREATE PUBLICATION pub FOR TABLE t');
    $subscriber->safe_psql('postgres', <<"SQL");
CREATE TABLE t (id int PRIMARY KEY, v text);
CREATE SUBSCRIPTION sub CONNECTION '$connection' PUBLICATION pub;
SQL
    $subscriber->wait_for_subscription_sync($publisher, 'sub');
    return $subscriber;
}

# Takes table "t" of write_backlog through a subscription, a standby, a rotation to $key and a
# restart of all, and compares it with the subscriber's heap.
sub serves_replicas {
    my ($node, $key) = @_;
    my $subscriber = subscribe($node);
    my $standby = new_standby($node->name . '_standby', $node);
    my $all_agree = sub {
        $node->safe_psql('postgres', 'INSERT INTO t SELECT max(id) + 1, random() FROM t');
        $node->wait_for_catchup($_) for 'sub', $standby;
        same_rows([ $subscriber, 'postgres' ], [ $_, 'postgres' ], 't', $_->name . " $_[0]")
          for $node, $standby;
    };

    $all_agree->('has the rows of its subscriber');
    $node->safe_psql('postgres', "SELECT tde_heap.set_principal_key('$key'); VACUUM FULL t");
    $_->restart for $node, $standby;
    $all_agree->('still has after a rotation and a restart');
    $subscriber->safe_psql('postgres', 'DROP SUBSCRIPTION sub');
    $node->safe_psql('postgres', 'DROP PUBLICATION pub');
    $_->stop for $subscriber, $standby;
    configure($node, standby_timeout => 0);    # or no key could be destroyed while it is away
    return $standby;
}

1;
