# Turns pgoutput's messages into lines that two servers can be compared by.
#
# Every byte is accounted for. Only what must differ is normalised: LSNs and times are left out,
# and transaction ids and the OIDs of users' objects are numbered in order of appearance.
package Pgoutput;

use strict;
use warnings;

use Carp qw(croak);
use Exporter qw(import);

our @EXPORT_OK = qw(parse_messages parse_recvlogical applied);

my $FIRST_USER_OID = 16_384;

# Each message's name and fields. Those marked "streamed_xid" have an xid inside a streamed block.
my %MESSAGES = (
    B => [qw(BEGIN lsn time xid)],
    C => [qw(COMMIT byte lsn lsn time)],
    O => [qw(ORIGIN origin_lsn string)],
    M => [qw(MESSAGE streamed_xid byte lsn string counted)],
    R => [qw(RELATION streamed_xid new_relation char columns)],
    Y => [qw(TYPE streamed_xid type string string)],
    I => [qw(INSERT streamed_xid relation rows)],
    U => [qw(UPDATE streamed_xid relation rows)],
    D => [qw(DELETE streamed_xid relation row)],
    T => [qw(TRUNCATE streamed_xid truncated)],
    S => [qw(STREAM_START xid byte)],
    E => [qw(STREAM_STOP)],
    c => [qw(STREAM_COMMIT xid byte lsn lsn time)],
    A => [qw(STREAM_ABORT xid xid abort_position)],
    b => [qw(BEGIN_PREPARE lsn lsn time xid string)],
    P => [qw(PREPARE byte lsn lsn time xid string)],
    K => [qw(COMMIT_PREPARED byte lsn lsn time xid string)],
    r => [qw(ROLLBACK_PREPARED byte lsn lsn time time xid string)],
    p => [qw(STREAM_PREPARE byte lsn lsn time xid string)],
);

my %FIELDS = (
    byte => sub { ord _take($_[0], 1) },
    char => sub { _take($_[0], 1) },
    lsn => \&_skip_eight,
    time => \&_skip_eight,
    origin_lsn => sub { unpack 'H*', _take($_[0], 8) },
    string => \&_string,
    counted => \&_counted,
    xid => \&_xid,
    streamed_xid => sub { $_[0]{in_block} ? _xid($_[0]) : () },
    type => \&_type,
    new_relation => \&_new_relation,
    relation => \&_relation,
    columns => \&_columns,
    row => \&_row,
    rows => \&_rows,
    truncated => \&_truncated,
    abort_position => \&_abort_position,
);

# One line for each message, such as "INSERT public.t N('1', null, unchanged)".
sub parse_messages {
    my @messages = @_;
    my $state = {};
    my @lines;

    for my $message (@messages) {
        $state->{rest} = $message;
        push @lines, _message($state);
        croak "bytes are left over after: $lines[-1]" if length $state->{rest};
    }
    return \@lines;
}

# The same for the output of pg_recvlogical, which ends each message with a newline.
sub parse_recvlogical {
    my ($output) = @_;
    my $state = { rest => $output };
    my @lines;

    while (length $state->{rest}) {
        push @lines, _message($state);
        croak "no newline follows: $lines[-1]" if _take($state, 1) ne "\n";
    }
    return \@lines;
}

