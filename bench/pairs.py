"""Measuring in alternating pairs, so that a machine's drift favours neither side."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import TypeVar

Sample = TypeVar("Sample")


def alternate(measures: Sequence[Callable[[], Sample]], pairs: int) -> list[list[Sample]]:
    """The samples of each measure. The first is the baseline, and runs between the others."""
    order = [1, 0, *range(2, len(measures))]
    samples: list[list[Sample]] = [[] for _ in measures]
    for _ in range(pairs):
        for index in order:
            samples[index].append(measures[index]())
        order.reverse()
    return samples


@dataclass(frozen=True)
class Speed:
    """One side's throughput in each pair, as a multiple of the baseline's."""

    title: str
    side: str
    baseline_seconds: Sequence[float]
    seconds: Sequence[float]

    @property
    def ratios(self) -> list[float]:
        return [base / own for base, own in zip(self.baseline_seconds, self.seconds, strict=True)]

    def cells(self) -> dict[str, str]:
        return {
            "Workload": self.title,
            "Tables": self.side,
            "Speed": f"**{median(self.ratios):.2f}×**",
            "Spread": f"{min(self.ratios):.2f}–{max(self.ratios):.2f}",
        }


def beside(own: Sequence[float], baseline: Sequence[float], digits: int = 2) -> str:
    """A side's median, with the baseline's in brackets."""
    return f"{median(own):,.{digits}f} ({median(baseline):,.{digits}f})"
