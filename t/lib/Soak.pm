# A publisher and a subscriber under the load of test/soak/, which come back whatever ends them.
package Soak;

use strict;
use warnings;

use Carp qw(croak);
use Certificates qw(make_certificates);
use File::Basename qw(dirname);
use Files qw(private_folder write_file);
use Formats qw(format_node create_database);
use IPC::Run;
use PostgreSQL::Test::Utils;
use Supervised;
use TdeHeap qw(keyring_path);
use Time::HiRes qw(sleep time);
use Vault;

# Each client's script, and its transactions in a second.
my @CLIENTS = ([ writer => 20 ], [ writer => 20 ], [ ddl => 4 ], [ keys => 3 ], [ conversion => 2 ]);

my $COMMON_SETTINGS = <<'CONF';
restart_after_crash = on
log_line_prefix = '%m [%p] %b %e '
log_replication_commands = off
log_checkpoints = off
wal_receiver_status_interval = 1s
CONF

# Without recycling, each WAL segment needs room on the disk.
my $PUBLISHER_SETTINGS = <<'CONF';
fsync = on
wal_recycle = off
autovacuum = on
autovacuum_naptime = 2s
deadlock_timeout = 100ms
logical_decoding_work_mem = 64kB
client_min_messages = warning
tde_heap.rekey_rate = 4MB
tde_heap.conversion_rate = 4MB
CONF

sub new {
    my ($class, $seed) = @_;
    my $folder = private_folder();
    my $self = bless { full_disk_flag => "$folder/disk is full" }, $class;

    system_or_bail(qw(g++ -std=c++20 -shared -fPIC test/shims/full_disk.cpp -o), "$folder/shim.so");
    $self->_create_servers;
    $self->_create_vault;
    $self->_supervise('subscriber');
    $self->_supervise('publisher', "LD_PRELOAD=$folder/shim.so",
        "FULL_DISK_FLAG=$self->{full_disk_flag}");
    $self->{clients} = [ map { $self->_client(\$seed, @{$_}) } @CLIENTS ];
    return $self;
}

# A side is "publisher" or "subscriber".
sub node { my ($self, $side) = @_; return $self->{nodes}{$side} }
sub postmaster { my ($self, $side) = @_; return $self->{postmasters}{$side} }
sub vault { my ($self) = @_; return $self->{vault} }
sub keyring_folder { my ($self) = @_; return dirname($self->{keyring}) }
sub full_disk_flag { my ($self) = @_; return $self->{full_disk_flag} }

# The output of a query, or the empty string if it fails.
sub try_query {
    my ($self, $side, $sql) = @_;
    my $timeout = IPC::Run::timeout($PostgreSQL::Test::Utils::timeout_default);
    my ($stdout, $stderr);

    # As an argument: a psql that cannot connect may be gone before its input is written.
    my @psql = (qw(psql -XAt -d), $self->node($side)->connstr('db'), '-c', $sql);
    IPC::Run::run(\@psql, \undef, \$stdout, \$stderr, $timeout) or return '';
    chomp $stdout;
    return $stdout;
}

# Keeps all processes running until the query returns something other than false, and returns that.
sub await {
    my ($self, $side, $sql) = @_;
    my $deadline = time + $PostgreSQL::Test::Utils::timeout_default;

    while (time < $deadline) {
        $_->keep_running for values %{ $self->{postmasters} };
        my $result = $self->try_query($side, $sql);
        return $result if $result ne '' && $result ne 'f';
        $self->work_for(0.1);
    }
    croak "gave up waiting on the $side for: $sql";
}

# Clients end at their first error, and are replaced while the publisher takes connections.
sub work_for {
    my ($self, $seconds) = @_;
    my $end = time + $seconds;

    while (time < $end) {
        my @ended = grep { !$_->is_running } @{ $self->{clients} };
        @ended = () if @ended && !$self->try_query('publisher', 'SELECT 1');
        $_->keep_running for @ended;
        sleep 0.05;
    }
    return;
}

sub stop_clients {
    my ($self) = @_;

    $self->{clients} = [];
    $self->await('publisher',
        "SELECT count(*) = 0 FROM pg_stat_activity WHERE application_name = 'pgbench'");
    return;
}

sub _create_servers {
    my ($self) = @_;
    my $publisher = format_node('publisher', 'tde_heap', conf => $COMMON_SETTINGS);
    my $subscriber = format_node('subscriber', 'heap', conf => $COMMON_SETTINGS);
    my $tables = slurp_file('test/soak/tables.sql');

    create_database($publisher, 'db', 'tde_heap');
    $publisher->safe_psql('db', $tables . <<'SQL');
CREATE EXTENSION amcheck;
SELECT pg_create_logical_replication_slot('soak', 'pgoutput');
INSERT INTO accounts SELECT g, 0, noise(g::text, g % 100 + 1) FROM generate_series(1, 500) g;
INSERT INTO archive SELECT g, noise(g::text, g % 80 + 1) FROM generate_series(1, 2000) g;
INSERT INTO converted SELECT g, 0, noise(g::text, g % 80 + 1) FROM generate_series(1, 1000) g;
SQL
    $subscriber->safe_psql('postgres', 'CREATE DATABASE db');
    $subscriber->safe_psql('db', $tables . <<"SQL");
CREATE SUBSCRIPTION soak CONNECTION '${\ $publisher->connstr} dbname=db' PUBLICATION pub
    WITH (create_slot = false, copy_data = false, streaming = on);
SQL
    $publisher->append_conf('postgresql.conf', $PUBLISHER_SETTINGS);
    $self->{keyring} = keyring_path($publisher);
    $self->{nodes} = { publisher => $publisher, subscriber => $subscriber };
    return;
}

sub _create_vault {
    my ($self) = @_;
    my $folder = make_certificates();
    my $vault = $self->{vault} = Vault->new($folder);

    write_file("$folder/token", $vault->root_token);
    chmod oct 600, "$folder/token";
    $self->node('publisher')->append_conf('postgresql.conf', <<"CONF");
tde_heap.vault_url = '${\ $vault->url}'
tde_heap.vault_mount = secret
tde_heap.vault_token_file = '$folder/token'
tde_heap.vault_ca_file = '$folder/ca.pem'
tdeoutput.key_service_timeout = 3s
CONF
    return;
}

# Not through pg_ctl: only a parent knows for sure that a killed postmaster is gone.
sub _supervise {
    my ($self, $side, @environment) = @_;
    my $node = $self->node($side);

    $node->stop;
    $self->{postmasters}{$side} = Supervised->new(
        log => $node->logfile,
        stop_signal => 'QUIT',
        command => sub { ('env', @environment, 'postgres', '-D', $node->data_dir) });
    return;
}

# Sessions are short, since only a new one has to fetch its keys.
sub _client {
    my ($self, $seed, $script, $rate) = @_;
    my $publisher = $self->node('publisher');

    return Supervised->new(
        log => $publisher->logfile =~ s/publisher\.log$/$script.log/r,
        command => sub {
            return (
                qw(pgbench --no-vacuum), "--file=test/soak/$script.sql",
                "--rate=$rate", '--transactions=' . 2 * $rate,
                '--random-seed=' . ${$seed}++,
                $publisher->connstr('db') . ' application_name=pgbench');
        });
}

1;
