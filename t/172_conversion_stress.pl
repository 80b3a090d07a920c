# Tables are converted back and forth beside random writes, DDL and crashes. They, a standby and a
# subscriber stay equal to heap twins. TDEOUTPUT_SEED and TDEOUTPUT_ROUNDS make another or a longer run.
use strict;
use warnings;

use Background qw(wait_until);
use Conversions qw(plain_node method_of finish_conversions rows_of);
use Indexes qw(check_btrees);
use IPC::Run;
use Nodes qw(new_standby);
use PostgreSQL::Test::Utils;
use Test::More;

my $seed = $ENV{TDEOUTPUT_SEED} // 1;
my $node = plain_node('publisher', "wal_keep_size = 2GB\njit = off\nautovacuum = on\nautovacuum_naptime = 1s");
my $subscriber = plain_node('subscriber', 'wal_receiver_status_interval = 1s');
my $standby = new_standby('standby', $node, conf => 'max_standby_streaming_delay = -1');
$_->safe_psql('db', slurp_file('test/conversion/tables.sql')) for $node, $subscriber;
$node->safe_psql('db', "CALL both_do('INSERT INTO keyed@ SELECT g, g, g FROM generate_series(1, 3000) g')");
$subscriber->safe_psql('db', <<"SQL");
CALL both_do('ALTER TABLE keyed@ ADD extra int');
CREATE SUBSCRIPTION copy CONNECTION '${\ $node->connstr} dbname=db' PUBLICATION pub;
SQL
$subscriber->wait_for_subscription_sync($node, 'copy', 'db');

sub rows_in {
    my ($server, $suffix) = @_;
    return $server->safe_psql('db', rows_of("(SELECT id, place, v, n FROM keyed$suffix)") . ';' . rows_of("keyless$suffix"));
}

for my $round (1 .. $ENV{TDEOUTPUT_ROUNDS} // 2) {
    my @scripts = map { "--file=test/conversion/$_" } qw(write.sql@300 convert.sql@20 compare.sql@4 maintain.sql@1);
    my $clients = IPC::Run::start(
        [ qw(pgbench --no-vacuum --client=4 --time=600 --rate=400), '--random-seed=' . $seed++, @scripts, $node->connstr('db') ],
        '&>', \my $output);
    $subscriber->safe_psql('db', slurp_file('test/conversion/convert.sql'));
    for my $table (qw(keyed keyless keyed keyed keyless keyed)) {
        my $method = method_of($node, $table);
        wait_until($node, 'db', "SELECT amname <> '$method' FROM pg_class c JOIN pg_am a ON a.oid = relam WHERE relname = '$table'");
    }
    $node->stop('immediate');
    $clients->finish;
    unlike($output, qr/ERROR/, "round $round: no client fails before the crash");
    $node->start;

    finish_conversions($_) for $node, $subscriber;
    $node->wait_for_catchup($_) for $standby, 'copy';
    my $expected = rows_in($node, '_twin');
    is(rows_in($_, ''), $expected, $_->name . ' is equal to the twins') for $node, $standby, $subscriber;
    cmp_ok(check_btrees($node, 'keyed'), '>=', 3, 'the indexes are whole');
    is($node->safe_psql('db', 'SELECT count(*) FROM pg_class WHERE relrewrite <> 0'), 0, 'no copy is left');
}
unlike(slurp_file($node->logfile), qr/ERROR:(?!  canceling autovacuum)|WARNING:(?!  terminating)/, 'the converter has met no error');

done_testing();
