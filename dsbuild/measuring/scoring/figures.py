"""Figures and paired differences, with their intervals.

Every figure is one sum over the cases divided by another. Cases of one episode are alike, so the
intervals take the episodes, and not the cases, for independent.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dsbuild.measuring.intervals import bootstrap_sums, jackknife
from dsbuild.measuring.scoring.values import Game, groups_of, ratios, sums_of


class Figure(NamedTuple):
    """A value and its 95% interval, which is NaN if the value rests on a single episode."""

    value: float
    low: float
    high: float
    cases: int
    """The number of those that have a part in it."""


def figures_of(games: Sequence[Game], names: Sequence[str]) -> dict[str, Figure]:
    """The figures of these games together, without those whose denominator is 0."""
    sums = [sums_of(map(game.column, names), groups_of(game.episodes)) for game in games]
    together, ends = np.concatenate(sums), bootstrap_sums(ratios, sums)
    ends[:, np.count_nonzero(together[:, 1], axis=0) < 2] = np.nan
    return _named(names, np.vstack([ratios(together.sum(axis=0)), ends]), games)


def differences_of(
    ours: Sequence[Game], theirs: Sequence[Game], names: Sequence[str], prefix: str = ""
) -> dict[str, Figure]:
    """Our figures, less those of theirs that have `prefix` before the name, on the same cases."""
    sums = []
    in_order = (sorted(games, key=lambda game: game.sha256) for games in (ours, theirs))
    for one, other in zip(*in_order, strict=True):
        # A copy of the dataset may number the same episodes otherwise.
        same = {row.name: row.episode for row in one.rows}
        groups = groups_of([*one.episodes, *(same.get(r.name, r.episode) for r in other.rows)])
        (left, right), count = np.split(groups, [len(one.rows)]), groups.max() + 1
        pair = (
            sums_of(map(one.column, names), left, count),
            sums_of((other.column(prefix + name) for name in names), right, count),
        )
        sums.append(np.concatenate(pair, axis=1))
    estimates = jackknife(lambda both: ratios(both[..., :2, :]) - ratios(both[..., 2:, :]), sums)
    return _named(names, estimates, ours)


def cautious_figures_of(games: Sequence[Game], names: Sequence[str]) -> dict[str, Figure]:
    """Figures for verdicts. Unlike the bootstrap's, their intervals hold on few episodes too."""
    sums = [sums_of(map(game.column, names), groups_of(game.episodes)) for game in games]
    return _named(names, jackknife(ratios, sums), games)


def _named(
    names: Iterable[str], estimates: NDArray[np.float64], games: Sequence[Game]
) -> dict[str, Figure]:
    def cases(name: str) -> int:
        return sum(int(np.count_nonzero(game.column(name)[:, 2])) for game in games)

    return {
        name: Figure(value, low, high, cases(name))
        for name, (value, low, high) in zip(names, estimates.T.tolist(), strict=True)
        if not math.isnan(value)
    }
