"""What pgbench's clients feel of the conversion of their accounts, and the converter's memory."""

import re
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from . import options
from .cluster import TDE_HEAP, BenchError, Cluster, clusters, wait_until
from .report import Report

SCALES = (20, 80)  # the larger has 1 GB of accounts
LOG = "conversion_latencies"
CONVERTER = """SELECT pid, last_error FROM tde_heap.conversion_progress
    LEFT JOIN pg_stat_activity ON backend_type = 'tde_heap converter'"""
IS_BALANCED = """SELECT sum(abalance) = (SELECT sum(delta) FROM pgbench_history)
    AND count(*) = 100000 * (SELECT count(*) FROM pgbench_branches) FROM pgbench_accounts"""


@dataclass(frozen=True)
class Load:
    rate: float
    longest_ms: float


def _under_load(server: Cluster, work: Callable[[], None]) -> Load:
    arguments = ["--no-vacuum", "--client=4", "--time=86400", "--log", f"--log-prefix={LOG}"]
    command = ["pgbench", *arguments, server.conninfo]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as clients:
        try:
            active = "SELECT count(*) = 4 FROM pg_stat_activity WHERE application_name = 'pgbench'"
            wait_until(lambda: server.value(active), "pgbench")
            work()
        finally:
            clients.send_signal(signal.SIGALRM)  # its time is up
        summary = clients.communicate()[0]
    rate = re.search(r"tps = ([\d.]+)", summary)
    if clients.returncode != 0 or rate is None:
        raise BenchError("a client failed beside a conversion")
    log = Path(f"{LOG}.{clients.pid}")
    with log.open(encoding="ascii") as lines:
        longest = max(int(line.split()[2]) for line in lines)
    log.unlink()
    return Load(float(rate[1]), longest / 1000)


def _private_megabytes(pid: int) -> float:
    try:
        found = re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    except OSError:
        return 0
    return int(found[1]) / 1024 if found else 0


class _Conversion:
    def __init__(self, server: Cluster, function: str) -> None:
        self._server = server
        self._function = function
        self.seconds = 0.0
        self.megabytes = 0.0

    def run(self) -> None:
        start = time.monotonic()
        self._server.execute(f"SELECT tde_heap.{self._function}('pgbench_accounts')")
        while len(row := self._server.row(CONVERTER)) > 1:
            pid, error = row
            if error:
                raise BenchError(f"the conversion failed: {error}")
            if pid:
                self.megabytes = max(self.megabytes, _private_megabytes(pid))
            time.sleep(0.1)
        self.seconds = time.monotonic() - start


def _measure_at(scale: int, report: Report) -> None:
    with clusters([TDE_HEAP]) as (server,):
        server.execute("ALTER DATABASE postgres RESET default_table_access_method")
        server.pgbench("--initialize", "--init-steps=tGvp", f"--scale={scale}")
        size = server.value("SELECT pg_size_pretty(pg_table_size('pgbench_accounts'))")

        def alone() -> Load:
            return _under_load(server, lambda: time.sleep(max(2, scale / 8)))

        alone()
        for function in ("encrypt", "decrypt"):
            conversion = _Conversion(server, function)
            before = alone()
            beside = _under_load(server, conversion.run)
            if not server.value(IS_BALANCED):
                raise BenchError(f"the accounts are wrong after {function}()")
            cells = {
                "Workload": f"pgbench beside `{function}()`",
                "Table": size,
                "Speed": f"**{beside.rate / before.rate:.2f}×**",
                "Longest transaction, ms": f"{beside.longest_ms:,.0f} ({before.longest_ms:,.0f})",
                "Seconds": f"{conversion.seconds:,.0f}",
                "Converter's memory, MB": f"{conversion.megabytes:.1f}",
            }
            report.add("Conversion", cells)


def measure(names: Sequence[str], report: Report) -> None:
    if names:
        for scale in SCALES:
            _measure_at(options.scaled(scale), report)
