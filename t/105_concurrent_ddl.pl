# Columns come, go and change their type, and the table is rewritten, beside writers, re-keyings and
# a slot that lags. Each transaction does the same to a heap twin, so both get the same history.
use strict;
use warnings;

use Background qw(while_repeating);
use Keys qw(finish_rekeying drain);
use Slot;
use TdeHeap qw(encrypted_node run_clients);
use Test::More;
use Twins qw(is_stream);

my $node = encrypted_node('changing', conf => 'tde_heap.rekey_rate = 0');

$node->safe_psql('db', <<'SQL');
ALTER DATABASE db SET client_min_messages = warning;
CREATE TABLE t (id int PRIMARY KEY, n int, large text) USING tde_heap;
CREATE TABLE twin (LIKE t INCLUDING ALL) USING heap;
CREATE PUBLICATION of_t FOR TABLE t;
CREATE PUBLICATION of_twin FOR TABLE twin;
CREATE SEQUENCE steps;

CREATE PROCEDURE on_both(command text) LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE replace(command, '@', 't');
    EXECUTE replace(command, '@', 'twin');
END $$;

CREATE FUNCTION some_column() RETURNS name LANGUAGE sql RETURN
    (SELECT attname FROM pg_attribute WHERE attrelid = 't'::regclass AND attname ~ '^c\d'
        ORDER BY random() LIMIT 1);

CREATE PROCEDURE write(id int, kind int) LANGUAGE plpgsql AS $$
DECLARE
    step int := nextval('steps');
BEGIN
    PERFORM pg_advisory_xact_lock(id);
    LOCK t IN ROW EXCLUSIVE MODE;
    CALL on_both(format(CASE kind
        WHEN 0 THEN 'DELETE FROM @ WHERE id = %1$s'
        WHEN 1 THEN 'UPDATE @ SET %3$I = %2$L WHERE id = %1$s'
        ELSE 'INSERT INTO @ (id, n, large) VALUES (%1$s, %2$s, noise(%2$L, %2$s %% 3 * 70))
              ON CONFLICT (id) DO UPDATE SET n = excluded.n'
        END, id, step, coalesce(some_column(), 'n')));
END $$;

CREATE PROCEDURE alter(kind int) LANGUAGE plpgsql AS $$
DECLARE
    step int := nextval('steps');
    name name;
BEGIN
    LOCK t;
    name := some_column();
    CALL on_both(format(CASE
        WHEN kind < 2 OR name IS NULL THEN 'ALTER TABLE @ ADD c%1$s int DEFAULT %1$s'
        WHEN kind = 2 THEN 'ALTER TABLE @ DROP %2$I'
        WHEN kind = 3 THEN 'ALTER TABLE @ ALTER %2$I TYPE ' || (ARRAY['int8', 'numeric'])[1 + step % 2]
        WHEN kind = 4 THEN 'ALTER TABLE @ REPLICA IDENTITY ' || (ARRAY['FULL', 'DEFAULT'])[1 + step % 2]
        ELSE 'CLUSTER @ USING @_pkey'
        END, step, name));
END $$;
SQL
my $slot = Slot->create($node, 'db', 'pgoutput');

sub stream_of {
    my ($table) = @_;
    return [
        map { s/public\.twin\b/public.t/r }
          grep { /^(?:INSERT|UPDATE|DELETE|COMMIT)/ }
          @{ $slot->lines(publication_names => "of_$table") }
    ];
}

while_repeating(
    $node, 'db',
    "PERFORM tde_heap.rekey('t'), pg_sleep(0.01)",
    sub {
        run_clients(
            $node, 'db', 'no client fails', [qw(--transactions=150 --rate=200)],
            'write@25' => "\\set id random(1, 60)\n\\set kind random(0, 4)\nCALL write(:id, :kind)",
            'alter@1' => "\\set kind random(0, 5)\nCALL alter(:kind)");
    });
finish_rekeying($node, 'db');

cmp_ok($node->safe_psql('db', "SELECT count(*) FROM tde_heap.keys WHERE state = 'retired'"), '>', 3, 'the slot lags behind several keys');
is_stream(stream_of('t'), stream_of('twin'), "its stream equals the twin's");
ok(drain($slot, 'db', "SELECT tde_heap.wait_for_erasure('0.2 s')"), 'then they are erased');
is($node->safe_psql('db', 'TABLE t ORDER BY id'), $node->safe_psql('db', 'TABLE twin ORDER BY id'), 'and the tables are equal');

done_testing();
