# The table formats that tests write, and how to set up a server and a database for each.
package Formats;

use strict;
use warnings;

use Exporter qw(import);
use Files qw(private_folder);
use Nodes qw(new_node);
use PostgreSQL::Test::Utils;

our @EXPORT_OK = qw(encrypted_formats format_node create_database run_sql pg_tde_is_real);

# Suites about kinds of change run once for each of these.
sub encrypted_formats { return qw(pg_tde tde_heap) }

my %FORMATS = (
    heap => {
        access_method => 'heap',
        preload => [],
        setup => '',
        rotate => 'SELECT',
    },
    pg_tde => {
        access_method => 'tde_heap_basic',
        preload => ['pg_tde'],
        setup => q{
            CREATE EXTENSION pg_tde;
            SELECT pg_tde_add_key_provider_file('ring', current_database() || '.keyring');
            SELECT pg_tde_set_principal_key('main', 'ring');},
        rotate => 'SELECT pg_tde_rotate_principal_key()',
    },
    tde_heap => {
        access_method => 'tde_heap',
        preload => ['tdeoutput'],
        setup => q{
            CREATE EXTENSION tde_heap CASCADE;
            SELECT tde_heap.set_principal_key('main');},
        rotate => 'SELECT tde_heap.set_principal_key(md5(random()::text))',
    },
);

# True when the server has Percona's pg_tde in place of the stand-in in test/pg_tde.
sub pg_tde_is_real { return $ENV{PG_TDE_IS_REAL} }

# format_node(name, format, preload => [more libraries], conf => 'more settings') returns a running
# server that can write the format. A tde_heap keyring is outside the data directory, so standbys
# share it.
sub format_node {
    my ($name, $format, %options) = @_;
    my $conf = $options{conf} // '';

    if ($format eq 'tde_heap') {
        my $directory = private_folder();
        $conf = "tde_heap.keyring_file = '$directory/keyring'\n$conf";
    }
    return new_node(
        $name,
        preload => [ @{ $FORMATS{$format}{preload} }, @{ $options{preload} // [] } ],
        conf => $conf);
}

# Makes a database whose tables have the format by default. It has the publication "pub" of all
# tables, and noise(seed, n), which returns 32 * n hex digits that compress badly.
sub create_database {
    my ($node, $database, $format) = @_;

    $node->safe_psql('postgres', <<"SQL");
CREATE DATABASE $database STRATEGY file_copy;
\\connect $database
$FORMATS{$format}{setup}
ALTER DATABASE $database SET default_table_access_method = $FORMATS{$format}{access_method};
CREATE PUBLICATION pub FOR ALL TABLES;
CREATE FUNCTION noise(seed text, n int) RETURNS text LANGUAGE sql IMMUTABLE
    RETURN (SELECT string_agg(md5(seed || ':' || g), '' ORDER BY g) FROM generate_series(1, n) g);
SQL
    return;
}

# Runs a psql script in which :am is the format's access method and :rotate is the statement that
# rotates its principal key.
sub run_sql {
    my ($node, $database, $format, $sql) = @_;
    my ($am, $rotate) = @{ $FORMATS{$format} }{qw(access_method rotate)};

    return $node->safe_psql($database, $sql,
        extra_params => [ "--set=am=$am", "--set=rotate=$rotate" ]);
}

1;
