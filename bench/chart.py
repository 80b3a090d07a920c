"""The speeds as a bar chart."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from .pairs import Speed

COLOURS = {"tde_heap": "#0072b2", "pg_tde": "#e69f00", "heap": "#999999"}
BAR = 0.38


def _draw_panel(axes: Axes, section: str, speeds: Sequence[Speed]) -> None:
    titles = list(dict.fromkeys(speed.title for speed in speeds))
    for row, title in enumerate(titles):
        group = [speed for speed in speeds if speed.title == title]
        for place, speed in enumerate(group):
            y = row + (place - (len(group) - 1) / 2) * BAR
            low, middle, high = min(speed.ratios), median(speed.ratios), max(speed.ratios)
            axes.barh(y, middle, BAR, color=COLOURS[speed.side])
            axes.hlines(y, low, high, color="black", linewidth=0.8)
            axes.annotate(
                f"{middle:.2f}×", (high, y), (4, 0), textcoords="offset points", va="center"
            )
    axes.axvline(1, color="black", linestyle=":", linewidth=1)
    axes.set_yticks(range(len(titles)), titles)
    axes.set_ylim(len(titles) - 0.5, -0.5)
    axes.margins(x=0.12)
    axes.set_title(f"{section}: speed as a multiple of the unencrypted baseline", loc="left")
    axes.spines[["top", "right"]].set_visible(False)


def draw(sections: Mapping[str, Sequence[Speed]], path: Path) -> None:
    # Text stays text, and the same figures give the same file.
    mpl.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tdeoutput", "font.size": 9})
    heights = [len({speed.title for speed in speeds}) + 1 for speeds in sections.values()]
    figure = Figure(figsize=(9, 0.6 + 0.42 * sum(heights)), layout="constrained")
    panels = figure.subplots(len(sections), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (section, speeds) in zip(panels, sections.items(), strict=True):
        _draw_panel(axes, section, speeds)
    sides = dict.fromkeys(speed.side for speeds in sections.values() for speed in speeds)
    panels[0].legend(handles=[Patch(color=COLOURS[s], label=s) for s in sides], frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
