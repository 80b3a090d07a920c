"""What tde_heap adds to tables and to WAL."""

from collections.abc import Sequence

from . import backlogs, options
from .backlogs import loaded
from .cluster import TDE_HEAP
from .report import Report

WORKLOADS = {
    "insert_size": ("Inserting a six-column row", backlogs.ROWS, 100_000),
    "update_size": ("Updating one column of it", backlogs.UPDATES, 100_000),
    "toast_size": ("Inserting a 100 kB value", backlogs.TOAST, 300),
}


def measure(names: Sequence[str], report: Report) -> None:
    for title, backlog, full_size in (WORKLOADS[name] for name in names):
        size = options.scaled(full_size)
        with loaded(backlog, size, [TDE_HEAP]) as (heap, own):
            cells = {"Change": title}
            for name, base, total in (
                ("Table", heap.table_bytes, own.table_bytes),
                ("WAL", heap.wal_bytes, own.wal_bytes),
            ):
                cells[f"{name} bytes"] = f"{total / size:,.0f} ({base / size:,.0f})"
                cells[f"{name}, extra"] = (
                    f"**{(total - base) / size:+,.0f}**, {total / base - 1:+.0%}"
                )
            report.add("Space", cells)
