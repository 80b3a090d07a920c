"""What tde_heap's keys cost as a database gets more tables, or has had more, against heap."""

import re
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import psycopg2

from . import options
from .cluster import STOCK, TDE_HEAP, BenchError, Cluster, clusters, wait_until
from .pairs import alternate, beside
from .report import Report

SIZES = (1_000, 10_000)
TURNS = 20  # in which the servers go through their tables, so that drift favours neither
CONNECTIONS = 100
ROUNDS = 6  # of TRUNCATE for each table, in the connection whose memory is measured
STORE_SIZE = "SELECT pg_total_relation_size('tde_heap.key_store')"


@dataclass(frozen=True)
class Figure:
    title: str
    own: float
    baseline: float
    digits: int = 2


def _timed(cluster: Cluster, command: str, turns: list[range]) -> float:
    numbers = turns.pop()
    start = time.perf_counter()
    for number in numbers:
        cluster.execute(command.format(number))
    return time.perf_counter() - start


def _for_all_tables(servers: Sequence[Cluster], size: int, command: str) -> tuple[float, float]:
    """Each command is a transaction. Returns our seconds, and heap's."""
    measures = [
        partial(_timed, server, command, [range(turn, size, TURNS) for turn in range(TURNS)])
        for server in servers
    ]
    heap, own = alternate(measures, TURNS)
    return sum(own), sum(heap)


def _truncate(servers: Sequence[Cluster], size: int) -> list[Figure]:
    return [Figure("TRUNCATE all, s", *_for_all_tables(servers, size, "TRUNCATE t{}"))]


def _first_query(cluster: Cluster, query: str) -> float:
    with closing(psycopg2.connect(cluster.conninfo)) as connection:
        connection.autocommit = True
        cursor = connection.cursor()
        start = time.perf_counter()
        cursor.execute(query)
        seconds = time.perf_counter() - start
        if cursor.rowcount != 1:
            raise BenchError(f"{query} met {cursor.rowcount} rows")
        return 1000 * seconds


def _connect(servers: Sequence[Cluster], _size: int) -> list[Figure]:
    for server in servers:
        server.execute("TRUNCATE t0; INSERT INTO t0 VALUES (1)")
    figures = []
    for kind, query in (("read", "TABLE t0"), ("write", "INSERT INTO t0 VALUES (2)")):
        heap, own = alternate([partial(_first_query, each, query) for each in servers], CONNECTIONS)
        figures.append(Figure(f"A new connection's first {kind}, ms", median(own), median(heap)))
    return figures


def _wait_for_quiet(cluster: Cluster) -> None:
    """Until the workers have written nothing for longer than their longest rest."""
    position = None
    while position != (position := cluster.value("SELECT pg_current_wal_insert_lsn()")):
        time.sleep(11)


def _stall(servers: Sequence[Cluster], size: int) -> list[Figure]:
    heap, own = servers
    own.execute("SELECT tde_heap.wait_for_erasure()")
    before = own.value(STORE_SIZE) / 1024
    starts = [
        server.value("SELECT lsn FROM pg_create_logical_replication_slot('stalled', 'pgoutput')")
        for server in servers
    ]
    for _ in range(3):
        _for_all_tables(servers, size, "TRUNCATE t{}")
    _wait_for_quiet(own)
    heap_wal, own_wal = (
        float(server.value(f"SELECT pg_current_wal_insert_lsn() - '{start}'")) / (3 * size)
        for server, start in zip(servers, starts, strict=True)
    )
    peak = own.value(STORE_SIZE) / 1024
    for server in (heap, own):
        server.execute("SELECT pg_drop_replication_slot('stalled')")
    wait_until(partial(own.value, "SELECT tde_heap.wait_for_erasure()"), "erasure")
    _wait_for_quiet(own)
    return [
        Figure("WAL for each TRUNCATE behind a stalled slot, bytes", own_wal, heap_wal, 0),
        Figure("Key store behind that slot (before), kB", peak, before, 0),
        Figure("Key store after it (before), kB", own.value(STORE_SIZE) / 1024, before, 0),
    ]


def _memory_after_refills(cluster: Cluster, count: int) -> float:
    with closing(psycopg2.connect(cluster.conninfo)) as connection:
        connection.autocommit = True
        cursor = connection.cursor()
        for _ in range(count):
            cursor.execute("TRUNCATE t0; INSERT INTO t0 VALUES (1)")
        status = Path(f"/proc/{connection.get_backend_pid()}/status").read_text()
        return int(re.findall(r"RssAnon:\s*(\d+) kB", status)[0]) / 1024


def _memory(servers: Sequence[Cluster], size: int) -> list[Figure]:
    heap, own = (_memory_after_refills(server, ROUNDS * size) for server in servers)
    return [Figure(f"A connection after {ROUNDS} TRUNCATEs for each table, MB", own, heap, 1)]


# Every run makes its tables, and so measures "create_all".
WORKLOADS: dict[str, Callable[[Sequence[Cluster], int], list[Figure]]] = {
    "create_all": lambda _servers, _size: [],
    "truncate_all": _truncate,
    "first_query": _connect,
    "stalled_slot": _stall,
    "connection_memory": _memory,
}


def _figures(names: Sequence[str], size: int) -> list[Figure]:
    with clusters([STOCK, TDE_HEAP]) as servers:
        seconds = _for_all_tables(servers, size, "CREATE TABLE t{} (id int)")
        figures = [Figure("CREATE all, s", *seconds)]
        for name in names:
            figures += WORKLOADS[name](servers, size)
        return figures


def measure(names: Sequence[str], report: Report) -> None:
    if not names:
        return
    sizes = [options.scaled(size) for size in SIZES]
    for row in zip(*(_figures(names, size) for size in sizes), strict=True):
        cells = {"Measure": row[0].title}
        for size, figure in zip(sizes, row, strict=True):
            values = beside([figure.own], [figure.baseline], figure.digits)
            cells[f"{size:,} tables"] = f"{values}, **{figure.own / figure.baseline:.2f}×**"
        report.add("Many keys", cells)
