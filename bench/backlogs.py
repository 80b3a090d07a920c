"""What is written behind a slot before it is drained."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

from .cluster import STOCK, Cluster, Side, clusters

SLOT = "backlog"
COLUMNS = "(id bigint, account int, amount numeric, at timestamptz, paid bool, note text)"
PGBENCH_CLIENTS = 8

Step = Callable[[Cluster, int], None]


@dataclass(frozen=True)
class Backlog:
    """Both steps take the size. Only what `write` does is behind the slot."""

    prepare: Step
    write: Step
    published: str = "ALL TABLES"


def six_columns(first: str, last: str) -> str:
    return f"""SELECT g, g % 1000, g * 0.01, timestamptz '2020-01-01Z' + g * interval '1 s',
        g % 2 = 0, 'payment for the order with the number ' || g
        FROM generate_series({first}, {last}) g"""


def _in_transactions(cluster: Cluster, size: int, each: int, statements: str) -> None:
    """Commits PL/pgSQL statements for each range lo..hi of `each` numbers up to `size`."""
    cluster.execute(f"""DO $$ DECLARE hi int; BEGIN
        FOR lo IN 1..{size} BY {each} LOOP
            hi := least(lo + {each} - 1, {size}); {statements}; COMMIT;
        END LOOP; END $$""")


def _create_payments(cluster: Cluster, _size: int) -> None:
    cluster.execute(f"CREATE TABLE payments {COLUMNS}")


def _create_unpublished(cluster: Cluster, size: int) -> None:
    _create_payments(cluster, size)
    cluster.execute(f"CREATE TABLE unpublished {COLUMNS}")


def _insert_payments(each: int | None) -> Step:
    insert = f"INSERT INTO payments {six_columns('lo', 'hi')}"
    return lambda cluster, size: _in_transactions(cluster, size, each or size, insert)


def _insert_mostly_unpublished(cluster: Cluster, size: int) -> None:
    inserts = f"""INSERT INTO payments {six_columns("lo", "lo + (hi - lo) / 10")};
        INSERT INTO unpublished {six_columns("lo + (hi - lo) / 10 + 1", "hi")}"""
    _in_transactions(cluster, size, 1000, inserts)


def _insert_under_savepoints(cluster: Cluster, size: int) -> None:
    cluster.execute(f"""DO $$ BEGIN FOR lo IN 1..{size} BY 100 LOOP
        BEGIN
            INSERT INTO payments {six_columns("lo", "lo + 99")};
            IF lo % 1000 = 901 THEN RAISE division_by_zero; END IF;
        EXCEPTION WHEN division_by_zero THEN NULL;
        END;
    END LOOP; END $$""")


def _create_orders(cluster: Cluster, _size: int) -> None:
    cluster.execute("""CREATE TABLE orders (id uuid PRIMARY KEY, number int UNIQUE, placed date,
            changed timestamptz, weight float8, tags text[], details jsonb, remark text);
        ALTER TABLE orders REPLICA IDENTITY FULL""")


def _place_and_change_orders(cluster: Cluster, size: int) -> None:
    changes = """INSERT INTO orders
        SELECT md5(g::text)::uuid, g, date '2020-01-01' + g % 1500,
            timestamptz '2020-01-01Z' + g * interval '1.234567 s', nullif(g % 5, 0) * sqrt(g),
            ARRAY['region ' || g % 7, 'priority'],
            jsonb_build_object('customer', g % 5000, 'items', jsonb_build_array(g, g + 1),
                'address', jsonb_build_object('street', 'Long Lane ' || g % 300, 'paid', true)),
            CASE WHEN g % 3 = 0 THEN 'leave it at the door' END
        FROM generate_series(lo, hi) g;
        UPDATE orders SET tags = tags || text 'shipped' WHERE number BETWEEN lo AND hi"""
    _in_transactions(cluster, size, 20, changes)


def fill_payments(cluster: Cluster, size: int) -> None:
    cluster.execute(f"""CREATE TABLE payments {COLUMNS};
        INSERT INTO payments {six_columns("1", str(size))};
        ALTER TABLE payments ADD PRIMARY KEY (id)""")


def _update_payments(cluster: Cluster, _size: int) -> None:
    cluster.execute("UPDATE payments SET paid = NOT paid")


def _create_documents(cluster: Cluster, _size: int) -> None:
    cluster.execute("""CREATE TABLE documents (id int, body text);
        ALTER TABLE documents ALTER body SET STORAGE EXTERNAL""")


def _insert_documents(each: int | None) -> Step:
    insert = """INSERT INTO documents
        SELECT g, repeat(md5(g::text), 3200) FROM generate_series(lo, hi) g"""
    return lambda cluster, size: _in_transactions(cluster, size, each or size, insert)


def _for_each_table(statement: str) -> Step:
    loop = f"FOR n IN lo..hi LOOP EXECUTE format('{statement}', 't' || n); END LOOP"
    return lambda cluster, size: _in_transactions(cluster, size, 100, loop)


def _initialize_pgbench(cluster: Cluster, _size: int) -> None:
    # Each client has a branch to itself on average, or they would queue and not interleave.
    cluster.pgbench("--initialize", "--init-steps=tGp", f"--scale={PGBENCH_CLIENTS}")


def _run_pgbench(cluster: Cluster, size: int) -> None:
    each = max(1, size // PGBENCH_CLIENTS)
    cluster.pgbench("-n", "-Mprepared", f"-c{PGBENCH_CLIENTS}", f"-t{each}", "--random-seed=1")


ROWS = Backlog(_create_payments, _insert_payments(1000))
SINGLE_ROWS = Backlog(_create_payments, _insert_payments(1))
ONE_TRANSACTION = Backlog(_create_payments, _insert_payments(None))
SAVEPOINTS = Backlog(_create_payments, _insert_under_savepoints)
ORDERS = Backlog(_create_orders, _place_and_change_orders)
MOSTLY_UNPUBLISHED = Backlog(_create_unpublished, _insert_mostly_unpublished, "TABLE payments")
UPDATES = Backlog(fill_payments, _update_payments)
TOAST = Backlog(_create_documents, _insert_documents(10))
TOAST_IN_ONE_TRANSACTION = Backlog(_create_documents, _insert_documents(None))
PGBENCH = Backlog(_initialize_pgbench, _run_pgbench)
MANY_TABLES = Backlog(
    _for_each_table("CREATE TABLE %I (id int, account int)"),
    _for_each_table("INSERT INTO %I SELECT g, g FROM generate_series(1, 10) g"),
)


@dataclass(frozen=True)
class Loaded:
    """A server with a backlog that ends at `end`."""

    cluster: Cluster
    end: str
    wal_bytes: int
    table_bytes: int


def _load(cluster: Cluster, backlog: Backlog, size: int) -> Loaded:
    table_bytes = """SELECT sum(pg_table_size(oid)) FROM pg_class
        WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace"""
    backlog.prepare(cluster, size)
    cluster.execute(f"CREATE PUBLICATION pub FOR {backlog.published}")
    start = cluster.value(
        f"SELECT lsn FROM pg_create_logical_replication_slot('{SLOT}', 'pgoutput')"
    )
    bytes_before = cluster.value(table_bytes)
    backlog.write(cluster, size)
    cluster.execute("CHECKPOINT")
    end, wal_bytes = cluster.row(f"SELECT lsn, lsn - '{start}' FROM pg_current_wal_flush_lsn() lsn")
    return Loaded(cluster, end, int(wal_bytes), int(cluster.value(table_bytes) - bytes_before))


@contextmanager
def loaded(backlog: Backlog, size: int, sides: Sequence[Side]) -> Iterator[list[Loaded]]:
    """The backlog on a stock server, and then on a server for each side."""
    with clusters([STOCK, *sides]) as servers:
        with ThreadPoolExecutor() as pool:
            backlogs = list(pool.map(lambda cluster: _load(cluster, backlog, size), servers))
        yield backlogs
