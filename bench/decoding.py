"""How fast a backlog drains, against stock pgoutput on heap tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from . import backlogs, options
from .backlogs import Backlog, Loaded, loaded
from .cluster import PRELOADED, BenchError, Side, chosen_formats, run
from .consumers import (
    BINARY,
    PGOUTPUT,
    STREAMING,
    WAL2JSON,
    Consumer,
    Drain,
    Plugin,
    Recvlogical,
    RecvlogicalOverTls,
    SqlFunction,
    Subscriber,
)
from .pairs import Speed, alternate, beside
from .report import Report


@dataclass(frozen=True)
class Workload:
    title: str
    backlog: Backlog
    size: int
    consumer: type[Consumer] = Recvlogical
    plugin: Plugin = PGOUTPUT
    peer: Plugin | None = None
    sides: tuple[Side, ...] = ()
    pairs: int = 5


ROWS = (backlogs.ROWS, 400_000)
ORDERS = (backlogs.ORDERS, 100_000, RecvlogicalOverTls)
HUGE = (backlogs.ONE_TRANSACTION, 5_000_000)

# Neighbours with the same backlog share one load of it.
WORKLOADS = {
    "rows": Workload("Six-column rows, 1,000 to a transaction", *ROWS, pairs=25),
    "sql": Workload("SQL decoding functions", *ROWS, SqlFunction, pairs=25),
    "subscriber": Workload("A native subscriber catching up", *ROWS, Subscriber, pairs=3),
    "wal2json": Workload("Six-column rows, against wal2json", *ROWS, peer=WAL2JSON, pairs=3),
    "single": Workload("One row to a transaction", backlogs.SINGLE_ROWS, 100_000, pairs=15),
    "mix": Workload("pgbench's mix, 8 clients", backlogs.PGBENCH, 32_000, pairs=15),
    "toast": Workload("100 kB TOAST values", backlogs.TOAST, 3000, pairs=25),
    "spilled": Workload("One huge transaction, spilled", *HUGE, pairs=2),
    "streamed": Workload("One huge transaction, streamed", *HUGE, plugin=STREAMING, pairs=2),
    "savepoints": Workload("Savepoints, spilled", backlogs.SAVEPOINTS, 1_000_000),
    "many_tables": Workload("10,000 tables of ten rows", backlogs.MANY_TABLES, 10_000),
    "orders": Workload("Orders over TLS, as text", *ORDERS),
    "binary_orders": Workload("Orders over TLS, binary", *ORDERS, plugin=BINARY),
    "unpublished": Workload("Nine rows in ten unpublished", backlogs.MOSTLY_UNPUBLISHED, 1_000_000),
    "plain": Workload("Plain tables, library preloaded", *ROWS, sides=(PRELOADED,)),
}


def drain_in_pairs(workload: Workload, servers: Sequence[Loaded]) -> tuple[int, list[list[Drain]]]:
    """The number of rows that every server delivered, and each server's drains."""
    stock = workload.consumer(servers[0], workload.peer or workload.plugin)
    ours = [workload.consumer(server, workload.plugin) for server in servers[1:]]
    if stock.rows == 0:
        raise BenchError("the baseline delivered no row")
    for consumer in ours:
        consumer.check("rows", consumer.rows, stock.rows)
    return stock.rows, alternate([stock, *ours], options.pairs(workload.pairs))


def _measure(workload: Workload, servers: Sequence[Loaded], report: Report) -> None:
    libraries = Path(run("pg_config", "--pkglibdir").strip())
    if workload.peer and not (libraries / f"{workload.peer.name}.so").exists():
        report.note(f"This server has no {workload.peer.name}, so that comparison was left out.")
        return
    rows, (stock, *others) = drain_in_pairs(workload, servers)
    for server, own in zip(servers[1:], others, strict=True):
        speed = Speed(
            workload.title,
            server.cluster.side.name,
            [drain.seconds for drain in stock],
            [drain.seconds for drain in own],
        )
        report.add_speed(
            "Decoding",
            speed,
            {
                "Rows": f"{rows:,}",
                "Time, s": beside(speed.seconds, speed.baseline_seconds),
                "CPU, s": beside([d.cpu_seconds for d in own], [d.cpu_seconds for d in stock]),
                "Peak, MB": beside(
                    [max(d.peak_megabytes for d in own)], [max(d.peak_megabytes for d in stock)], 0
                ),
            },
        )


def measure(names: Sequence[str], report: Report) -> None:
    chosen = (WORKLOADS[name] for name in names)
    for (backlog, size, sides), group in groupby(chosen, lambda w: (w.backlog, w.size, w.sides)):
        with loaded(backlog, options.scaled(size), sides or chosen_formats()) as servers:
            for workload in group:
                _measure(workload, servers, report)
