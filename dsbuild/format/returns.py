"""A dataset's returns, and its episodes that repeat others. No manifest has a place for them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dsbuild.format.folder import Folder
from dsbuild.format.index import IndexFiles, Table, tabulate
from dsbuild.format.manifest import Manifest
from dsbuild.spec import Spec
from dsbuild.spec.episode import Split

_TABLES: tuple[Table, ...] = ("episodes", "labels", "contents")


@dataclass(frozen=True)
class PolicyReturns:
    """One policy's episodes in one split."""

    split: Split
    policy: str
    num_episodes: int
    """The episodes that were counted: all of them if `exact`, and otherwise a sample."""
    mean_return: float
    normalized_return: float | None
    num_repeats: int
    """The episodes that have the frames, actions and rewards of an earlier one, in any split."""
    exact: bool


def normalized(mean_return: float, spec: Spec) -> float | None:
    """A return on the Procgen paper's scale, if that has a range for the game and mode."""
    if spec.game and spec.game.return_range:
        low, high = spec.game.return_range
        return (mean_return - low) / (high - low)
    return None


def count_returns(
    folder: Folder, manifest: Manifest, max_receipts: int | None = None
) -> Iterator[PolicyReturns]:
    """The figures in the index, or else in up to about `max_receipts` of each split."""
    seen = np.empty(0, np.uint64)
    for split, summary in manifest.splits.items():
        if not summary.num_episodes:
            continue
        episodes, labels, contents = _rows(folder, manifest, split, max_receipts)
        seen = np.concatenate([seen, contents])
        is_repeat = np.ones(len(seen), bool)
        is_repeat[np.unique(seen, return_index=True)[1]] = False
        is_repeat = is_repeat[len(seen) - len(contents) :]
        exact = len(labels) == summary.num_episodes
        for number, policy in enumerate(manifest.spec.policies):
            if count := int((own := episodes["policy"] == number).sum()):
                mean, repeats = float(labels["total_reward"][own].mean()), int(is_repeat[own].sum())
                scaled = normalized(mean, manifest.spec)
                yield PolicyReturns(split, policy, count, mean, scaled, repeats, exact)


def _rows(
    folder: Folder, manifest: Manifest, split: Split, max_receipts: int | None
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    summary = manifest.splits[split]
    index = IndexFiles(split, summary)
    episodes, labels, contents = (index.load(folder.storage, table) for table in _TABLES)
    if labels is not None and manifest.schema_version < 4:  # Its receipts have no frame hashes.
        contents = labels["play_hash"]
    if episodes is not None and labels is not None and contents is not None:
        return episodes, labels, contents
    step = -(-len(summary.receipts) // (max_receipts or len(summary.receipts)))
    receipts = folder.listed_receipts(folder.frozen_spec(), summary.receipts[::step])
    tables = tabulate(receipts, manifest.spec)
    return tables["episodes"], tables["labels"], tables["contents"]
