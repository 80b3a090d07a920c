# A cluster of real Patronis and an etcd on loopback, set up as docs/patroni.md says.
#
# Each node has a folder "etc" beside its data directory, which stands for its /etc/tde_heap. A
# stand-in for ssh runs commands there, with that node's port.
package Patroni;

use strict;
use warnings;

use Carp qw(croak);
use Daemon;
use Docs;
use Exporter qw(import);
use File::Spec;
use Files qw(private_folder write_file);
use IPC::Run;
use JSON::PP;
use POSIX qw(WNOHANG);
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Time::HiRes qw(sleep);

our @EXPORT_OK = qw(eventually says_yes await_query);

my $timeout = $PostgreSQL::Test::Utils::timeout_default;
my @clusters;

# This runs before the END block that removes the data directories.
END {
    local $? = $?;
    $_->_end for @clusters;
}

sub eventually {
    my ($what, $condition) = @_;
    my $deadline = time + $timeout;

    until ($condition->()) {
        croak "gave up waiting until $what" if time > $deadline;
        sleep 0.1;
    }
    return;
}

# These are for a server that may be down. poll_query_until dies if psql exits before it has been sent
# the query.
sub says_yes {
    my ($node, $database, $query) = @_;
    my ($answer) = run_command([ qw(psql -XAt -d), $node->connstr($database), '-c', $query ]);

    return $answer eq 't';
}

sub await_query {
    my ($node, $database, $query) = @_;
    return eventually($node->name . " says yes to: $query", sub { says_yes($node, $database, $query) });
}

sub _write_program {
    my ($path, $text) = @_;

    write_file($path, "$text\n");
    chmod oct 700, $path or croak "could not make $path executable: $!";
    return;
}

# Patroni->new(names) starts etcd, and no node. ~/nodes has the first name.
sub new {
    my ($class, @names) = @_;
    my $programs = $ENV{PATRONI_PROGRAMS} or croak 'run this through make test-integration';
    my $home = private_folder();
    my %nodes = map { $_ => PostgreSQL::Test::Cluster->new($_) } @names;
    my $addresses = sprintf 'host=%s port=%s', join(',', ('127.0.0.1') x @names),
      join ',', map { $nodes{$_}->port } @names;
    my $self = bless {
        home => $home,
        nodes => \%nodes,
        page => Docs->new('patroni', '/etc/tde_heap' => '../etc', 'host=' . join(',', @names) => $addresses),
        environment => {
            (map { $_ => $ENV{$_} } grep { /SAN_OPTIONS$/ } keys %ENV),
            HOME => $home,
            LC_ALL => 'C.UTF-8',
            PATH => "$home/bin:$programs/bin:$ENV{PATH}",
            PATIENCE => $timeout,
            PATRONICTL_CONFIG_FILE => "$home/$names[0]/etc",
            PYTHONPATH => $programs
        }
    }, $class;

    push @clusters, $self;
    mkdir "$home/bin" or croak "could not make $home/bin: $!";
    write_file("$home/nodes", "$names[0]\n");
    _write_program("$home/bin/tde-cluster", $self->{page}->block('bash', 'The scripts', 2));
    _write_program("$home/bin/ssh", <<'SH');
#!/bin/bash
[[ $1 != -n ]] || { shift; exec </dev/null; }
cd ~/"$1/etc" && source ./environment && exec bash -c "${*:2}"
SH
    $self->_start_etcd;
    $self->_configure($_) for values %nodes;
    return $self;
}

sub page { my ($self) = @_; return $self->{page} }
sub node { my ($self, $name) = @_; return $self->{nodes}{$name} }
sub list_of_nodes { my ($self) = @_; return "$self->{home}/nodes" }
sub folder { my ($self, $node) = @_; return "$self->{home}/${\ $node->name}/etc" }

# The environment is all ours, so that no variable leads to another cluster.
sub _daemon {
    my ($self, $port, $log, $folder, @command) = @_;

    return Daemon->start(
        $port,
        sub {
            local %ENV = %{ $self->{environment} };
            open STDOUT, '>>', $log or croak "could not open $log: $!";
            open STDERR, '>&', \*STDOUT or croak "could not redirect to $log: $!";
            chdir $folder or croak "could not enter $folder: $!";
            write_file('pid', $$);
            exec @command;
        });
}

sub _start_etcd {
    my ($self) = @_;
    my ($port, $peer_port) = map { PostgreSQL::Test::Cluster::get_free_port() } 1, 2;
    my ($url, $peer_url) = map { "http://127.0.0.1:$_" } $port, $peer_port;

    $self->{etcd_port} = $port;
    $self->{etcd} = $self->_daemon(
        $port, "$PostgreSQL::Test::Utils::log_path/patroni_etcd.log", $self->{home},
        qw(etcd --name=etcd --data-dir=etcd),
        "--listen-client-urls=$url", "--advertise-client-urls=$url",
        "--listen-peer-urls=$peer_url", "--initial-advertise-peer-urls=$peer_url",
        "--initial-cluster=etcd=$peer_url");
    return;
}

