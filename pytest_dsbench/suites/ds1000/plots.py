"""What is known about the benchmark's plotting references. ``tools/make_index_plots.py`` measures it."""

import csv
from dataclasses import dataclass
from functools import cache
from pathlib import Path

# Rounding on another processor may move an edge by a pixel. It does not come near these.
_SIZE_SLACK = 2
_INK_SLACK = 0.02


@dataclass(frozen=True)
class Plot:
    lasting: int
    """How many of the reference's statements must run, for their effect on the solution. They may change
    settings or leave a figure open. The rest only build the picture, and use up random numbers:"""
    words: int
    """This many from NumPy's global generator,"""
    seeds: int
    """and this many seeds for new generators."""
    redraw: int
    """1 if the assertions read a position on the canvas, which pyplot's drawing after ``savefig`` puts back."""
    pixels: str
    """The checker's summary of the picture: its width, its height, the ink in each channel, and a digest."""

    def rules_out(self, pixels: str) -> bool:
        """Whether a picture with this summary from the checker is plainly not the reference's."""
        found, own = _outline(pixels), _outline(self.pixels)
        if found[:2] != own[:2]:
            return _distance(found[:2], own[:2]) > _SIZE_SLACK
        return _distance(found[2:], own[2:]) > _INK_SLACK * max(own[2:])


@cache
def known_plots(edition: Path) -> dict[str, Plot]:
    """Of the edition that has this folder."""
    plots = {}
    for name, *cells in list(csv.reader((edition / "plots.csv").read_text().splitlines()))[1:]:
        lasting, words, seeds, redraw = map(int, cells[:4])
        plots[name] = Plot(lasting, words, seeds, redraw, " ".join(cells[4:]))
    return plots


def _outline(pixels: str) -> tuple[int, ...]:
    return tuple(map(int, pixels.split()[:-1]))


def _distance(one: tuple[int, ...], other: tuple[int, ...]) -> int:
    return max((abs(a - b) for a, b in zip(one, other, strict=False)), default=0)
