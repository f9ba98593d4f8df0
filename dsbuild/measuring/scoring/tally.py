"""From each case's values to figures and their intervals.

Every figure is one sum over the cases divided by another. The sums are kept by episode, because
intervals come from resampling the episodes.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dsbuild.measuring.intervals import bootstrap

_MAX_ROWS = 1000


class Ratio(NamedTuple):
    """What one case adds to the two sums of a figure."""

    numerator: float
    denominator: float


class Figure(NamedTuple):
    """A value and its 95% interval, which is NaN if the value rests on a single episode."""

    value: float
    low: float
    high: float


class CaseTally:
    """One game's sums. Beyond a thousand episodes, several have one row, and are drawn as one."""

    def __init__(self) -> None:
        self.episodes: dict[int, int] = {}
        """The row of each episode."""
        self.sums: dict[str, NDArray[np.float64]] = {}
        """For each figure, a numerator and a denominator in each row."""

    def add(self, episode: int, values: Iterable[tuple[str, Ratio]]) -> None:
        row = self.episodes.setdefault(episode, len(self.episodes) % _MAX_ROWS)
        for name, ratio in values:
            if name not in self.sums:
                self.sums[name] = np.zeros((_MAX_ROWS, 2))
            self.sums[name][row] += ratio

    def rows(self, names: Sequence[str]) -> NDArray[np.float64]:
        """`(rows, 2, figures)`."""
        nothing = np.zeros((_MAX_ROWS, 2))
        columns = [self.sums.get(name, nothing)[: len(self.episodes)] for name in names]
        return np.stack(columns, axis=-1)


def figures_of(tallies: Sequence[CaseTally]) -> dict[str, Figure]:
    """The figures of these games together, without those whose denominator is 0."""
    names = list(dict.fromkeys(name for tally in tallies for name in tally.sums))
    games = [tally.rows(names) for tally in tallies]
    with np.errstate(invalid="ignore", divide="ignore"):
        values, (lows, highs) = _ratios(*games), bootstrap(_ratios, *games)
    support = np.count_nonzero(np.concatenate(games)[:, 1], axis=0)
    lows[support < 2] = highs[support < 2] = np.nan
    figures = map(Figure, values.tolist(), lows.tolist(), highs.tolist())
    return {name: one for name, one, rows in zip(names, figures, support, strict=True) if rows}


def _ratios(*games: NDArray[np.float64]) -> NDArray[np.float64]:
    numerators, denominators = np.sum([rows.sum(axis=0) for rows in games], axis=0)
    return np.where(denominators > 0, numerators / denominators, np.nan)
