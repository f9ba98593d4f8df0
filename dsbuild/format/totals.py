"""What `info` and the report add up from a dataset's index: frames, returns and repeats."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from dsbuild.format.chunks import stored_frames
from dsbuild.format.columns import Arrays
from dsbuild.format.folder import Folder
from dsbuild.format.frozen import FrozenSpec
from dsbuild.format.index import IndexFiles, Table, Tables, tabulate
from dsbuild.format.manifest import Manifest
from dsbuild.format.tally import ratio
from dsbuild.spec import Spec
from dsbuild.spec.episode import OUTCOMES, Split, by_outcome


class PolicyReturns(NamedTuple):
    """One policy's episodes in one split."""

    split: str
    policy: str
    num_episodes: int
    """The episodes that were counted: all of them if `exact`, and otherwise a sample."""
    mean_return: float
    normalized_return: float | None
    num_repeats: int
    """The episodes that have the frames, actions and rewards of an earlier one, in any split."""
    exact: bool


@dataclass(frozen=True)
class Totals:
    """A table with a row for each of a dataset's episodes, to be summed and divided into groups."""

    spec: Spec
    columns: Arrays
    labels: Mapping[str, Sequence[str]]
    """What the numbers in the columns `split`, `policy` and `outcome` stand for."""
    sampled: Sequence[Split] = ()
    """The splits that have rows for only a sample of their episodes."""

    @classmethod
    def of(cls, spec: Spec, splits: Mapping[Split, Arrays], sampled: Sequence[Split] = ()) -> Self:
        """The splits' `episode_columns` together, with `split`, `episodes` and `repeats`."""
        tables = list(splits.values())
        columns = {key: np.concatenate([table[key] for table in tables]) for key in tables[0]}
        contents, sizes = columns.pop("contents"), [len(table["length"]) for table in tables]
        columns["split"] = np.arange(len(tables), dtype=np.uint8).repeat(sizes)
        columns["episodes"], columns["repeats"] = np.ones((2, len(contents)), np.bool_)
        columns["repeats"][np.unique(contents, return_index=True)[1]] = False
        labels = {"split": tuple(splits), "policy": tuple(spec.policies), "outcome": OUTCOMES}
        return cls(spec, columns, labels, sampled)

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

    def total_by(self, key: str, column: str) -> Counter[Any]:
        """A column's total in each of those groups."""
        sums = np.bincount(self.columns[key], self.columns[column], len(self.labels[key]))
        return Counter(dict(zip(self.labels[key], map(round, sums.tolist()), strict=True)))

    def returns(self) -> Iterator[PolicyReturns]:
        for split, in_split in self.by("split").items():
            for policy, own in in_split.by("policy").items():
                if own:
                    mean, repeats = own.mean("return"), own.total("repeats")
                    scaled, exact = normalized(mean, self.spec), split not in self.sampled
                    yield PolicyReturns(split, policy, len(own), mean, scaled, repeats, exact)


def tables_needed(manifest: Manifest) -> list[Table]:
    """Before format 4, receipts have no hashes of the frames, which the contents are made of."""
    has_frame_hashes = manifest.schema_version >= 4 or manifest.lacks_receipts
    return ["episodes", "labels", "contents"] if has_frame_hashes else ["episodes", "labels"]


def episode_columns(spec: Spec, tables: Tables) -> Arrays:
    """The columns of a split, given those tables of its index. `frames` are the stored ones."""
    episodes, labels = tables["episodes"], tables["labels"]
    lengths, which = np.unique(episodes["length"], return_inverse=True)
    frames = np.array([stored_frames(n, spec) for n in lengths.tolist()], np.int64)
    return {
        "policy": episodes["policy"],
        "outcome": episodes["outcome"],
        "length": episodes["length"],
        "return": labels["total_reward"],
        "frames": frames[which],
        "contents": tables.get("contents", labels["play_hash"]),
    }


def read_totals(
    folder: Folder, frozen: FrozenSpec, manifest: Manifest, max_receipts: int
) -> Totals:
    """The totals of the stored index, or else of up to about `max_receipts` of each split."""
    splits, sampled, needed = {}, [], tables_needed(manifest)
    for split, summary in manifest.splits.items():
        if not summary.num_episodes:
            continue
        index = IndexFiles(split, summary)
        tables = {t: rows for t in needed if (rows := index.load(folder.storage, t)) is not None}
        if len(tables) < len(needed):
            step = math.ceil(len(summary.receipts) / max_receipts)
            receipts = folder.checked_receipts(frozen, summary.receipts[::step])
            tables = tabulate(receipts, manifest.spec)
        splits[split] = own = episode_columns(manifest.spec, tables)
        if len(own["frames"]) < summary.num_episodes:
            sampled.append(split)
            own["frames"] = own["frames"] * ratio(summary.num_frames, own["frames"].sum())
    return Totals.of(manifest.spec, splits, sampled)


def count_frames(datasets: Iterable[Totals]) -> dict[str, Counter[Any]]:
    """The frames of all these datasets by `policy`, and by `outcome`."""
    policies, outcomes = Counter[Any](), Counter[Any]()
    for totals in datasets:
        policies.update(totals.total_by("policy", "frames"))
        outcomes.update(totals.total_by("outcome", "frames"))
    return {"policy": policies, "outcome": Counter(by_outcome(outcomes))}


def normalized(mean_return: float, spec: Spec) -> float | None:
    """A return on the Procgen paper's scale, if that has a range for the game and mode."""
    if spec.game and spec.game.return_range:
        low, high = spec.game.return_range
        return (mean_return - low) / (high - low)
    return None
