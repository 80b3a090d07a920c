# Database "corpus", which the real pg_tde wrote, decodes to exactly its heap twins in every slot.
use strict;
use warnings;

use Pgoutput qw(applied);
use Recording qw(set_ups start_recording recorded_slots twin_lines as_twin);
use Test::More;
use Twins qw(is_stream);

local $ENV{PGUSER} = 'postgres';

my %SPILL = (logical_decoding_work_mem => '64kB');
my %NO_CACHE = ('tdeoutput.position_cache' => 'off');
my %PUBLISHED_COUNTS = ('' => 1260, _root => 1263, _filter => 53);

# The stream of pub_<schema><suffix>.
sub stream {
    my ($slot, $schema, $suffix, %options) = @_;
    return $slot->lines(publication_names => "pub_$schema$suffix", %options);
}

sub received {
    my ($slot, %options) = @_;
    my ($lines, $stderr) = $slot->try_receive(%options);
    is($stderr, '', 'pg_recvlogical reports nothing');
    return $lines // [];
}

# SET ACCESS METHOD rewrote enc.converted, so pgoutput describes it again. On the twin it did nothing.
sub equals_twin {
    my ($enc, $plain, $name) = @_;
    my %described;
    my @enc = grep { !/^RELATION enc\.converted / || !$described{$_}++ } @{$enc};
    return is_stream(as_twin('enc', \@enc), as_twin('plain', $plain), $name);
}

sub check_streaming {
    my ($slot, $plain, $name, %options) = @_;
    my $streamed = stream($slot, 'enc', '', %options);

    ok((grep { /^INSERT xid\d+ enc\./ } @{$streamed}), "$name: rows arrive in streamed blocks");
    return equals_twin(applied($streamed), applied($plain), $name);
}

sub check_pgoutput {
    my ($slot) = @_;
    my $two_phase = $slot->name =~ /_2pc$/;
    my %base = (proto_version => $two_phase ? 3 : 1);
    my %plain;

    for my $suffix (sort keys %PUBLISHED_COUNTS) {
        $plain{$suffix} = stream($slot, 'plain', $suffix, %base);
        equals_twin(stream($slot, 'enc', $suffix, %base), $plain{$suffix}, "pub_enc$suffix");
        is(@{ $plain{$suffix} }, $PUBLISHED_COUNTS{$suffix}, "messages of pub_plain$suffix")
          if !$two_phase;
    }
    my $plain = $plain{''};
    is(scalar(grep { /^PREPARE / } @{$plain}), $two_phase ? 4 : 0, 'prepared transactions');

    equals_twin((map { stream($slot, $_, '', %base, binary => 'on') } qw(enc plain)), 'binary');
    equals_twin(stream($slot, 'enc', '', %base, settings => \%SPILL), $plain, 'spilled');
    equals_twin(stream($slot, 'enc', '', %base, settings => \%NO_CACHE), $plain, 'no cache');

    my %streaming = (proto_version => $two_phase ? 3 : 2, streaming => 'on', settings => \%SPILL);
    check_streaming($slot, $plain, 'streaming', %streaming);
    check_streaming($slot, $plain, 'parallel streaming, no cache',
        proto_version => 4, streaming => 'parallel', settings => { %SPILL, %NO_CACHE });

    my @all = @{ applied($slot->lines(%base, publication_names => 'pub_all')) };
    equals_twin((map { changes_of($_, \@all) } qw(enc plain)), 'both schemas in pub_all');

    return equals_twin(received($slot, %base, publication_names => 'pub_enc'), $plain, 'walsender');
}

sub changes_of {
    my ($schema, $lines) = @_;
    return [ grep { /^\w+ (?:\d+ )?$schema\./ } @{$lines} ];
}

sub check_test_decoding {
    my ($slot) = @_;
    my $twins = as_twin('plain', twin_lines());
    my $check = sub {
        my ($lines, $name) = @_;
        is_stream(as_twin($_, changes_of($_, $lines)), $twins, "$name: schema $_")
          for qw(enc plain);
    };

    $check->($slot->lines, 'SQL function');
    $check->($slot->lines(settings => { %SPILL, %NO_CACHE }), 'spilled, no cache');

    # pg_recvlogical's output does not tell a newline in a value from the end of a message. It also
    # empties search_path, so the names of types come with their schema.
    my $text = join("\n", @{ received($slot) }) =~ s/\[public\./[/gr;
    return $check->([ split /\n(?=table |BEGIN|COMMIT)/, $text ], 'walsender');
}

for my $set_up (set_ups()) {
    my ($preload, @kinds) = @{$set_up};
    my $node = start_recording($preload);

    for my $slot (recorded_slots($node, 'corpus', @kinds)) {
        my $check = $slot->plugin eq 'test_decoding' ? \&check_test_decoding : \&check_pgoutput;
        subtest $slot->name . " with $preload preloaded", $check, $slot;
    }
    $node->stop;
}

done_testing();
