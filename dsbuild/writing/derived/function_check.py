"""Keeping two functions out of one column, by computing some of its episodes again."""

import decimal
import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from dsbuild.reading.sources.source import Source
from dsbuild.system.errors import UsageError
from dsbuild.writing.derived.column_writer import ColumnWriter
from dsbuild.writing.derived.differences import Difference, FunctionResult, difference
from dsbuild.writing.derived.parts import SplitParts

Compute: TypeAlias = Callable[[Source, int], FunctionResult]
"""The user's function, for an episode's index."""
_Episode: TypeAlias = tuple[SplitParts, int]
"""An episode in one version of a column."""

_SAMPLE_SIZE = 8
_MOST_ROUNDING = 0.25
"""No other GPU explains a larger difference, so no `tolerance` is advised for one."""
_MAX_SAMPLES = 4
"""Further samples make up for episodes whose rows are damaged."""


class FunctionCheck:
    """Finds the rows that a function may add to. A collection's games are judged together."""

    def __init__(self, writers: Sequence[ColumnWriter], compute: Compute, tolerance: float) -> None:
        self._writers, self._compute, self._tolerance = writers, compute, tolerance
        self._compared: set[_Episode] = set()

    def join_or_start(self, replace: bool) -> None:
        """Go on with the column or a draft, if the function made it, or else start a draft."""
        kept = [writer for writer in self._writers if writer.join_published(replace)]
        if (found := self._largest_difference(kept)).size > self._tolerance:
            raise self._name_taken(found)
        for writer in kept:
            writer.forget_lost_parts()
        if others := [writer for writer in self._writers if writer not in kept]:
            self._join_or_start_drafts(others, replace)

    def agree_with_other_hosts(self) -> None:
        """Compute the episodes that every host begins with, and compare them with the first's.

        Hosts that start together have found little to compare with. They take these episodes in
        one order, and stop at a difference, so that only one function ever gets past it.
        """
        for writer in self._writers:
            for parts, index in _first_episodes(writer):
                if (parts, index) in self._compared:
                    continue
                result = self._compute(parts.source, index)
                parts.offer(index, result.values)
                found = self._compare(parts, index, result)
                if found.size > self._tolerance:
                    raise UsageError(
                        f"another process is deriving {writer.folder} with another function: "
                        f"{found.text}.\nGive all hosts one function, or stop the others and pass "
                        f"`replace=True`.{_advice(found)}"
                    )

    def _join_or_start_drafts(self, writers: Sequence[ColumnWriter], replace: bool) -> None:
        """Join the first drafts that this function made, which have one number in all games."""
        number, passed_over = 0, list[Difference]()
        while True:
            begun = [writer for writer in writers if writer.has_draft(number)]
            if not all(writer.join_draft(number) for writer in begun):
                number += 1
                continue
            if (found := self._largest_difference(begun)).size > self._tolerance:
                passed_over.append(found)
                number += 1
                continue
            if passed_over and not begun:
                nearest = min(passed_over)
                if not replace:
                    raise self._name_taken(nearest)
                problem = (
                    f"another function has begun {writers[0].folder}, and its work is not used"
                )
                warnings.warn(f"{problem}: {nearest.text}.{_advice(nearest)}", stacklevel=1)
            new = (writer for writer in writers if writer not in begun)
            if all(w.start_draft(number, self._compute(w.sources[0], 0).values) for w in new):
                return

    def _largest_difference(self, writers: Iterable[ColumnWriter]) -> Difference:
        return max((found for w in writers for found in self._differences(w)), default=Difference())

    def _differences(self, writer: ColumnWriter) -> list[Difference]:
        """One for each episode in a sample of the stored ones, whether published or not."""
        untried = {parts: parts.stored_episodes() for parts in writer.splits}
        first, found = _first_episodes(writer), dict[_Episode, Difference]()
        for _ in range(_MAX_SAMPLES):
            for parts, index in [*_sample(untried), *first]:
                untried[parts][index] = False
                if (parts, index) not in found and any(True for _ in parts.rows(index)):
                    result = self._compute(parts.source, index)
                    found[parts, index] = self._compare(parts, index, result)
            if len(found) >= _SAMPLE_SIZE:
                break
        nothing = Difference(math.inf, "no stored episode is left to compare the function with")
        return list(found.values()) or [nothing]

    def _compare(self, parts: SplitParts, index: int, result: FunctionResult) -> Difference:
        self._compared.add((parts, index))
        found = (difference(rows, result) for rows in parts.rows(index))
        size, text = max(found, default=Difference())
        return Difference(size, f"for episode {index} of {parts.source}, {text}")

    def _name_taken(self, found: Difference) -> UsageError:
        return UsageError(
            f"the name {self._writers[0].folder.name!r} is taken by another function's results: "
            f"{found.text}.\nChoose another name, or pass `replace=True`. A function that draws "
            f"random numbers must seed them from the episode.{_advice(found)}"
        )


def _advice(found: Difference) -> str:
    if found.size > _MOST_ROUNDING:
        return ""
    enough = decimal.Context(2, decimal.ROUND_UP).create_decimal(repr(found.size))
    return (
        f"\nThe mean relative difference is {found.size:.2g}. If the function is the same, and "
        f"only rounds differently, as on another GPU, pass `tolerance={float(enough):g}`."
    )


def _first_episodes(writer: ColumnWriter) -> list[_Episode]:
    """A sample of the episodes that the column doesn't have yet. It is the same on every host."""
    return _sample({parts: parts.new_episodes() for parts in writer.splits})


def _sample(among: Mapping[SplitParts, NDArray[np.bool_]]) -> list[_Episode]:
    """At least eight of these episodes, or else all, chosen to be unlike each other.

    It has each split, each outcome of each policy, the longest episode, and returns from the
    highest to the lowest.
    """
    indices = [np.flatnonzero(mask) for mask in among.values()]
    splits = np.repeat(np.arange(len(among)), list(map(len, indices)))
    if not len(splits):
        return []
    own = [(parts.source, rows) for parts, rows in zip(among, indices, strict=True)]
    table = np.concatenate([source.index.episodes[rows] for source, rows in own])
    returns = np.concatenate([source.labels["total_reward"][rows] for source, rows in own])
    order, chosen = np.argsort(-returns, kind="stable"), {int(table["length"].argmax())}
    for kinds in (splits, table["policy"].astype(np.int64) << 8 | table["outcome"]):
        chosen.update(order[np.unique(kinds[order], return_index=True)[1]].tolist())
    rest = order[~np.isin(order, list(chosen))]
    count = min(len(rest), max(2, _SAMPLE_SIZE - len(chosen)))
    chosen.update(rest[np.linspace(len(rest) - 1, 0, count).astype(np.int64)].tolist())
    numbers = np.concatenate(indices)
    return [(list(among)[splits[row]], int(numbers[row])) for row in sorted(chosen)]
