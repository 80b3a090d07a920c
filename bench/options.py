"""The variables that shape a run. docs/performance.md describes them."""

import os
from pathlib import Path


def _words(name: str, default: str = "") -> list[str]:
    return (os.environ.get(name) or default).split()


WORKLOADS = _words("WORKLOADS")
FORMATS = _words("FORMATS", "tde_heap pg_tde")
SETTINGS = _words("SETTINGS")
SCALE = float(os.environ.get("SCALE") or 1)
KEEP = bool(os.environ.get("KEEP"))
RESULTS = Path("results")


def pairs(default: int = 5) -> int:
    return int(os.environ.get("PAIRS") or default)


def scaled(count: int) -> int:
    return max(1, round(count * SCALE))
