"""One dataset's windows in a batch: from where its windows start to their rows, key by key."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dsbuild.format.columns import STEP_COLUMNS, Column
from dsbuild.reading.sources.mixture import Mixture
from dsbuild.reading.sources.provider import EpisodeNumbers, FrameNumbers, StepNumbers
from dsbuild.reading.sources.rows import RESERVED_KEYS, Rows
from dsbuild.reading.sources.steps import Returns
from dsbuild.reading.windows.sampling import Sampling

_ROW_TYPES = {
    **dict.fromkeys(("is_first", "is_last", "is_terminal", "valid"), np.dtype(np.bool_)),
    "step": np.dtype(np.int64),
    "return_to_go": np.dtype(np.float32),
}
"""The other reserved keys have one int64 for a whole window."""


class _Rows(NamedTuple):
    """Where the rows of some windows lie in their episodes. Each array is `(windows, length)`."""

    spaced: StepNumbers
    """Evenly spaced, and so beyond the episode's ends in padding."""
    shown: StepNumbers
    """The frame that a row shows, which is the nearest stored one."""
    valid: NDArray[np.bool_]


class Gatherer:
    """The windows of one of a mixture's datasets, with these keys."""

    def __init__(
        self,
        mixture: Mixture,
        dataset: int,
        sampling: Sampling,
        keys: Sequence[str],
        discount: float,
    ) -> None:
        self.source = source = mixture.sources[dataset]
        self._dataset, self._sampling, self._extents = dataset, sampling, source.episode_extents()
        self._offsets = np.arange(0, sampling.span, sampling.frame_skip) - sampling.lead
        """How far each row lies from the frame by which its window is numbered."""
        self._policies = np.array([mixture.policies.index(label) for label in source.policies])
        self._providers = source.providers(key for key in keys if key not in RESERVED_KEYS)
        self._returns = (
            Returns(source.steps, source.index, discount) if "return_to_go" in keys else None
        )
        self.columns = {key: self._column(key) for key in keys}
        """The type and the shape of each key in one window."""
        self.decoded_keys = [k for p, own in self._providers if not p.is_random_access for k in own]
        self.is_random_access = not self.decoded_keys
        self.is_remote = source.folder.storage.is_remote and source.cache is None

    def prepare(self, chosen: NDArray[np.bool_]) -> None:
        """Get ready to read these episodes: fill the cache, or refuse an unfinished column."""
        episodes = None if chosen.all() else np.flatnonzero(chosen)
        for provider, keys in self._providers:
            provider.prepare(keys, episodes)

    def gather(self, starts: FrameNumbers, out: Rows) -> None:
        """Fill each `out[key][i]` with the window that `starts[i]` numbers."""
        episodes, rows = self._locate(starts)
        of_frames = {}
        for key, values in out.items():
            if key in RESERVED_KEYS:
                values[...] = self._worked_out(key, episodes, rows)
            elif key in STEP_COLUMNS:
                self._gather_steps(key, episodes, rows.spaced, values)
                if self._sampling.pad:  # The receipts also have the steps of a dropped tail.
                    alignment = self._sampling.indexing.alignments[key]
                    values[~rows.valid] = alignment.filler(self.source.info)
            else:
                of_frames[key] = values
        # Last, since the receipts that were read by now also have the records' digests.
        self.source.gather(self._extents.origins.take(episodes)[:, None] + rows.shown, of_frames)

    def frames(self, starts: FrameNumbers) -> FrameNumbers:
        """The frame that each row of these windows shows."""
        episodes, rows = self._locate(starts)
        return self._extents.origins.take(episodes)[:, None] + rows.shown

    def _locate(self, starts: FrameNumbers) -> tuple[EpisodeNumbers, _Rows]:
        episodes = self._extents.origins.searchsorted(starts, "right") - 1
        return episodes, self._rows(episodes, starts - self._extents.origins[episodes])

    def _rows(self, episodes: EpisodeNumbers, starts: StepNumbers) -> _Rows:
        sampling, spaced = self._sampling, starts[:, None] + self._offsets
        if not sampling.pad:
            return _Rows(spaced, spaced, np.ones(spaced.shape, np.bool_))
        last = self._extents.lengths[episodes, None] - 1
        # A skip that passes an end of the episode lands there. If a tail was dropped, or the ending
        # is unknown, the last stored frame is not where the skip's actions led.
        is_whole = last == self.source.index.lengths[episodes, None]
        is_whole &= self.source.info.has("endings")
        valid = (-sampling.margin <= spaced) & (spaced <= last + sampling.margin * is_whole)
        return _Rows(spaced, np.minimum(np.maximum(spaced, 0), last), valid)

    def _gather_steps(
        self, key: str, episodes: EpisodeNumbers, rows: StepNumbers, out: NDArray[Any]
    ) -> None:
        """A row has the steps up to the next row's frame, or else those since the row before."""
        skip, alignment = self._sampling.frame_skip, self._sampling.indexing.alignments[key]
        if skip == 1:
            self.source.steps.gather_aligned(key, alignment, episodes, rows - alignment.shift, out)
            return
        steps = rows[:, :1] - alignment.shift * skip + np.arange(rows.shape[1] * skip)
        if key == "actions":
            each = out.reshape(*steps.shape, *out.shape[3:])
            self.source.steps.gather_aligned(key, alignment, episodes, steps, each)
            return
        rewards = np.empty((*rows.shape, skip), out.dtype)
        self.source.steps.gather_aligned(
            key, alignment, episodes, steps, rewards.reshape(steps.shape)
        )
        no_step = np.isnan(rewards).all(axis=-1)  # a dummy row, which stays one
        out[...] = np.where(no_step, rewards[..., 0], np.nansum(rewards, axis=-1))

    def _worked_out(self, key: str, episodes: EpisodeNumbers, rows: _Rows) -> Any:
        """A reserved key's values."""
        source = self.source
        match key:
            case "dataset_index":
                return self._dataset
            case "episode_index":
                return episodes
            case "start_step":
                return rows.spaced[:, 0]
            case "step":
                return rows.shown
            case "valid":
                return rows.valid
            case "is_first":
                return rows.valid & (rows.shown == 0)
            case "is_last":
                return rows.valid & (rows.shown == source.index.lengths.take(episodes)[:, None])
            case "is_terminal":
                terminated = source.steps.load(episodes)["terminated"].take(episodes)
                ends = np.where(terminated, source.index.lengths.take(episodes), -1)
                return rows.valid & (rows.shown == ends[:, None])
            case "level_seed":
                return source.steps.load(episodes)["level_seed"][episodes]
            case "policy_index":
                return self._policies[source.index.episodes["policy"][episodes]]
            case "outcome_index":
                return source.index.episodes["outcome"][episodes]
        assert self._returns
        return self._returns.at(episodes, source.index.origins[episodes, None] + rows.shown)

    def _column(self, key: str) -> Column:
        length, skip = self._sampling.length, self._sampling.frame_skip
        if key in _ROW_TYPES:
            return Column(_ROW_TYPES[key], (length,))
        if key in RESERVED_KEYS:
            return Column(np.dtype(np.int64), ())
        dtype, shape = self.source.provider(key).columns[key]
        rows = (length, skip) if key == "actions" and skip > 1 else (length,)
        return Column(dtype, (*rows, *shape))
