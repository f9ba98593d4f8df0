"""One dataset's windows in a batch: from where its windows start to their rows, key by key."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dsbuild.format.columns import STEP_COLUMNS, Column
from dsbuild.reading.sources.mixture import Mixture, common_keys
from dsbuild.reading.sources.provider import EpisodeNumbers, FrameNumbers, StepNumbers
from dsbuild.reading.sources.rows import RESERVED_KEYS, Rows, default_keys
from dsbuild.reading.sources.source import Source
from dsbuild.reading.sources.steps import Returns
from dsbuild.reading.windows.starts import Sampling
from dsbuild.system.arguments import Names, known
from dsbuild.system.errors import UsageError

_ROW_TYPES = {
    **dict.fromkeys(("is_first", "is_last", "is_terminal", "valid"), np.dtype(np.bool_)),
    "step": np.dtype(np.int64),
    "return_to_go": np.dtype(np.float32),
}
"""The other reserved keys have one int64 for a whole window."""


class _RowSteps(NamedTuple):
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
        self._dataset, self._sampling = dataset, sampling
        self._extents = source.index.episode_extents()
        self._offsets = np.arange(0, sampling.span, sampling.frame_skip) - sampling.lead
        """How far each row lies from the frame by which its window is numbered."""
        self._policies = np.array([mixture.policies.index(label) for label in source.policies])
        self._returns = (
            Returns(source.steps, source.index, discount) if "return_to_go" in keys else None
        )
        self.columns = {key: self._column(key) for key in keys}
        """The type and the shape of each key in one window."""
        self._frame_keys = [key for key in keys if key not in (*RESERVED_KEYS, *STEP_COLUMNS)]
        self.decoded_keys = [k for k in self._frame_keys if source.provider(k) is source.decoder]
        self.is_remote = source.folder.storage.is_remote and source.cache is None

    def prepare(self, chosen: NDArray[np.bool_]) -> None:
        """Get ready to read these episodes: fill the cache, or refuse an unfinished column."""
        if any(key in STEP_COLUMNS for key in self.columns):
            self.source.steps.allocate()
        self.source.prepare(self._frame_keys, None if chosen.all() else np.flatnonzero(chosen))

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

    def _locate(self, starts: FrameNumbers) -> tuple[EpisodeNumbers, _RowSteps]:
        episodes = self._extents.origins.searchsorted(starts, "right") - 1
        sampling, first_steps = self._sampling, starts - self._extents.origins[episodes]
        spaced = first_steps[:, None] + self._offsets
        if not sampling.pad:
            return episodes, _RowSteps(spaced, spaced, np.ones(spaced.shape, np.bool_))
        last = self._extents.lengths[episodes, None] - 1
        # A skip that passes an end of the episode lands there. If a tail was dropped, or the ending
        # is unknown, the last stored frame is not where the skip's actions led.
        is_whole = last == self.source.index.lengths[episodes, None]
        is_whole &= self.source.info.has("endings")
        valid = (-sampling.margin <= spaced) & (spaced <= last + sampling.margin * is_whole)
        return episodes, _RowSteps(spaced, np.minimum(np.maximum(spaced, 0), last), valid)

    def _gather_steps(
        self, key: str, episodes: EpisodeNumbers, rows: StepNumbers, out: NDArray[Any]
    ) -> None:
        """A row has the steps up to the next row's frame, or else those since the row before."""
        skip, alignment = self._sampling.frame_skip, self._sampling.indexing.alignments[key]
        if skip == 1:
            self.source.steps.gather(key, alignment, episodes, rows - alignment.shift, out)
            return
        steps = rows[:, :1] - alignment.shift * skip + np.arange(rows.shape[1] * skip)
        if key == "actions":
            each = out.reshape(*steps.shape, *out.shape[3:])
            self.source.steps.gather(key, alignment, episodes, steps, each)
            return
        rewards = np.empty((*rows.shape, skip), out.dtype)
        self.source.steps.gather(key, alignment, episodes, steps, rewards.reshape(steps.shape))
        no_step = np.isnan(rewards).all(axis=-1)  # a dummy row, which stays one
        out[...] = np.where(no_step, rewards[..., 0], np.nansum(rewards, axis=-1))

    def _worked_out(self, key: str, episodes: EpisodeNumbers, rows: _RowSteps) -> Any:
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
        holder = self.source.steps if key in STEP_COLUMNS else self.source.provider(key)
        dtype, shape = holder.columns[key]
        rows = (length, skip) if key == "actions" and skip > 1 else (length,)
        return Column(dtype, (*rows, *shape))


def settle_keys(wanted: Names, sources: Sequence[Source]) -> list[str]:
    """The keys of the windows. Raises `UsageError` unless every source has those that are named."""
    if wanted is None:
        return _default_keys(sources)
    keys = [wanted] if isinstance(wanted, str) else list(dict.fromkeys(wanted))
    choices = common_keys(sources)
    if not keys:
        raise UsageError(f"keys is empty; choose from {', '.join(choices)}")
    if any(key not in choices for key in keys):  # Only then are the columns' folders listed.
        choices = common_keys(sources, with_derived=True)
    for key in (key for key in keys if key not in choices):
        lacking = [s for s in sources if key not in common_keys([s], with_derived=True)]
        if not lacking:
            raise UsageError(f"the datasets have {key!r} in different types or shapes")
        if len(lacking) < len(sources):
            raise UsageError(f"{key!r} is missing from {lacking[0]}, and only others have it")
    known("key", keys, choices)
    return keys


def _default_keys(sources: Sequence[Source]) -> list[str]:
    """Those that all the sources give by default. Actions and rewards never go without a word."""
    defaults = [default_keys(source.info) for source in sources]
    keys = [key for key in common_keys(sources) if all(key in own for own in defaults)]
    for fact in ("actions", "rewards"):
        lacking = [source for source in sources if not source.info.has(fact)]
        if 0 < len(lacking) < len(sources):
            problem = (
                f"{lacking[0].folder} has no {fact}, so this mixture's windows can't have any.\n"
                f"Pass `keys={keys}` to do without them, or leave that dataset out."
            )
            if fact == "actions":
                raise UsageError(problem)
            warnings.warn(problem, stacklevel=1)
    return keys
