"""The results as Markdown tables, printed row by row as they are measured."""

import os
import platform
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from . import options
from .cluster import run
from .pairs import Speed


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |\n"


def _conditions() -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    facts = [
        f"{len(os.sched_getaffinity(0))} cores of {models[0] if models else platform.machine()}",
        f"{memory:.0f} GB of memory",
        f"Linux {platform.release().partition('-')[0]}",
        " ".join(run("pg_config", "--version").split()[:2]),
        *([f"`SCALE={options.SCALE:g}`"] if options.SCALE != 1 else []),
        *(f"`{setting}`" for setting in options.SETTINGS),
    ]
    return f"Measured on {', '.join(facts)}."


class Report:
    def __init__(self) -> None:
        self.speeds: dict[str, list[Speed]] = {}
        self._section = ""
        self._notes: list[str] = []
        self._write(f"{_conditions()}\n")

    def add(self, section: str, cells: dict[str, str]) -> None:
        if section != self._section:
            self._section = section
            self._write(f"\n### {section}\n\n{_line(cells)}{'|---' * len(cells)}|\n")
        self._write(_line(cells.values()))

    def add_speed(self, section: str, speed: Speed, more_cells: dict[str, str]) -> None:
        self.speeds.setdefault(section, []).append(speed)
        self.add(section, speed.cells() | more_cells)

    def note(self, text: str) -> None:
        self._notes.append(text)

    def finish(self) -> None:
        self._write("".join(f"\n{note}\n" for note in self._notes))

    def _write(self, text: str) -> None:
        sys.stdout.write(text)
        sys.stdout.flush()
        with (options.RESULTS / "results.md").open("a", encoding="utf-8") as file:
            file.write(text)
