"""One split of several datasets, read as one, or a selection of its episodes.

A single dataset is a mixture of one, and a whole split is a selection of everything.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from dsbuild.format.columns import STEP_COLUMNS, Column, columns_of
from dsbuild.format.document import sha256_hex
from dsbuild.reading.sources.index import Numbers
from dsbuild.reading.sources.rows import reserved_keys
from dsbuild.reading.sources.sequence import find_run
from dsbuild.reading.sources.source import Source
from dsbuild.spec.environment import EnvInfo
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

    datasets: range
    fraction: float


@dataclass(frozen=True, eq=False)
class Mixture:
    sources: Sequence[Source]
    names: Sequence[str]
    groups: Sequence[WeightedGroup]
    selection: Numbers | None = None
    """The episodes that were selected, as rows of the table of all the datasets' episodes."""

    def __post_init__(self) -> None:
        first_with: dict[str, tuple[Source, str]] = {}
        for source in self.sources:
            for trait, value in traits(source.info).items():
                first, expected = first_with.setdefault(trait, (source, value))
                if value != expected:
                    raise _unlike(trait, (first, expected), (source, value))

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
        first, *others = self.sources
        whole = first.identity
        if others:
            groups = [(len(group.datasets), f"{group.fraction:.12g}") for group in self.groups]
            described = repr(([source.identity for source in self.sources], groups))
            whole = f"{first.split} of mixture {sha256_hex(described.encode())[:16]}"
        if self.selection is None:
            return whole
        return f"selection {sha256_hex(self.selection.astype('<i8').tobytes())[:16]} of {whole}"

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
        return find_run(self.first_episodes, row)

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
        derived = source.derived.columns if with_derived and source.derived else {}
        return {**derived, **columns_of(source.info), **dict.fromkeys(reserved_keys(source.info))}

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


def traits(info: EnvInfo) -> dict[str, str]:
    """What datasets must have in common to be mixed, as far as it is known."""
    traits = {"frames": "{}x{}".format(*info.frame_shape)}
    if info.num_actions:
        traits["actions"] = f"{info.num_actions} discrete"
    elif info.has("action space"):
        traits["actions"] = f"continuous, from {info.action_low} to {info.action_high}"
    if info.action_names:
        traits["action names"] = ", ".join(info.action_names)
    return traits


def _unlike(trait: str, *values: tuple[Source, str]) -> UsageError:
    lines = [printable(f"  {source.folder}: {value}") for source, value in values]
    return UsageError("\n".join([f"datasets with different {trait} can't be mixed", *lines]))
