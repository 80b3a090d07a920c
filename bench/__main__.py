"""Runs the chosen workloads, and leaves the tables and the chart in the folder of results."""

import sys

from . import (
    chart,
    conversion,
    decoding,
    indexes,
    latency,
    many_databases,
    many_keys,
    options,
    scaling,
    space,
    tables,
)
from .cluster import ENCRYPTED, BenchError
from .report import Report

SECTIONS = {
    "decoding": (list(decoding.WORKLOADS), decoding.measure),
    "latency": (list(latency.WORKLOADS), latency.measure),
    "scaling": (list(scaling.WORKLOADS), scaling.measure),
    "tables": (list(tables.WORKLOADS), tables.measure),
    "indexes": (list(indexes.WORKLOADS), indexes.measure),
    "rekeying": (["beside_rekeying"], tables.measure_rekeying),
    "conversion": (["beside_conversion"], conversion.measure),
    "space": (list(space.WORKLOADS), space.measure),
    "many_keys": (list(many_keys.WORKLOADS), many_keys.measure),
    "many_databases": (["launcher"], many_databases.measure),
}


def _check_choice(variable: str, chosen: list[str], known: list[str]) -> None:
    for name in chosen:
        if name not in known:
            raise BenchError(f"{variable} takes {', '.join(known)}, not {name}")


def main() -> None:
    known = [name for section, (names, _) in SECTIONS.items() for name in (section, *names)]
    _check_choice("WORKLOADS", options.WORKLOADS, known)
    _check_choice("FORMATS", options.FORMATS, list(ENCRYPTED))
    chosen = set(options.WORKLOADS or SECTIONS)

    report = Report()
    for section, (names, measure) in SECTIONS.items():
        measure([name for name in names if chosen & {section, name}], report)
    report.finish()
    if report.speeds:
        chart.draw(report.speeds, options.RESULTS / "performance.svg")


try:
    main()
except BenchError as error:
    sys.exit(f"error: {error}")
