# Servers for the tests, ready for logical decoding.
package Nodes;

use strict;
use warnings;

use Carp qw(croak);
use Exporter qw(import);
use Fcntl qw(LOCK_EX);
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;

our @EXPORT_OK = qw(new_node new_standby major_version has_lz4);

my $run_program = \&PostgreSQL::Test::Utils::system_or_bail;

# Copying a cluster takes a tenth of initdb's time, and version 15's TAP modules know no templates.
sub _run_with_template {
    my @command = @_;
    return $run_program->(@command) if "@command" !~ /^initdb -D /;

    my (undef, undef, $data, @options) = @command;
    my $template = "$PostgreSQL::Test::Utils::tmp_check/template" . join('', @options) =~ s/\W/_/gr;
    open my $lock, '>', "$template.lock" or croak "could not open $template.lock: $!";
    flock $lock, LOCK_EX or croak "could not lock $template.lock: $!";
    $run_program->('initdb', '-D', $template, @options) if !-d $template;
    close $lock or croak "could not close $template.lock: $!";
    return $run_program->('cp', '-a', $template, $data);
}

# new_node(name, preload => [libraries], conf => 'more settings') returns a running server.
sub new_node {
    my ($name, %options) = @_;
    my $preload = join ',', @{ $options{preload} // [] };
    my $node = PostgreSQL::Test::Cluster->new($name);

    local *PostgreSQL::Test::Utils::system_or_bail = \&_run_with_template;
    $node->init(allows_streaming => 'logical', extra => [ '--no-locale', '--encoding=UTF8' ]);

    # Autovacuum would put invalidations into streams at random, and logged statements would
    # hold the plaintext that tests look for in the log.
    $node->append_conf('postgresql.conf', <<"CONF");
shared_preload_libraries = '$preload'
autovacuum = off
log_statement = none
jit = off
shared_buffers = 16MB
max_connections = 30
max_prepared_transactions = 10
max_replication_slots = 30
max_wal_senders = 20
wal_retrieve_retry_interval = 100ms
CONF
    $node->append_conf('postgresql.conf', $options{conf} // '');
    $node->start;
    return $node;
}

# A running streaming standby, made from a base backup of $primary.
sub new_standby {
    my ($name, $primary, %options) = @_;
    my $standby = PostgreSQL::Test::Cluster->new($name);

    $primary->backup($name);
    $standby->init_from_backup($primary, $name, has_streaming => 1);
    $standby->append_conf('postgresql.conf', $options{conf} // '');
    $standby->start;
    return $standby;
}

sub major_version {
    my ($node) = @_;
    return $node->pg_version->major;
}

sub has_lz4 {
    my ($node) = @_;
    return $node->safe_psql('postgres',
        "SELECT 'lz4' = ANY (enumvals) FROM pg_settings WHERE name = 'default_toast_compression'")
      eq 't';
}

1;
