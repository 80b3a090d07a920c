# Data directories that the real pg_tde wrote, which t/recordings/README.md describes.
#
# Every step in them ran on schema "enc" and then on its heap twin in schema "plain". Their
# superuser is "postgres", so a test sets PGUSER.
package Recording;

use strict;
use warnings;

use Carp qw(croak);
use Exporter qw(import);
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Slot;

our @EXPORT_OK = qw(set_ups start_recording recorded_slots twin_lines as_twin);

my %ESCAPES = (b => "\b", f => "\f", n => "\n", r => "\r", t => "\t", v => "\013", '\\' => '\\');

# Each value of shared_preload_libraries, with the slots that must decrypt under it.
sub set_ups {
    my @own = qw(tdeoutput tdeoutput_2pc);
    my @all = (@own, qw(pgoutput pgoutput_2pc test_decoding));
    return ([ 'pg_tde', @own ], [ 'pg_tde,tdeoutput', @all ], [ 'tdeoutput,pg_tde', @all ]);
}

# A running server on a fresh copy.
sub start_recording {
    my ($preload) = @_;
    my $node = PostgreSQL::Test::Cluster->new($preload =~ s/,/_then_/r);
    my ($port, $host) = ($node->port, $node->host);
    my $sample = slurp_file(_pg_config('--sharedir') . '/postgresql.conf.sample');
    my $plugins = join '', $sample =~ /^output_plugin_libraries.*\n/mg;

    mkdir $node->data_dir or croak "could not make the data directory: $!";
    system_or_bail('tar', '-xf', _file('.tar.xz'), '--strip-components=1', '-C', $node->data_dir);
    chmod 0700, $node->data_dir;
    $node->append_conf('postgresql.conf', <<"CONF");
port = $port
listen_addresses = ''
unix_socket_directories = '$host'
fsync = off
restart_after_crash = off
shared_preload_libraries = '$preload'
$plugins
CONF
    $node->start;
    return $node;
}

# recorded_slots(node, database, kinds...), where a kind is a plugin's name, perhaps with "_2pc".
sub recorded_slots {
    my ($node, $database, @kinds) = @_;
    return map { Slot->existing($node, $database, s/_2pc$//r, "${database}_$_") } @kinds;
}

# What test_decoding prints for the changes of schema "plain" in database "corpus".
sub twin_lines {
    my $text;
    IPC::Run::run([ 'xzcat', _file('-twins.txt.xz') ], '>', \$text) or croak 'xzcat failed';
    return [ map { s/\\(.)/$ESCAPES{$1}/gr } split /\n/, $text ];
}

# A stream of one schema, without what tells it from its twin's. pgoutput sends the other schema's
# prepared transactions too, empty; a change in one would stay and show as a difference.
sub as_twin {
    my ($schema, $lines) = @_;
    my $other = $schema eq 'enc' ? 'plain' : 'enc';
    my @own = grep { !/^\w*PREPARED?\b.* ${other}_(?:commit|abort)$/ } @{$lines};
    return [ map { s/ xid\d+//gr =~ s/ $schema([._])/ twin$1/gr } @own ];
}

sub _pg_config {
    my ($option) = @_;
    my ($value) = run_command([ 'pg_config', $option ]);
    return $value;
}

sub _major { return _pg_config('--version') =~ s/^\D+(\d+).*/$1/r }

sub _file {
    my ($suffix) = @_;
    return 't/recordings/pg' . _major() . $suffix;
}

1;