# What a consumer ends up applying, wherever streamed blocks began and ended: each transaction in
# one piece, without aborted parts, and each change beside the table definition then in force.
sub applied {
    my ($lines) = @_;
    my (@applied, %pending, %definitions, $open);

    for my $line (@{$lines}) {
        my ($kind, $rest) = split / /, $line, 2;
        my @xids = $line =~ / (xid\d+)/g;
        $rest = join ' ', grep { !/^xid\d+$/ } split / /, $rest // '';
        my ($table) = split / /, $rest;

        if ($kind =~ /^STREAM_(?:START|STOP)$/) {
            $open = $xids[0];
            next;
        }
        if ($kind eq 'STREAM_ABORT') {
            $pending{ $xids[0] } = [ grep { $_->{xid} ne $xids[1] } @{ $pending{ $xids[0] } // [] } ];
            next;
        }
        if ($kind =~ /^STREAM_(COMMIT|PREPARE)$/) {
            my $end = "$1 $rest";
            my @changes = map { $_->{text} } @{ delete $pending{ $xids[0] } // [] };
            push @applied, @changes, $end if @changes || $kind eq 'STREAM_PREPARE';
            next;
        }
        $definitions{$table} = $rest if $kind eq 'RELATION';
        next if $kind =~ /^(?:RELATION|TYPE|BEGIN|BEGIN_PREPARE)$/;

        my $text = "$kind $rest";
        $text .= " AS $definitions{$table}" if $kind =~ /^(?:INSERT|UPDATE|DELETE)$/;
        if ($open) { push @{ $pending{$open} }, { xid => $xids[0] // $open, text => $text } }
        else { push @applied, $text }
    }
    return \@applied;
}

sub _message {
    my ($state) = @_;
    my $letter = _take($state, 1);
    my ($name, @fields) = @{ $MESSAGES{$letter} // croak "unknown message \"$letter\"" };
    my $line = join ' ', $name, map { $FIELDS{$_}->($state) } @fields;

    $state->{in_block} = $letter eq 'S' if $letter =~ /[SE]/;
    return $line;
}

sub _take {
    my ($state, $length) = @_;
    croak 'a message is cut short' if length $state->{rest} < $length;
    return substr $state->{rest}, 0, $length, '';
}

sub _int16 { my ($state) = @_; return unpack 'n', _take($state, 2) }
sub _int32 { my ($state) = @_; return unpack 'N', _take($state, 4) }

sub _skip_eight {
    my ($state) = @_;
    _take($state, 8);
    return;
}

sub _string {
    my ($state) = @_;
    my $string = _take($state, index $state->{rest}, "\0");
    _take($state, 1);
    return $string;
}

sub _counted {
    my ($state) = @_;
    my $bytes = _take($state, _int32($state));
    $bytes =~ s/([^\x20-\x7e]|['\\])/sprintf '\\x%02x', ord $1/ge;
    return "'$bytes'";
}

sub _numbered {
    my ($state, $kind, $value) = @_;
    my $seen = $state->{$kind} //= {};
    my $next = 1 + keys %{$seen};
    return $kind . ($seen->{$value} //= $next);
}

sub _xid { my ($state) = @_; return _numbered($state, 'xid', _int32($state)) }

sub _type {
    my ($state) = @_;
    my $oid = _int32($state);
    return $oid < $FIRST_USER_OID ? $oid : _numbered($state, 'type', $oid);
}

sub _new_relation {
    my ($state) = @_;
    my $oid = _int32($state);
    return $state->{relations}{$oid} = _string($state) . '.' . _string($state);
}

sub _relation {
    my ($state) = @_;
    return $state->{relations}{ _int32($state) } // croak 'a change precedes its RELATION message';
}

sub _columns {
    my ($state) = @_;
    return map { join ':', ord _take($state, 1), _string($state), _type($state), _int32($state) }
      1 .. _int16($state);
}

sub _value {
    my ($state) = @_;
    my $kind = _take($state, 1);

    return 'null' if $kind eq 'n';
    return 'unchanged' if $kind eq 'u';
    return _counted($state) if $kind eq 't';
    return 'b' . _counted($state) if $kind eq 'b';
    croak "unknown kind of value \"$kind\"";
}

sub _row {
    my ($state) = @_;
    my $kind = _take($state, 1);
    return "$kind(" . join(', ', map { _value($state) } 1 .. _int16($state)) . ')';
}

# A new row, after the old one if that is sent.
sub _rows {
    my ($state) = @_;
    my $first = _row($state);
    return $first =~ /^N/ ? $first : ($first, _row($state));
}

sub _truncated {
    my ($state) = @_;
    my $count = _int32($state);
    return (ord _take($state, 1), map { _relation($state) } 1 .. $count);
}

# Parallel streaming adds an LSN and a time. An LSN of a test begins with a zero byte.
sub _abort_position {
    my ($state) = @_;
    return if $state->{rest} !~ /^\0/;
    _take($state, 16);
    return 'with_position';
}

1;
