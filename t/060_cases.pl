# Each script in the shared folder's cases/ gives the same stream on tde_heap as on heap.
use strict;
use warnings;

use Carp qw(croak);
use File::Basename qw(basename);
use PostgreSQL::Test::Utils;
use Test::More;
use Twins;

my @scripts = defined $ENV{TDEOUTPUT_SHARED} ? glob "$ENV{TDEOUTPUT_SHARED}/cases/*.sql" : ();
if (!@scripts) {
    my $reason = 'there is no cases/*.sql in the folder that TDEOUTPUT_SHARED names';
    croak $reason if $ENV{TDEOUTPUT_NO_SKIPS};
    plan skip_all => $reason;
}

my $twins = Twins->new('tde_heap');
for my $script (@scripts) {
    my $name = basename($script);

    $twins->check($name, slurp_file($script));
    $twins->same_stream(
        "$name, streamed",
        applied => 1,
        proto_version => 2,
        streaming => 'on',
        settings => { logical_decoding_work_mem => '64kB' });
}

done_testing();
