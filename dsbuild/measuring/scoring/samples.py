"""The few cases whose frames are kept for the report."""

import bisect
import tempfile
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dsbuild.measuring.cases.case import FIRST_BRANCH, RECORDED, Case, Description
from dsbuild.measuring.scoring import metrics
from dsbuild.measuring.scoring.values import Sample

SHARED = 3
"""The first cases are shown for every model. Cases come in a random order."""
_MAX_BYTES, _FEWEST_KEPT = 500_000_000, 16
_MAX_BRANCHES = 4
_PANELS = {"truth": "true", "prediction": "predicted", "tokenizer": "reconstructed"}


class _Waiting(NamedTuple):
    error: float
    number: int
    offset: int
    """Where its frames are in the file."""
    sample: Sample


class Samples:
    """Any case may turn out to be the median, so their frames wait in a temporary file.

    Once that is full, it keeps the best case, the worst, and those nearest to the median so far.
    """

    def __init__(self) -> None:
        self.errors: list[float] = []
        self.branches: list[Sample] = []
        self._shared: dict[int, Sample] = {}
        self._ascending: list[float] = []
        self._waiting: list[_Waiting] = []
        self._free = 0
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def add(self, case: Case, inputs: Mapping[str, Any], description: Description) -> None:
        panels = {title: inputs[key] for title, key in _PANELS.items() if key in inputs}
        if case.frames is None or len(panels) < 2:
            return
        true, judged, *_ = panels.values()
        sample = _sample(case, RECORDED, panels | {"truth": case.frames}, description)
        if len(self.errors) < SHARED:
            self._shared[len(self.errors)] = sample
        self._keep(float(metrics.mse(judged, true).mean()), sample)
        if "branches" in inputs and not self.branches:
            self.branches = _branches(case, inputs, description)

    def read(self, numbers: Iterable[int]) -> dict[int, Sample]:
        """Those of these cases that were kept, and the shared ones."""
        samples, wanted = dict(self._shared), set(numbers)
        for _, number, offset, sample in self._waiting:
            if number in wanted:
                self._file.seek(offset)
                frames = np.lib.format.read_array(self._file)
                samples[number] = sample.model_copy(update={"frames": frames})
        return samples

    @property
    def kept(self) -> list[int]:
        return [waiting.number for waiting in self._waiting]

    def _keep(self, error: float, sample: Sample) -> None:
        self._file.seek(self._free)
        np.lib.format.write_array(self._file, sample.frames)
        bare = sample.model_copy(update={"frames": None})
        bisect.insort(self._waiting, _Waiting(error, len(self.errors), self._free, bare))
        bisect.insort(self._ascending, error)
        self.errors.append(error)
        self._free = self._file.tell()
        if len(self._waiting) > max(_FEWEST_KEPT, _MAX_BYTES // sample.frames.nbytes):
            middle = self._waiting[len(self._waiting) // 2].error
            median = self._ascending[len(self._ascending) // 2]
            self._free = self._waiting.pop(1 if middle < median else -2).offset


def ranked(
    errors: Sequence[Sequence[float]], kept: Sequence[Iterable[int]]
) -> dict[str, tuple[int, int, int]]:
    """The rank, game and number of the best, the median and the worst of some games' cases."""
    cases = sorted(
        (error, game, number) for game, own in enumerate(errors) for number, error in enumerate(own)
    )
    if not cases:
        return {}
    at_hand, median = list(map(set, kept)), (len(cases) - 1) // 2
    ranks = [rank for rank, (_, game, number) in enumerate(cases) if number in at_hand[game]]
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
