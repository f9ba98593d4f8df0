"""What the receipts say, as arrays: actions, rewards, labels, and the returns that follow."""

import itertools
import math
import mmap
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from dsbuild.format.columns import STEP_COLUMNS, Arrays, Column, columns_of
from dsbuild.format.episodes import decode_actions
from dsbuild.format.folder import Folder
from dsbuild.format.indexings import Indexing
from dsbuild.format.receipt import Receipt
from dsbuild.format.tally import SplitSummary
from dsbuild.reading.sources.index import Index
from dsbuild.reading.sources.provider import EpisodeNumbers, FrameNumbers
from dsbuild.reading.sources.receipts import Receipts
from dsbuild.spec import Spec
from dsbuild.spec.environment import EnvInfo
from dsbuild.spec.episode import OUTCOMES
from dsbuild.system.errors import DataError
from dsbuild.system.forks import cached_property


class BuiltSplit(Protocol):
    """What its providers need of `BuiltSource`, whose module imports theirs."""

    folder: Folder
    spec: Spec
    info: EnvInfo
    indexing: Indexing
    policies: Sequence[str]
    summary: SplitSummary
    receipts: Receipts
    steps: "Steps"

    @property
    def index(self) -> Index: ...

    def wrong_index(self) -> DataError: ...


def _zeros(dtype: DTypeLike, *shape: int) -> NDArray[Any]:
    """An array that takes memory only where it is written, and that forked processes share."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, mmap.mmap(-1, max(size, 1)))


class Steps:
    """A frame's row holds the step that was taken from it. A receipt is read when first needed.

    Threads and forked processes fill the same arrays without a lock: they all write the same
    values, and mark an episode as loaded last.
    """

    is_random_access = True

    def __init__(self, source: BuiltSplit) -> None:
        self._source = source
        self.columns: Mapping[str, Column] = {k: columns_of(source.info)[k] for k in STEP_COLUMNS}

    def __getstate__(self) -> dict[str, Any]:
        return {"_source": self._source, "columns": self.columns}

    def prepare(self, keys: Collection[str], episodes: EpisodeNumbers | None = None) -> None:
        self.load(np.empty(0, np.int64))

    def gather(self, frames: FrameNumbers, out: Arrays) -> None:
        arrays = self.load(self._source.index.episodes_of(frames[:, 0]))
        for key, values in out.items():
            values[...] = arrays[key].take(frames, axis=0)

    def holds(self, episode: int) -> bool:
        return "_arrays" in vars(self) and bool(self._arrays["is_loaded"][episode])

    def load(self, episodes: EpisodeNumbers) -> Arrays:
        """Arrays in which these episodes are filled in.

        `actions` and `rewards` have a row for each frame, and `level_seed` and `terminated` one
        for each episode.
        """
        source, arrays = self._source, self._arrays
        if np.count_nonzero(is_loaded := arrays["is_loaded"][episodes]) < len(episodes):
            numbers = np.unique(source.index.episodes["receipt"][episodes[~is_loaded]])
            listed = numbers[numbers < len(source.summary.receipts)].tolist()
            for receipt in source.folder.storage.map(source.receipts.load, listed):
                self._fill(arrays, receipt)
            if not arrays["is_loaded"][episodes].all():
                raise source.wrong_index()
        return arrays

    @cached_property
    def _arrays(self) -> Arrays:
        index, (dtype, shape) = self._source.index, self.columns["actions"]
        frames, episodes = index.origins.item(-1), len(index.episodes)
        if num_actions := self._source.info.num_actions:
            dtype = np.min_scalar_type(num_actions - 1)
        return {
            "actions": _zeros(dtype, frames, *shape),
            "rewards": _zeros(np.float32, frames),
            "level_seed": _zeros(np.int32, episodes),
            "terminated": _zeros(np.bool_, episodes),
            "is_loaded": _zeros(np.bool_, episodes),
        }

    def _fill(self, arrays: Arrays, receipt: Receipt) -> None:
        source, index = self._source, self._source.index
        if not (entries := receipt.new_episodes):
            return
        own = slice(entries[0].index, entries[-1].index + 1)
        kinds = [(e.length, e.outcome, e.policy) for e in entries]
        rows = index.episodes[own].tolist()
        if kinds != [(n, OUTCOMES[outcome], source.policies[p]) for _, n, outcome, p in rows]:
            raise source.wrong_index()
        origins = index.origins[own.start : own.stop + 1]
        has_step = np.ones(origins[-1] - origins[0], np.bool_)
        has_step[origins[1:] - 1 - origins[0]] = False
        arrays["actions"][origins[0] : origins[-1]][has_step] = decode_actions(entries, source.info)
        placed = zip(origins.tolist(), entries, strict=False)
        rewards = {at + step: reward for at, entry in placed for step, reward in entry.rewards}
        arrays["rewards"][list(rewards)] = list(rewards.values())
        arrays["level_seed"][own] = [entry.level_seed for entry in entries]
        arrays["terminated"][own] = [entry.terminated for entry in entries]
        arrays["is_loaded"][own] = True


class Returns:
    """The discounted sum of the rewards from each frame on, worked out when first needed."""

    def __init__(self, source: BuiltSplit, discount: float) -> None:
        self._source, self._discount = source, discount
        self._values = _zeros(np.float32, source.index.origins.item(-1))
        self._is_known = _zeros(np.bool_, len(source.index.episodes))

    def __reduce__(self) -> tuple[Any, ...]:
        return Returns, (self._source, self._discount)

    def at(self, episodes: EpisodeNumbers, frames: FrameNumbers) -> NDArray[np.float32]:
        """The returns from these frames, which lie in these episodes."""
        rewards, discount = self._source.steps.load(episodes)["rewards"], self._discount
        for episode in set(episodes[~self._is_known[episodes]].tolist()):
            own = slice(*self._source.index.origins[episode : episode + 2])
            backwards = rewards[own][::-1].tolist()
            sums = itertools.accumulate(backwards, lambda later, reward: reward + discount * later)
            self._values[own] = list(sums)[::-1]
            self._is_known[episode] = True
        return self._values[frames]