# Patroni merges the files of a folder: the page's, and what any cluster has besides. No lease ends
# during a test, however slow the machine.
sub _configure {
    my ($self, $node) = @_;
    my $base = File::Spec->rel2abs($node->basedir);
    my ($address, $api_port) = ('127.0.0.1:' . $node->port, PostgreSQL::Test::Cluster::get_free_port());
    my %parameters = (
        autovacuum => 'off',
        fsync => 'off',
        jit => 'off',
        max_connections => 30,
        shared_buffers => '16MB',
        unix_socket_directories => $node->host,
        wal_receiver_status_interval => '1s',
        wal_retrieve_retry_interval => '100ms');
    my %settings = (
        scope => 'clinic',
        name => $node->name,
        etcd3 => { host => "127.0.0.1:$self->{etcd_port}" },
        restapi => { map { $_ => "127.0.0.1:$api_port" } qw(listen connect_address) },
        watchdog => { mode => 'off' },
        bootstrap => {
            initdb => [ qw(no-locale no-sync), { encoding => 'UTF8' } ],
            dcs => {
                loop_wait => 1,
                retry_timeout => $timeout,
                ttl => 10 * $timeout,
                postgresql => { parameters => \%parameters }
            }
        },
        postgresql => {
            listen => $address,
            connect_address => $address,
            data_dir => "$base/pgdata",
            pgpass => "$base/pgpass",
            basebackup => [ 'no-sync', { checkpoint => 'fast' } ],
            pg_hba => [ map { ("local $_ all trust", "host $_ all 127.0.0.1/32 trust") } qw(all replication) ],
            authentication => {
                superuser => { username => scalar getpwuid $> },
                replication => { username => 'replicator' }
            }
        });

    $self->{api_ports}{ $node->name } = $api_port;
    symlink $base, "$self->{home}/${\ $node->name}" or croak "could not link to $base: $!";
    mkdir "$base/etc", oct 700 or croak "could not make $base/etc: $!";
    write_file("$base/etc/1-page.yml", $self->{page}->block('yaml', 'Configuration'));
    write_file("$base/etc/2-test.yml", JSON::PP->new->pretty->encode(\%settings));
    write_file("$base/etc/environment", "export PGHOST='${\ $node->host}' PGPORT=${\ $node->port}\n");
    _write_program("$base/etc/has-keys", $self->{page}->block('bash', 'The scripts', 1));
    return;
}

# Patroni and its server write to the node's log.
sub start {
    my ($self, $node) = @_;

    $self->{daemons}{ $node->name } = $self->_daemon($self->{api_ports}{ $node->name },
        $node->logfile, $self->folder($node), qw(bash -c), 'source ./environment && exec patroni "$PWD"');
    return;
}

sub _pid { my ($self, $node) = @_; return slurp_file($self->folder($node) . '/pid') }

# Signals Patroni, and not its server.
sub signal {
    my ($self, $node, $signal) = @_;

    kill $signal, $self->_pid($node) or croak "could not signal the Patroni of ${\ $node->name}: $!";
    return;
}

# Patroni stops its server, and gives up the leader lock.
sub stop {
    my ($self, $node) = @_;

    $self->signal($node, 'TERM');
    eventually('Patroni has ended', sub { waitpid $self->_pid($node), WNOHANG });
    delete $self->{daemons}{ $node->name };
    return;
}

# Runs shell commands on the administrator's machine. Returns whether they succeeded, and their output.
sub try_shell {
    my ($self, $commands) = @_;
    local %ENV = %{ $self->{environment} };
    my $output;
    my $is_done = IPC::Run::run([ qw(bash -e -c), $commands ], \undef, '>&', \$output,
        IPC::Run::timeout(3 * $timeout));

    print "# $commands\n$output";
    return ($is_done, $output);
}

# The same, and a failure is fatal.
sub shell {
    my ($self, $commands) = @_;
    my ($is_done, $output) = $self->try_shell($commands);

    return $is_done ? $output : croak "\"$commands\" failed: $output";
}

# A server is in a session of its own, and outlives its Patroni.
sub _end {
    my ($self) = @_;

    delete @{$self}{qw(daemons etcd)};
    for my $data (map { $_->data_dir } values %{ $self->{nodes} }) {
        run_log([ qw(pg_ctl stop --mode=immediate -D), $data ]) if -e "$data/postmaster.pid";
    }
    return;
}

1;
