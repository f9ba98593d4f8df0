"""One split of several datasets, read as one, or a selection of its episodes.

A single dataset is a mixture of one, and a whole split is a selection of everything.
"""

import hashlib
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from dsbuild.format.columns import STEP_COLUMNS, Column
from dsbuild.reading.sources.index import Numbers
from dsbuild.reading.sources.sequence import find_part
from dsbuild.reading.sources.source import Source
from dsbuild.spec.episode import OUTCOMES
from dsbuild.system.arguments import Names, known
from dsbuild.system.errors import UsageError, printable
from dsbuild.system.forks import cached_property


class Filters(NamedTuple):
    outcomes: list[str] | None
    policies: list[str] | None

    @classmethod
    def of(cls, outcome: Names, policy: Names, labels: Sequence[str]) -> Self:
        """A mistyped name is an error, where it would otherwise match nothing."""
        return cls(known("outcome", outcome, OUTCOMES), known("policy", policy, labels))


class WeightedGroup(NamedTuple):
    """Datasets whose windows each count once, and together get a fraction of all draws."""

    members: range
    fraction: float


@dataclass(frozen=True, eq=False)
class Mixture:
    sources: Sequence[Source]
    names: Sequence[str]
    groups: Sequence[WeightedGroup]
    selection: Numbers | None = None
    """The episodes that were selected, as rows of the table of all the datasets' episodes."""

    def __post_init__(self) -> None:
        first_with: dict[str, Source] = {}
        for source in self.sources:
            for trait, value in source.traits.items():
                first = first_with.setdefault(trait, source)
                if value != first.traits[trait]:
                    raise _unlike(trait, (first, first.traits[trait]), (source, value))

    @classmethod
    def of(cls, sources: Sequence[Source], names: Sequence[str] = ()) -> Self:
        """All the episodes of these sources, without weights. Raises unless they can be mixed."""
        names = names or [str(source.folder) for source in sources]
        return cls(sources, names, [WeightedGroup(range(len(sources)), 1)])

    def __str__(self) -> str:
        return " and ".join(map(str, self.sources))

    @cached_property
    def identity(self) -> str:
        """The same wherever the datasets lie. Saved states of batches hold it."""
        if self.selection is None:
            return self._identity_of_all()
        rows = hashlib.sha256(self.selection.astype("<i8").tobytes()).hexdigest()
        return f"selection {rows[:16]} of {self._identity_of_all()}"

    def _identity_of_all(self) -> str:
        first, *others = self.sources
        if not others:
            return first.identity
        groups = [(len(group.members), f"{group.fraction:.12g}") for group in self.groups]
        described = repr(([source.identity for source in self.sources], groups))
        return f"{first.split} of mixture {hashlib.sha256(described.encode()).hexdigest()[:16]}"

    @cached_property
    def first_chunks(self) -> list[int]:
        """Each dataset's first chunk, and then the number of all chunks."""
        return [0, *itertools.accumulate(map(len, self.sources))]

    @cached_property
    def policies(self) -> list[str]:
        return list(dict.fromkeys(label for source in self.sources for label in source.policies))

    @cached_property
    def first_episodes(self) -> list[int]:
        """Each dataset's first row in the table of all episodes, and then the number of rows."""
        counts = (source.summary.num_episodes for source in self.sources)
        return [0, *itertools.accumulate(counts)]

    @property
    def rows(self) -> Numbers:
        """The selection, or else all the rows."""
        return np.arange(self.first_episodes[-1]) if self.selection is None else self.selection

    @property
    def num_episodes(self) -> int:
        return self.first_episodes[-1] if self.selection is None else len(self.selection)

    @property
    def lengths(self) -> Numbers:
        """The number of actions in each selected episode."""
        return self.pick([source.index.lengths for source in self.sources])

    def pick(self, columns: Sequence[NDArray[Any]]) -> NDArray[Any]:
        """A value for each selected episode, given one for each episode of each dataset."""
        values = np.concatenate(columns)
        return values if self.selection is None else values[self.selection]

    def find(self, position: int) -> tuple[int, int]:
        """The dataset of the selected episode at this position, and the episode's index there."""
        row = position if self.selection is None else self.selection.item(position)
        return find_part(self.first_episodes, row)

    def indices(self, dataset: int) -> Numbers:
        """The indices of a dataset's selected episodes, in the order of the selection."""
        rows, (first, stop) = self.rows, self.first_episodes[dataset : dataset + 2]
        return rows[(first <= rows) & (rows < stop)] - first

    def chosen(self, dataset: int) -> NDArray[np.bool_]:
        """Whether each of a dataset's episodes is selected."""
        chosen = np.full(self.sources[dataset].summary.num_episodes, self.selection is None)
        if self.selection is not None:
            chosen[self.indices(dataset)] = True
        return chosen

    @property
    def used(self) -> list[int]:
        """The datasets that have a selected episode."""
        return [dataset for dataset in range(len(self.sources)) if len(self.indices(dataset))]

    def where(self, rows: NDArray[np.bool_] | Numbers | slice) -> Self:
        """The selected episodes that a mask, positions or a slice choose."""
        return replace(self, selection=self.rows[rows])

    def matching(self, filters: Filters) -> Self:
        """The selected episodes that pass the filters."""
        return self.where(self.pick([source.matching(*filters) for source in self.sources]))

    def only(self, datasets: Sequence[int]) -> Self:
        """The selected episodes of at least one of the datasets, without the others or weights."""
        some = self.of([self.sources[n] for n in datasets], [self.names[n] for n in datasets])
        new_rows = np.full(self.first_episodes[-1], -1)
        for new, old in enumerate(datasets):
            first, stop = self.first_episodes[old : old + 2]
            new_rows[first:stop] = some.first_episodes[new] + np.arange(stop - first)
        rows = new_rows[self.rows]
        return replace(some, selection=rows[rows >= 0])

    def with_sources(self, change: Callable[[Source], Source]) -> Self:
        """The same episodes from other sources, such as ones that draw them again."""
        return replace(self, sources=list(map(change, self.sources)))


def common_keys(sources: Sequence[Source], with_derived: bool = False) -> list[str]:
    """The keys that all these sources supply, in the same type and shape."""

    def keys_of(source: Source) -> Mapping[str, Column | None]:
        derived = source.derived if with_derived else None
        return source.keys() if derived is None else {**derived.columns, **source.keys()}

    first, *others = sources
    keys = dict(keys_of(first))
    for other in others:
        theirs = keys_of(other)
        for key in keys.keys() & theirs.keys() & {*STEP_COLUMNS}:
            if (ours := keys[key]) != theirs[key] and ours and (column := theirs[key]):
                described = [f"{c.dtype} of shape {c.shape}" for c in (ours, column)]
                raise _unlike(key, *zip((first, other), described, strict=True))
        keys = {key: column for key, column in keys.items() if theirs.get(key, ()) == column}
    return list(keys)


def _unlike(trait: str, *values: tuple[Source, str]) -> UsageError:
    lines = [printable(f"  {source.folder}: {value}") for source, value in values]
    return UsageError("\n".join([f"datasets with different {trait} can't be mixed", *lines]))
