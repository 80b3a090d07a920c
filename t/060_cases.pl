# Each script in t/cases/ gives the same stream on tde_heap as on heap. They are modelled on faults
# of other decoders and encrypted heaps, and each is decoded only after its end, so the slot lags.
use strict;
use warnings;

use Carp qw(croak);
use File::Basename qw(basename);
use PostgreSQL::Test::Utils;
use Test::More;
use Twins;

my @scripts = glob 't/cases/*.sql' or croak 'there is no script in t/cases';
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
