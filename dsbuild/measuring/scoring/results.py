"""From each case's values to a model's result: its figures, what is absent, and what to warn of.

Every figure is one sum over the cases divided by another. The sums are kept by episode, because
intervals come from resampling the episodes.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dsbuild.measuring.cases.case import Description, hash_of
from dsbuild.measuring.intervals import bootstrap
from dsbuild.measuring.scoring.metrics import Metric, Ratio, metric_name
from dsbuild.measuring.scoring.samples import Samples, pooled

_MAX_ROWS = 1000
_SMALLEST_GAIN = 0.02  # Less than this fraction of the error is no reason to suspect a bug.
_ROUNDING = 1.001
_SHIFTS = {
    "gain_if_earlier": ("earlier", "the one that is taken from frame i + 1"),
    "gain_if_later": ("later", "the one that led to frame i"),
}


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


@dataclass
class Measured:
    """What is gathered while one dataset's cases are measured."""

    description: Description
    metrics: Mapping[str, Metric]
    tally: CaseTally = field(default_factory=CaseTally)
    samples: Samples = field(default_factory=Samples)
    missing: dict[str, str] = field(default_factory=dict)
    absent: dict[str, str] = field(default_factory=dict)
    unasked: set[str] = field(default_factory=set)
    episodes: set[int] = field(default_factory=set)

    def add(
        self, kind: str, name: str, episode: int, step: int, values: Iterable[tuple[str, Ratio]]
    ) -> None:
        self.tally.add(episode, values)
        if kind == "recorded":
            self.episodes.add(episode)

    def discard(self, figure: str) -> None:
        self.tally.sums.pop(figure, None)


@dataclass(frozen=True)
class ModelResult:
    figures: Mapping[str, Figure]
    absent: Mapping[str, str]
    warnings: Sequence[str]
    description: Description
    """The first game's, for what all the games have in common."""
    count: int
    episodes: int
    branch_cases: int
    drawing: str
    sha256: str
    samples: Samples
    games: Mapping[str, "ModelResult"]

    def curve(self, name: str) -> NDArray[np.float64]:
        """`(3, T)`: a figure's value at each step, and the two ends of its interval."""
        steps = range(1, self.description.horizon + 1)
        return np.array([self.figures[f"{name}/{step}"] for step in steps]).T.copy()


def result_of(games: Mapping[str, Measured], left_out: Sequence[str] = ()) -> ModelResult:
    """The result of these games together. `left_out` has a warning for each that had no case."""
    games = dict(sorted(games.items()))
    measured = list(games.values())
    is_several = len(games) + len(left_out) > 1
    each = {name: result_of({name: game}) for name, game in games.items()} if is_several else {}
    descriptions = [game.description for game in measured]
    figures = figures_of([game.tally for game in measured])
    warnings = list(_warnings(figures, descriptions[0]))
    if each:
        warned: dict[str, list[str]] = {}
        for name, own in each.items():
            for text in (text for text in own.warnings if text not in warnings):
                warned.setdefault(text, []).append(name)
        warnings += [f"{', '.join(names)}: {text}" for text, names in warned.items()]
    else:
        warnings += descriptions[0].warnings
    futures = sum(int(game.tally.rows(["branch_accuracy"])[:, 1].sum()) for game in measured)
    hashes = sorted(description.sha256 for description in descriptions)
    present = set(map(metric_name, figures))
    return ModelResult(
        figures={name: figure for name, figure in figures.items() if name not in _SHIFTS},
        absent={k: why for k, why in measured[0].absent.items() if k not in present},
        warnings=[*warnings, *left_out],
        description=descriptions[0],
        count=sum(len(description.recorded) for description in descriptions),
        episodes=sum(len(game.episodes) for game in measured),
        branch_cases=futures // descriptions[0].futures,
        drawing="; ".join(dict.fromkeys(description.drawing for description in descriptions)),
        sha256=hash_of(hashes) if len(hashes) > 1 else hashes[0],
        samples=pooled([game.samples for game in measured]),
        games=each,
    )


def _warnings(figures: Mapping[str, Figure], description: Description) -> Iterator[str]:
    steps = range(1, description.horizon + 1)
    mse, copy = ({s: figures[f"{name}/{s}"].value for s in steps} for name in ("mse", "copy_mse"))
    if worse := [step for step in steps if mse[step] > _ROUNDING * copy[step]]:
        yield (
            f"At {_steps_in_words(worse)}, the model's squared error is above that of copying the "
            "context's last frame."
        )

    baselines = {"delta_psnr/mean": 0, "branch_accuracy": 1 / description.futures}
    signs = [_is_above(figures[name], base) for name, base in baselines.items() if name in figures]
    if signs and not any(signs):
        yield (
            "The model seems to ignore its actions: it predicts no better with the true ones than "
            "with others."
        )

    gains = [(figures[name], *words) for name, words in _SHIFTS.items() if name in figures]
    if not gains:
        return
    gain, direction, belief = max(gains, key=lambda shift: shift[0].value)
    if gain.value > _SMALLEST_GAIN and _is_above(gain, 0):
        yield (
            f"The model's squared error is {gain.value:.0%} lower with its actions shifted one "
            f"step {direction}. Action i is taken from frame i, but the model treats it as "
            f"{belief}. Check the indexing that it was trained with."
        )


def _is_above(figure: Figure, baseline: float) -> bool:
    """Whether a figure's whole interval is above the baseline, or its value if it has none."""
    return (figure.value if math.isnan(figure.low) else figure.low) > baseline + 1e-6


def _steps_in_words(steps: Sequence[int]) -> str:
    runs = itertools.groupby(enumerate(steps), lambda pair: pair[1] - pair[0])
    groups = [[step for _, step in run] for _, run in runs]
    spans = [f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in groups]
    return f"{'steps' if len(steps) > 1 else 'step'} {', '.join(spans)}"
