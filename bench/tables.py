"""How fast tde_heap is to write and read, against heap, with the data in shared buffers."""

import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from . import options
from .backlogs import COLUMNS, fill_payments, six_columns
from .cluster import STOCK, TDE_HEAP, BenchError, Cluster, clusters, wait_until
from .pairs import Speed, alternate, beside
from .report import Report

CLIENTS = 4
COPY_FILE = Path("payments.copy").absolute()


@dataclass(frozen=True)
class Workload:
    """Both steps take the size. The second returns the seconds that it took."""

    title: str
    size: int
    prepare: Callable[[Cluster, int], None]
    run: Callable[[Cluster, int], float]
    pairs: int = 5


def _initialize_pgbench(cluster: Cluster, _size: int) -> None:
    cluster.pgbench("--initialize", "--init-steps=tGvp", f"--scale={CLIENTS}")


def _pgbench(script: str, cluster: Cluster, size: int) -> float:
    each = max(1, size // CLIENTS)
    output = cluster.pgbench("-n", "-Mprepared", f"-b{script}", f"-c{CLIENTS}", f"-t{each}")
    return each * CLIENTS / float(re.findall(r"tps = ([\d.]+)", output)[0])


def _write_copy_file(cluster: Cluster, size: int) -> None:
    cluster.execute(f"COPY ({six_columns('1', str(size))}) TO '{COPY_FILE}'")


def _copy(cluster: Cluster, _size: int) -> float:
    cluster.execute(f"DROP TABLE IF EXISTS payments; CREATE TABLE payments {COLUMNS}")
    start = time.perf_counter()
    cluster.execute(f"COPY payments FROM '{COPY_FILE}'")
    return time.perf_counter() - start


def _fill_buffers(cluster: Cluster, size: int) -> None:
    fill_payments(cluster, size)
    cluster.execute("VACUUM payments")


def _scan(cluster: Cluster, size: int) -> float:
    start = time.perf_counter()
    total = cluster.value("SELECT sum(account) FROM payments")
    seconds = time.perf_counter() - start
    if total != sum(row % 1000 for row in range(1, size + 1)):
        raise BenchError(f"a scan of {cluster.side.name} gave the wrong sum")
    return seconds


def _beside_rekeying(cluster: Cluster, size: int) -> float:
    is_walking = "SELECT count(*) FROM tde_heap.rekey_progress WHERE blocks_done > 0"
    cluster.execute("SELECT tde_heap.rekey('pgbench_accounts')")
    wait_until(partial(cluster.value, is_walking), "the re-keying")
    seconds = _pgbench("tpcb-like", cluster, size)
    if not cluster.value("SELECT tde_heap.cancel_rekey('pgbench_accounts')"):
        raise BenchError("the re-keying ended before pgbench did")
    return seconds


def measure_rekeying(names: Sequence[str], report: Report) -> None:
    """Here the baseline is the same tde_heap server, with no re-keying."""
    for _ in names:
        size = options.scaled(16_000)
        with clusters([TDE_HEAP]) as (server,):
            server.pgbench("--initialize", "--init-steps=tGvp", f"--scale={options.scaled(20)}")
            alone = partial(_pgbench, "tpcb-like", server, size)
            alone()
            base, own = alternate([alone, partial(_beside_rekeying, server, size)], options.pairs())
        rates = beside([size / s for s in own], [size / s for s in base], 0)
        report.add_speed(
            "Re-keying",
            Speed("pgbench beside a re-keying", TDE_HEAP.name, base, own),
            {"Transactions a second": rates},
        )


WORKLOADS = {
    "read_write": Workload(
        "pgbench read-write",
        8000,
        _initialize_pgbench,
        partial(_pgbench, "tpcb-like"),
    ),
    "select_only": Workload(
        "pgbench select-only",
        60_000,
        _initialize_pgbench,
        partial(_pgbench, "select-only"),
    ),
    "copy": Workload("COPY", 500_000, _write_copy_file, _copy, 25),
    "scan": Workload("Sequential scan summing one column", 1_000_000, _fill_buffers, _scan, 25),
}


def measure(names: Sequence[str], report: Report) -> None:
    for workload in (WORKLOADS[name] for name in names):
        size = options.scaled(workload.size)
        with clusters([STOCK, TDE_HEAP]) as servers:
            for server in servers:
                workload.prepare(server, size)
                workload.run(server, size)
            heap, own = alternate(
                [partial(workload.run, s, size) for s in servers], options.pairs(workload.pairs)
            )
        rates = beside([size / s for s in own], [size / s for s in heap], 0)
        report.add_speed(
            "Tables",
            Speed(workload.title, TDE_HEAP.name, heap, own),
            {"Transactions or rows a second": rates},
        )
