"""How a drain's time and memory grow when its backlog is ten times as large."""

from collections.abc import Sequence
from statistics import median

from . import backlogs, options
from .backlogs import loaded
from .cluster import STOCK, chosen_formats
from .decoding import Workload, drain_in_pairs
from .report import Report

WORKLOADS = {
    "more_rows": Workload("Rows, 1,000 to a transaction", backlogs.ROWS, 50_000, pairs=3),
    "more_toast": Workload(
        "100 kB values in one transaction", backlogs.TOAST_IN_ONE_TRANSACTION, 300, pairs=3
    ),
    "more_tables": Workload("Tables of ten rows", backlogs.MANY_TABLES, 1000, pairs=3),
}


def _seconds_and_peaks(workload: Workload, size: int) -> list[tuple[float, float]]:
    with loaded(workload.backlog, size, chosen_formats()) as servers:
        _, samples = drain_in_pairs(workload, servers)
    return [
        (median(drain.seconds for drain in drains), max(drain.peak_megabytes for drain in drains))
        for drains in samples
    ]


def measure(names: Sequence[str], report: Report) -> None:
    for workload in (WORKLOADS[name] for name in names):
        size = options.scaled(workload.size)
        for side, (seconds, peak), (more_seconds, more_peak) in zip(
            [STOCK, *chosen_formats()],
            _seconds_and_peaks(workload, size),
            _seconds_and_peaks(workload, 10 * size),
            strict=True,
        ):
            report.add(
                "Scaling",
                {
                    "Backlog": workload.title,
                    "Size": f"{size:,} → {10 * size:,}",
                    "Tables": side.name,
                    "Time, s": f"{seconds:.2f} → {more_seconds:.2f}",
                    "Growth": f"**{more_seconds / seconds:.1f}×**",
                    "Peak, MB": f"{peak:.0f} → {more_peak:.0f}",
                },
            )
