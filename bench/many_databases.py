"""What a visit to one database costs the launcher, as the server gets more databases."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import psycopg2

from . import options
from .cluster import TDE_HEAP, BenchError, Cluster, clusters
from .report import Report

SIZES = (30, 300)
LAUNCHER = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'tde_heap launcher'"


def _execute(cluster: Cluster, database: str, sql: str) -> object:
    with closing(psycopg2.connect(cluster.conninfo, dbname=database)) as connection:
        connection.autocommit = True
        cursor = connection.cursor()
        cursor.execute(sql)
        return cursor.fetchone() if cursor.description else None


def _have_each_visited(cluster: Cluster, databases: Sequence[str]) -> None:
    for database in databases:
        _execute(cluster, database, "TRUNCATE t")
    for database in databases:
        if _execute(cluster, database, "SELECT tde_heap.wait_for_erasure('10 min')") != (True,):
            raise BenchError(f"no worker came to {database}")


def _cpu_milliseconds(pid: int) -> float:
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e6


def _milliseconds_for_each_visit(size: int, visits: int) -> float:
    with clusters([TDE_HEAP]) as (cluster,):
        _execute(cluster, "template1", f"{TDE_HEAP.setup} CREATE TABLE t () USING tde_heap")
        databases = [f"tenant{number}" for number in range(size)]
        for database in databases:
            cluster.execute(f"CREATE DATABASE {database} STRATEGY file_copy")
        _have_each_visited(cluster, databases)
        launcher = cluster.value(LAUNCHER)
        rounds = visits // size
        before = _cpu_milliseconds(launcher)
        for _ in range(rounds):
            _have_each_visited(cluster, databases)
        return (_cpu_milliseconds(launcher) - before) / (rounds * size)


def measure(names: Sequence[str], report: Report) -> None:
    if not names:
        return
    sizes = [options.scaled(size) for size in SIZES]
    few, many = (_milliseconds_for_each_visit(size, max(sizes)) for size in sizes)
    cells = {
        "Measure": "The launcher's CPU for each visit, ms",
        "Databases": " → ".join(f"{size:,}" for size in sizes),
        "Figure": f"{few:.2f} → {many:.2f}",
        "Growth": f"**{many / few:.1f}×**",
    }
    report.add("Many databases", cells)
