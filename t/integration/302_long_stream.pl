# A walsender's memory stays flat over a million transactions, which take the formats in turn.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/../lib";

use Memory qw(node_with_both_formats private_kb);
use Slot;
use Test::More;
use Walsender;

my $node = node_with_both_formats("synchronous_commit = off\nwal_sender_timeout = 0");

$node->safe_psql('db', <<'SQL');
CREATE TABLE changed (id int, body text) USING tde_heap;
ALTER TABLE changed REPLICA IDENTITY FULL;

-- Every hundredth round also has TOAST values, old rows and a transaction that is rolled back.
CREATE PROCEDURE write(rounds int) LANGUAGE plpgsql AS $$
DECLARE long text := noise('long', 100);
BEGIN
    FOR i IN 1 .. rounds LOOP
        IF i % 100 = 0 THEN
            INSERT INTO theirs VALUES (0, long);
            INSERT INTO ours VALUES (0, long);
            ROLLBACK;
            INSERT INTO theirs VALUES (-i, long);
            INSERT INTO changed VALUES (-i, long);
            DELETE FROM changed;
        END IF;
        INSERT INTO theirs VALUES (i, 'short');
        COMMIT;
        INSERT INTO ours VALUES (i, 'short');
        COMMIT;
    END LOOP;
END $$;
SQL
my $slot = Slot->create($node, 'db', 'pgoutput');
my $walsender = Walsender->new($node, 'db');
my ($pid) = $walsender->select_row('SELECT pg_backend_pid()');

sub memory_after {
    my ($transactions) = @_;

    $node->safe_psql('db', <<"SQL");
CALL write($transactions / 2);
INSERT INTO ours VALUES (0, 'the end of $transactions');
SQL
    $walsender->discard_until("the end of $transactions");
    return private_kb($pid);
}

my ($warm_up, $measured) = (20_000, 1_000_000);

$walsender->start($slot->name, 'pub');
my $before = memory_after($warm_up);
my $after = memory_after($measured);

cmp_ok($node->safe_psql('db', 'SELECT rows_decrypted FROM tdeoutput.stats'),
    '>', $warm_up + $measured, 'the walsender has decrypted the rows');
cmp_ok($after - $before, '<', 512, "its memory went from $before kB to $after kB");

$node->stop('immediate');
done_testing();
