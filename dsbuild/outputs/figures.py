"""Totals over the selected episodes of one dataset, from its index alone."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from dsbuild.format.columns import Arrays
from dsbuild.outputs.showing import Selections
from dsbuild.reading.selections import sources_in
from dsbuild.reading.sources.index import Numbers, running_total
from dsbuild.reading.sources.source import Source
from dsbuild.spec.episode import OUTCOMES


@dataclass(frozen=True)
class Figures:
    """A table with a row for each episode, which can be summed, and divided into groups."""

    columns: Arrays
    labels: Mapping[str, Sequence[str]]
    """What the numbers in the columns `split`, `policy` and `outcome` stand for."""

    @classmethod
    def of(cls, splits: Selections) -> Self:
        sources = sources_in(splits)
        tables = []
        for number, (source, selection) in enumerate(zip(sources, splits.values(), strict=True)):
            table = {key: values[selection.rows] for key, values in _table(source).items()}
            tables.append(table | {"split": np.full(selection.num_episodes, number)})
        columns = {key: np.concatenate([table[key] for table in tables]) for key in tables[0]}
        columns["repeats"] = np.ones(len(contents := columns.pop("contents")), np.bool_)
        columns["repeats"][np.unique(contents, return_index=True)[1]] = False
        return cls(
            columns, {"split": [*splits], "policy": sources[0].policies, "outcome": OUTCOMES}
        )

    def __len__(self) -> int:
        return len(self.columns["episodes"])

    def total(self, column: str) -> Any:
        return self.columns[column].sum().item()

    def mean(self, column: str) -> float:
        return float(self.total(column) / (len(self) or 1))

    def by(self, key: str) -> dict[str, Self]:
        """The episodes of each split, policy or outcome, even of one that has none."""
        groups = {}
        for number, label in enumerate(self.labels[key]):
            rows = self.columns[key] == number
            groups[label] = replace(self, columns={k: v[rows] for k, v in self.columns.items()})
        return groups

    def totals(self, column: str, key: str) -> Counter[Any]:
        """A column's total in each of those groups."""
        sums = np.bincount(self.columns[key], self.columns[column], len(self.labels[key]))
        return Counter(dict(zip(self.labels[key], sums.astype(np.int64).tolist(), strict=True)))


def _table(source: Source) -> dict[str, NDArray[Any]]:
    """`frames`, `rewards`, `rows` and `chunks` count what is stored."""
    episodes, labels, chunks = source.index.episodes, source.labels, source.index.num_chunks
    rows = source.index.chunk_extents(np.arange(len(source))).lengths
    if source.spec.tail == "pad":
        rows = np.full_like(rows, source.spec.chunk_size)
    has_frame_hashes = source.manifest.schema_version >= 4 or source.manifest.lacks_receipts
    return {
        "episodes": np.ones(len(episodes), np.int64),
        "policy": episodes["policy"],
        "outcome": episodes["outcome"],
        "length": source.index.lengths,
        "return": labels["total_reward"],
        "frames": source.episode_extents().lengths,
        "rewards": stored_rewards(source),
        "rows": np.diff(running_total(rows)[running_total(chunks)]),
        "chunks": chunks,
        "contents": source.receipts.table("contents") if has_frame_hashes else labels["play_hash"],
    }


def rewarded_frames(source: Source) -> Numbers:
    """The frames that share their stored row with a reward."""
    steps: Numbers = source.receipts.table("rewarded")
    return steps + source.indexing.alignments["rewards"].shift


def stored_rewards(source: Source) -> Numbers:
    """How many steps with a reward each episode's records hold."""
    rewarded, (origins, lengths) = rewarded_frames(source), source.episode_extents()
    return rewarded.searchsorted(origins + lengths) - rewarded.searchsorted(origins)
