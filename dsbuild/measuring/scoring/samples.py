"""The few cases whose frames are kept for the report."""

import bisect
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dsbuild.measuring.cases.case import FIRST_BRANCH, RECORDED, Case, Description
from dsbuild.measuring.scoring import metrics
from dsbuild.measuring.scoring.values import Sample

SHARED = 3
"""The first cases are shown for every model. Cases come in a random order."""
_MAX_BYTES, _FEWEST_KEPT = 100_000_000, 12
_MAX_BRANCHES = 4
_PANELS = {"truth": "true", "prediction": "predicted", "tokenizer": "reconstructed"}


class Samples:
    """The best and the worst case so far, and as many around the median as there is room for.

    The median of N cases in a random order moves by about √N / 2 ranks, so it is nearly always
    among them. Predicting it again would not do: a model that samples would give another clip.
    """

    def __init__(self) -> None:
        self.errors: list[float] = []
        self.kept: dict[int, Sample] = {}
        """By the case's number."""
        self.branches: list[Sample] = []
        self._all: list[tuple[float, int]] = []
        """Each case's error and number, in ascending order."""
        self._candidates: list[tuple[float, int]] = []

    def add(self, case: Case, inputs: Mapping[str, Any], description: Description) -> None:
        panels = {title: inputs[key] for title, key in _PANELS.items() if key in inputs}
        if case.frames is None or len(panels) < 2:
            return
        true, judged, *_ = panels.values()
        error, number = float(metrics.mse(judged, true).mean()), len(self.errors)
        self.errors.append(error)
        self.kept[number] = _sample(case, RECORDED, panels | {"truth": case.frames}, description)
        bisect.insort(self._all, (error, number))
        bisect.insort(self._candidates, (error, number))
        self.trim(fewest=_FEWEST_KEPT)
        if "branches" in inputs and not self.branches:
            self.branches = _branches(case, inputs, description)

    def trim(self, games: int = 1, fewest: int = 3) -> None:
        """Drop those furthest from the median, until there is room for as many of each game."""

        def distance(at: int) -> int:
            return abs(bisect.bisect_left(self._all, self._candidates[at]) - (count - 1) // 2)

        count = len(self._all)
        room = _MAX_BYTES // games // self.kept[0].frames.nbytes if count else 0
        while len(self._candidates) > max(fewest, room):
            _, number = self._candidates.pop(max((1, -2), key=distance))
            if number >= SHARED:
                del self.kept[number]


def ranked(
    errors: Sequence[Sequence[float]], kept: Sequence[Iterable[int]]
) -> dict[str, tuple[int, int, int]]:
    """The rank, game and number of the best, the median and the worst of some games' cases."""
    cases = sorted(
        (error, game, number) for game, own in enumerate(errors) for number, error in enumerate(own)
    )
    at_hand, median = list(map(set, kept)), (len(cases) - 1) // 2
    ranks = [rank for rank, (_, game, number) in enumerate(cases) if number in at_hand[game]]
    if not ranks:
        return {}
    middle = min(ranks, key=lambda rank: abs(rank - median))
    titles = "Best", "Median" if middle == median else "Near the median", "Worst"
    chosen = zip(titles, (ranks[0], middle, ranks[-1]), strict=True)
    return {title: (rank + 1, *cases[rank][1:]) for title, rank in chosen}


def _branches(case: Case, inputs: Mapping[str, Any], about: Description) -> list[Sample]:
    true, predicted = inputs["true_branches"], inputs["branches"]
    samples = []
    for row, nearest in enumerate(metrics.nearest_futures(predicted, true)[:_MAX_BRANCHES]):
        panels = {"truth": true[row], "prediction": predicted[row]}
        which = " and ".join(str(n + 1) for n in np.flatnonzero(nearest))
        note = f"Nearest to true future {which}"
        samples.append(_sample(case, FIRST_BRANCH + row, panels, about, note))
    return samples


def _sample(
    case: Case, row: int, panels: Mapping[str, NDArray[Any]], about: Description, note: str = ""
) -> Sample:
    frames = np.empty((len(panels), 1 + about.horizon, *case.context.shape[1:]), np.uint8)
    frames[:, 0] = case.context[-1]
    for panel, future in zip(frames, panels.values(), strict=True):
        panel[1:] = future if future.dtype == np.uint8 else metrics.as_bytes(future)
    return Sample(
        place=f"{about.env}, episode {case.episode}, frame {case.step}",
        panels=tuple(panels),
        frames=frames,
        actions=None if case.actions is None else case.actions[row, -about.horizon :],
        note=note,
    )
