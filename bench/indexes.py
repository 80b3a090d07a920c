"""What sealing costs a B-tree, against heap with a plain one, with the data in shared buffers."""

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from . import options
from .cluster import PRELOADED, STOCK, TDE_HEAP, BenchError, Cluster, Side, clusters
from .pairs import Speed, alternate, beside
from .report import Report

COPY_FILE = Path("keys.copy").absolute()

# Each key is a function of the row's number, in no useful order.
KEYS = {
    "bigint": "hashint8extended(n, 0)",
    "uuid": "md5(n::text)::uuid",
    "text": "left(md5(n::text), 25)",
}

_BOUNDS = "FROM bounds, LATERAL (SELECT {} FROM t WHERE key >= low ORDER BY key LIMIT 100) found"

# A title, the statements that are not timed, and the one that is.
WORKLOADS = {
    "index_build": ("Building", "DROP INDEX by_key", "CREATE INDEX by_key ON t (key)"),
    "indexed_copy": ("COPY into", "TRUNCATE filled", f"COPY filled FROM '{COPY_FILE}'"),
    "lookups": (
        "Look-ups in",
        "",
        "SELECT sum((SELECT n FROM t WHERE key = low)) FROM bounds, generate_series(1, 20)",
    ),
    "ranges": ("Ranges of 100 rows in", "", f"SELECT sum(n) {_BOUNDS.format('n')}"),
    "index_only": ("The same, index-only, in", "", f"SELECT count(key) {_BOUNDS.format('key')}"),
}


def _prepare(cluster: Cluster, key: str, size: int) -> None:
    cluster.execute(f"""
        DROP TABLE IF EXISTS t, filled, bounds;
        CREATE TABLE t AS SELECT {key} AS key, n FROM generate_series(1, {size}) n;
        CREATE INDEX by_key ON t (key);
        CREATE TABLE filled (LIKE t INCLUDING INDEXES);
        CREATE TABLE bounds USING heap AS SELECT key AS low FROM t WHERE n % 100 = 0;
        COPY (SELECT * FROM t WHERE n % 2 = 0) TO '{COPY_FILE}';
        SET enable_memoize = off""")
    cluster.execute("VACUUM ANALYZE t, bounds")


def _time(cluster: Cluster, untimed: str, timed: str) -> float:
    if untimed:
        cluster.execute(untimed)
    start = time.perf_counter()
    cluster.execute(timed)
    return time.perf_counter() - start


def _measure_key(
    servers: Sequence[Cluster], key_type: str, names: Sequence[str], report: Report
) -> None:
    for server in servers:
        _prepare(server, KEYS[key_type], options.scaled(500_000))
    plain, sealed = (s.value("SELECT pg_relation_size('by_key')") / 1e6 for s in servers)
    for title, untimed, timed in (WORKLOADS[name] for name in names):
        if not untimed and servers[0].value(timed) != servers[1].value(timed):
            raise BenchError(f"the servers disagree on {timed}")
        heap, own = alternate([partial(_time, s, untimed, timed) for s in servers], options.pairs())
        report.add_speed(
            "Indexes",
            Speed(f"{title} an index on {key_type}", servers[1].side.name, heap, own),
            {"Time, s": beside(own, heap), "Index, MB": beside([sealed], [plain], 1)},
        )


def _measure(side: Side, key_types: Sequence[str], names: Sequence[str], report: Report) -> None:
    if names:
        with clusters([STOCK, side]) as servers:
            for key_type in key_types:
                _measure_key(servers, key_type, names, report)


def measure(names: Sequence[str], report: Report) -> None:
    _measure(TDE_HEAP, list(KEYS), names, report)
    # A plain table's index passes through the library too.
    _measure(PRELOADED, ["bigint"], [n for n in names if n in {"indexed_copy", "lookups"}], report)
