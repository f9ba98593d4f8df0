"""Every figure is one sum over the cases divided by another. These are the sums, by episode."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dsbuild.format.columns import Arrays
from dsbuild.measuring.cases.case import (
    EARLIER,
    FIRST_BRANCH,
    LATER,
    RANDOM,
    RECORDED,
    Case,
    Description,
)
from dsbuild.measuring.intervals import bootstrap
from dsbuild.measuring.scoring import metrics
from dsbuild.measuring.scoring.metrics import Floats, as_floats

Term: TypeAlias = tuple[str, ArrayLike, ArrayLike]
"""A figure's name, and what one case adds to its numerator and its denominator."""

SHIFT_GAINS = {"gain_if_earlier": EARLIER, "gain_if_later": LATER}
"""The share of the squared error that goes away when the actions are shifted."""

_MAX_ROWS = 1000


class Figure(NamedTuple):
    """A value and its 95% interval, which is NaN if the value rests on a single episode."""

    value: float
    low: float
    high: float


class CaseTally:
    """One game's sums. Beyond a thousand episodes, several share a row and are resampled as one."""

    def __init__(self) -> None:
        self.episodes: dict[int, int] = {}
        """The row of each episode."""
        self.sums: dict[str, NDArray[np.float64]] = {}
        """For each figure, a numerator and a denominator in each row."""

    def add(self, episode: int, terms: Sequence[Term]) -> None:
        row = self.episodes.setdefault(episode, len(self.episodes) % _MAX_ROWS)
        for name, numerator, denominator in terms:
            if name not in self.sums:
                self.sums[name] = np.zeros((_MAX_ROWS, 2))
            self.sums[name][row] += np.array([numerator, denominator])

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


def terms_of(case: Case, prediction: Arrays, description: Description) -> Iterator[Term]:
    """What a case adds to each figure."""
    if case.frames is not None:
        true, rollouts = as_floats(case.frames), as_floats(prediction["frames"])
        copy = np.broadcast_to(as_floats(case.context[-1]), true.shape)
        yield from _closeness("", rollouts[RECORDED], true)
        yield from _closeness("copy_", np.ascontiguousarray(copy), true)
        yield from _regions(case, rollouts[RECORDED], copy, true, description.classes)
        yield from _control(case, rollouts, true)
    yield from _rules(case, prediction, description.smallest_reward)


def _by_step(name: str, values: Floats) -> Iterator[Term]:
    for step, value in enumerate(values.tolist(), 1):
        yield f"{name}/{step}", value, 1
    yield f"{name}/mean", values.mean(), 1


def _closeness(prefix: str, predicted: Floats, true: Floats) -> Iterator[Term]:
    errors = metrics.mse(predicted, true)
    yield from _by_step(f"{prefix}mse", errors)
    yield from _by_step(f"{prefix}psnr", metrics.psnr(errors))
    yield from _by_step(f"{prefix}ssim", metrics.ssim(predicted, true))


def _regions(
    case: Case, predicted: Floats, copy: Floats, true: Floats, classes: Sequence[str]
) -> Iterator[Term]:
    """Errors are pooled over pixels, since a class has many in one frame and none in another."""
    errors, copy_errors = (metrics.squared_errors(one, true).ravel() for one in (predicted, copy))
    partitions: list[tuple[NDArray[Any] | None, list[str]]] = [
        (copy_errors > 0, ["", "changed_{}"]),
        (case.mask, [f"class_{{}}/{name}" for name in classes]),
        (case.unseen, ["seen_{}", "unseen_{}"]),
    ]
    for labels, names in partitions:
        if labels is None:
            continue
        labels = labels.ravel().astype(np.intp)
        sums = [np.bincount(labels, weights, len(names)) for weights in (errors, copy_errors, None)]
        for name, error, copy_error, pixels in zip(names, *sums, strict=True):
            if name:
                yield name.format("mse"), error, pixels
                yield "copy_" + name.format("mse"), copy_error, pixels
                yield name.format("share"), pixels, len(labels)


def _control(case: Case, rollouts: Floats, true: Floats) -> Iterator[Term]:
    errors = [metrics.mse(rollout, true) for rollout in rollouts[:FIRST_BRANCH]]
    if len(errors) > LATER:
        for name, row in SHIFT_GAINS.items():
            yield name, (errors[RECORDED] - errors[row]).mean(), errors[RECORDED].mean()
    if len(errors) > RANDOM:
        delta = metrics.psnr(errors[RECORDED]) - metrics.psnr(errors[RANDOM])
        yield from _by_step("delta_psnr", delta)
    # Futures that differ on plain frames may look alike in another drawing. No model could tell.
    if case.branches is not None and len(set(map(bytes, case.branches))) == len(case.branches):
        nearest = metrics.nearest_futures(rollouts[FIRST_BRANCH:], as_floats(case.branches))
        yield "branch_accuracy", nearest.trace(), len(nearest)


def _rules(case: Case, prediction: Arrays, smallest_reward: float) -> Iterator[Term]:
    """What is predicted for the steps after an episode's end is not looked at."""
    counts = {}
    if case.rewards is not None and "rewards" in prediction and smallest_reward:
        rewards = prediction["rewards"][RECORDED, : len(case.rewards)]
        counts["reward"] = metrics.reward_counts(rewards, case.rewards, smallest_reward)
    if case.terminated is not None and "terminated" in prediction:
        endings = prediction["terminated"][RECORDED, : len(case.terminated)]
        counts["ending"] = metrics.ending_counts(endings, case.terminated)
    for kind, (right, predicted, true) in counts.items():
        yield f"{kind}_precision", right, predicted
        yield f"{kind}_recall", right, true
