"""What the receipts say, as arrays: actions, rewards, labels, and the returns that follow."""

import itertools
import math
import mmap
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from dsbuild.format.columns import Arrays, step_columns_of
from dsbuild.format.episodes import decode_actions
from dsbuild.format.indexings import Alignment
from dsbuild.format.receipt import Receipt
from dsbuild.reading.sources.index import Index
from dsbuild.reading.sources.provider import EpisodeNumbers, FrameNumbers, StepNumbers
from dsbuild.reading.sources.receipts import Receipts
from dsbuild.spec.episode import OUTCOMES
from dsbuild.system.forks import cached_property


def _zeros(dtype: DTypeLike, *shape: int) -> NDArray[Any]:
    """An array that takes memory only where it is written, and that forked processes share."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, mmap.mmap(-1, max(size, 1)))


class Steps:
    """A frame's row holds the step that was taken from it. A receipt is read when first needed.

    Threads and forked processes fill the same arrays without a lock: they all write the same
    values, and mark an episode as loaded last.
    """

    def __init__(self, receipts: Receipts) -> None:
        self._receipts, self._info = receipts, receipts.frozen.environment
        self.columns = step_columns_of(self._info)

    def __reduce__(self) -> tuple[Any, ...]:
        return Steps, (self._receipts,)

    def allocate(self) -> None:
        """Make the arrays now, so that processes which are forked later share them."""
        self.load(np.empty(0, np.int64))

    def gather(
        self,
        key: str,
        alignment: Alignment,
        episodes: EpisodeNumbers,
        steps: StepNumbers,
        out: NDArray[Any],
    ) -> None:
        """Fill `out[i, j]` with step `steps[i, j]` of `episodes[i]`, or else with the filler."""
        index, arrays = self._receipts.index, self.load(episodes)
        frames = index.origins.take(episodes)[:, None] + steps
        lengths = index.lengths.take(episodes)
        out[...] = arrays[key].take(frames, axis=0, mode="clip")
        is_outside = (steps < 0) | (steps >= lengths[:, None])
        if np.count_nonzero(is_outside):
            out[is_outside] = alignment.filler(self._info)
            if alignment.overhang in arrays:
                is_next = steps == (-1 if alignment.shift else lengths[:, None])
                out[is_next] = arrays[alignment.overhang][episodes[is_next.nonzero()[0]]]

    def holds(self, episode: int) -> bool:
        return "_arrays" in vars(self) and bool(self._arrays["is_loaded"][episode])

    def load(self, episodes: EpisodeNumbers) -> Arrays:
        """Arrays in which these episodes are filled in.

        `actions` and `rewards` have a row for each frame. `level_seed`, `terminated` and any
        fields of an overhang have one for each episode.
        """
        receipts, arrays = self._receipts, self._arrays
        if np.count_nonzero(is_loaded := arrays["is_loaded"][episodes]) < len(episodes):
            numbers = np.unique(receipts.index.episodes["receipt"][episodes[~is_loaded]])
            wanted = numbers[numbers < len(receipts)].tolist()
            for receipt in receipts.folder.storage.map(receipts.load, wanted):
                self._fill(arrays, receipt)
            if not arrays["is_loaded"][episodes].all():
                raise receipts.wrong_index()
        return arrays

    @cached_property
    def _arrays(self) -> Arrays:
        index, info = self._receipts.index, self._info
        frames, episodes = index.origins.item(-1), len(index.episodes)
        dtype = np.min_scalar_type(info.num_actions - 1) if info.num_actions else info.action_dtype
        arrays = {
            "actions": _zeros(dtype, frames, *info.action_shape),
            "rewards": _zeros(np.float32, frames),
            "level_seed": _zeros(np.int32, episodes),
            "terminated": _zeros(np.bool_, episodes),
            "is_loaded": _zeros(np.bool_, episodes),
        }
        if not info.has("endings"):
            arrays["last_action"] = _zeros(dtype, episodes, *info.action_shape)
            arrays |= {key: _zeros(np.float32, episodes) for key in ("first_reward", "last_reward")}
        return arrays

    def _fill(self, arrays: Arrays, receipt: Receipt) -> None:
        index, policies = self._receipts.index, self._receipts.policies
        if not (entries := receipt.new_episodes):
            return
        own = slice(entries[0].index, entries[-1].index + 1)
        kinds = [(e.length, e.outcome, e.policy) for e in entries]
        if kinds != [(n, OUTCOMES[o], policies[p]) for _, n, o, p in index.episodes[own].tolist()]:
            raise self._receipts.wrong_index()
        origins = index.origins[own.start : own.stop + 1]
        has_step = np.ones(origins[-1] - origins[0], np.bool_)
        has_step[origins[1:] - 1 - origins[0]] = False
        arrays["actions"][origins[0] : origins[-1]][has_step] = decode_actions(entries, self._info)
        placed = zip(origins.tolist(), entries, strict=False)
        rewards = {at + step: reward for at, entry in placed for step, reward in entry.rewards}
        arrays["rewards"][list(rewards)] = list(rewards.values())
        for entry in entries:
            for key, value in entry.overhang or ():
                if value is not None:
                    arrays[key][entry.index] = value
        arrays["level_seed"][own] = [entry.level_seed for entry in entries]
        arrays["terminated"][own] = [entry.terminated for entry in entries]
        arrays["is_loaded"][own] = True


class Returns:
    """The discounted sum of the rewards from each frame on, worked out when first needed."""

    def __init__(self, steps: Steps, index: Index, discount: float) -> None:
        self._steps, self._index, self._discount = steps, index, discount
        self._values = _zeros(np.float32, index.origins.item(-1))
        self._is_known = _zeros(np.bool_, len(index.episodes))

    def __reduce__(self) -> tuple[Any, ...]:
        return Returns, (self._steps, self._index, self._discount)

    def at(self, episodes: EpisodeNumbers, frames: FrameNumbers) -> NDArray[np.float32]:
        """The returns from these frames, which lie in these episodes."""
        rewards, discount = self._steps.load(episodes)["rewards"], self._discount
        for episode in set(episodes[~self._is_known[episodes]].tolist()):
            own = slice(*self._index.origins[episode : episode + 2])
            backwards = rewards[own][::-1].tolist()
            sums = itertools.accumulate(backwards, lambda later, reward: reward + discount * later)
            self._values[own] = list(sums)[::-1]
            self._is_known[episode] = True
        return self._values[frames]
