# What can befall the servers of a Soak. Each fault returns once it has certainly struck.
package Faults;

use strict;
use warnings;

use Carp qw(croak);
use Exporter qw(import);
use Files qw(write_file);
use List::Util qw(shuffle);
use PostgreSQL::Test::Utils;

our @EXPORT_OK = qw(plan_faults fault_kinds inflict);

my %PROCESSES = (
    walsender => [ publisher => "backend_type = 'walsender'" ],
    backend => [ publisher => "application_name = 'pgbench'" ],
    worker => [ publisher => "backend_type LIKE 'tde_heap%' AND datname = 'db'" ],
    converter => [ publisher => "backend_type = 'tde_heap converter'" ],
    launcher => [ publisher => "backend_type LIKE 'tde_heap%launcher'" ],
    consumer => [ subscriber => "backend_type LIKE 'logical replication%worker'" ],
);

# SIGKILL takes the whole server through crash recovery. SIGTERM leaves it running, with whatever
# the process has failed to clean up.
my %FAULTS = (
    (map { _signal_faults($_) } keys %PROCESSES),
    'postmaster, SIGKILL' => sub { $_[0]->postmaster('publisher')->stop('KILL') },
    'keyring away' => \&_hide_keyring,
    'Vault killed' => sub { _without_vault(@_, stop => qw(start unseal)) },
    'Vault sealed' => sub { _without_vault(@_, seal => 'unseal') },
    'disk full' => \&_fill_disk,
    'disk full, WAL too' => sub { _fill_disk(@_, 'SELECT pg_switch_wal()') },
);

sub fault_kinds {
    my @kinds = sort keys %FAULTS;
    return @kinds;
}

# Every kind comes once before any comes again.
sub plan_faults {
    my ($count) = @_;
    my @plan;

    push @plan, shuffle(fault_kinds()) while @plan < $count;
    return @plan[ 0 .. $count - 1 ];
}

sub inflict {
    my ($soak, $kind) = @_;

    $soak->await('publisher', 'SELECT true') until $FAULTS{$kind}->($soak);
    return;
}

sub _signal_faults {
    my ($process) = @_;
    return map { ("$process, SIG$_" => _signaller($_, @{ $PROCESSES{$process} })) } qw(KILL TERM);
}

sub _signaller {
    my ($signal, $side, $condition) = @_;
    my $victim = "SELECT pid FROM pg_stat_activity WHERE $condition ORDER BY state, random() LIMIT 1";

    return sub { kill $signal, $_[0]->await($side, $victim) };
}

sub _await_log {
    my ($soak, $offset, $pattern) = @_;
    my $deadline = time + $PostgreSQL::Test::Utils::timeout_default;

    until ($soak->node('publisher')->log_contains($pattern, $offset)) {
        croak "the publisher never logged $pattern" if time > $deadline;
        $soak->work_for(0.1);
    }
    return;
}

sub _await_provider {
    my ($soak, $provider) = @_;
    return $soak->await('publisher', "SELECT bool_or(key_provider = '$provider') FROM tde_heap.keys");
}

# The folder goes, as a mount would. Putting just the file back could undo a key's creation.
sub _hide_keyring {
    my ($soak) = @_;
    my $folder = $soak->keyring_folder;
    my $offset = -s $soak->node('publisher')->logfile;

    _await_provider($soak, 'file');
    rename $folder, "$folder.away" or croak "could not move $folder: $!";
    # Only a new walsender has to fetch the keys that it knew.
    $soak->try_query('publisher', 'SELECT pg_terminate_backend(pid) FROM pg_stat_replication');
    _await_log($soak, $offset, qr/ 58030 ERROR: /);
    $soak->work_for(0.5);
    rename "$folder.away", $folder or croak "could not restore $folder: $!";
    return 1;
}

# The arguments are Vault's methods. A crash takes the keys from the server's memory meanwhile.
sub _without_vault {
    my ($soak, $leave, @return) = @_;

    _await_provider($soak, 'vault');
    $soak->vault->$leave;
    $soak->postmaster('publisher')->stop('KILL');
    my $offset = -s $soak->node('publisher')->logfile;
    $soak->await('publisher', 'SELECT true');
    _await_log($soak, $offset, qr/ 08006 ERROR: .*key service is unavailable/);
    $soak->work_for(0.5);
    $soak->vault->$_ for @return;
    return 1;
}

sub _fill_disk {
    my ($soak, $sql) = @_;
    my $offset = -s $soak->node('publisher')->logfile;

    write_file($soak->full_disk_flag, '');
    $soak->try_query('publisher', $sql) if $sql;
    _await_log($soak, $offset, qr/No space left on device/);
    $soak->work_for(0.5);
    unlink $soak->full_disk_flag or croak "could not free the disk: $!";
    return 1;
}

1;
