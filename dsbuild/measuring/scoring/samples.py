"""The few cases whose frames are kept for the report."""

import bisect
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dsbuild.format.columns import Arrays
from dsbuild.measuring.cases.case import FIRST_BRANCH, RECORDED, Case, Description
from dsbuild.measuring.scoring import metrics
from dsbuild.measuring.scoring.metrics import Floats, Inputs
from dsbuild.spec.environment import Frames

_MAX_KEPT = 12
_MAX_BRANCHES = 4


class Sample(NamedTuple):
    """A true and a predicted future. Both start with the context's last frame."""

    error: float
    place: str
    true: Frames
    predicted: Frames
    steps: Arrays
    """Its `actions`, if it has any."""
    action_names: Sequence[str]
    verdict: str = ""


class Samples:
    """The best and the worst case so far, those nearest to the median, and one set of branches."""

    def __init__(self) -> None:
        self.errors: list[float] = []
        """The mean squared errors of all the cases, in ascending order."""
        self.kept: list[Sample] = []
        self.branches: list[Sample] = []

    def add(self, case: Case, inputs: Inputs, description: Description) -> None:
        if case.frames is None:
            return
        sample = _sample(case, RECORDED, inputs["true"], inputs["predicted"], description)
        bisect.insort(self.errors, sample.error)
        bisect.insort(self.kept, sample, key=_error)
        if len(self.kept) > _MAX_KEPT:
            del self.kept[max((1, -2), key=lambda at: self._distance_to_median(self.kept[at]))]
        if "branches" in inputs and not self.branches:
            true, predicted = inputs["true_branches"], inputs["branches"]
            for row, nearest in enumerate(metrics.nearest_futures(predicted, true)[:_MAX_BRANCHES]):
                one = _sample(case, FIRST_BRANCH + row, true[row], predicted[row], description)
                which = " and ".join(str(n + 1) for n in np.flatnonzero(nearest))
                self.branches.append(one._replace(verdict=f"nearest to true future {which}"))

    def shown(self) -> dict[str, Sample]:
        """The best case, the kept one that is nearest to the median, and the worst."""
        middle, count = min(self.kept, key=self._distance_to_median), len(self.errors)
        chosen = {"Best": self.kept[0], "Median": middle, "Worst": self.kept[-1]}
        return {
            title: sample._replace(verdict=f"rank {self._rank(sample.error):,} of {count:,}")
            for title, sample in chosen.items()
        }

    def trim(self) -> None:
        self.kept = list(self.shown().values())

    def _rank(self, error: float) -> int:
        return bisect.bisect_left(self.errors, error) + 1

    def _distance_to_median(self, sample: Sample) -> int:
        return abs(self._rank(sample.error) - self._rank(self.errors[len(self.errors) // 2]))


def pooled(games: Sequence[Samples]) -> Samples:
    together = Samples()
    together.errors = sorted(error for game in games for error in game.errors)
    together.kept = sorted((sample for game in games for sample in game.kept), key=_error)
    together.branches = next((game.branches for game in games if game.branches), [])
    together.trim()
    return together


def _error(sample: Sample) -> float:
    return sample.error


def _sample(case: Case, row: int, true: Floats, predicted: Floats, about: Description) -> Sample:
    last = case.context[-1:]
    return Sample(
        error=float(metrics.mse(predicted, true).mean()),
        place=f"{about.env}, episode {case.episode}, frame {case.step}",
        true=np.concatenate([last, np.rint(true * 255).astype(np.uint8)]),
        predicted=np.concatenate([last, np.rint(predicted * 255).astype(np.uint8)]),
        steps={} if case.actions is None else {"actions": case.actions[row, -len(true) :]},
        action_names=about.action_names,
    )
