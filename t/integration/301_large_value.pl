# A 500 MB value. The servers hash what they read and decode, so none of it passes through Perl.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/../lib";

use Formats qw(encrypted_formats format_node create_database);
use Slot;
use Test::More;

# The period is a prime, so chunks that changed places would show.
my ($period, $repeats) = (10_007, 52_393);
my $size = $period * $repeats;

# Most of the time would otherwise go on page faults, and on WAL that is not the value's.
local $ENV{GLIBC_TUNABLES} = 'glibc.malloc.hugetlb=1';
my $conf = <<'CONF';
max_wal_size = 4GB
wal_buffers = 16MB
wal_init_zero = off
wal_log_hints = off
work_mem = 1GB
CONF

# Returns what the table holds, and its stream.
sub store_and_decode {
    my ($format) = @_;
    my $node = format_node($format, $format, conf => $conf);

    create_database($node, 'db', $format);
    $node->safe_psql('db', <<'SQL');
CREATE TABLE large (id int PRIMARY KEY, body text);
ALTER TABLE large ALTER body SET STORAGE external;
SQL
    my $slot = Slot->create($node, 'db', $format eq 'heap' ? 'pgoutput' : 'tdeoutput');

    my $table = $node->safe_psql('db', <<"SQL");
INSERT INTO large VALUES (1, 'small'), (2, repeat(left(noise('large', 400), $period), $repeats));
SELECT id, octet_length(body), md5(body) FROM large ORDER BY id;
SQL

    # An INSERT message begins with its letter and the table's OID.
    my $stream = $node->safe_psql('db', <<"SQL");
SELECT length(data), md5(substr(data, 6))
    FROM pg_logical_slot_peek_binary_changes('${\ $slot->name}', NULL, NULL,
                                             'proto_version', '1', 'publication_names', 'pub')
    WHERE get_byte(data, 0) = ascii('I');
SQL
    $node->teardown_node;
    $node->clean_node;
    return ($table, $stream);
}

my ($table, $stream) = store_and_decode('heap');
like($table, qr/^2\|$size\|/m, 'the twin holds the value');
cmp_ok(($stream =~ /\n(\d+)\|/)[0], '>', $size, 'and sends it');

for my $format (encrypted_formats()) {
    my @got = store_and_decode($format);
    is($got[0], $table, "$format reads it");
    is($got[1], $stream, "$format decodes it");
}

done_testing();
