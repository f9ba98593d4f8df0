"""Playing stored actions again: to draw any of an episode's frames, or other futures of them."""

import contextlib
import operator
import os
import shlex
import threading
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from dsbuild.engines.backends import backend, copies_are_independent, open_renderer
from dsbuild.engines.interface import Rollout, scaled
from dsbuild.format.columns import Arrays
from dsbuild.format.document import differing_keys
from dsbuild.format.episodes import EpisodeEntry, PlayedEpisode, Trajectory
from dsbuild.format.folder import Folder
from dsbuild.format.frozen import FrozenSpec, stored_info
from dsbuild.format.layout import SPEC
from dsbuild.spec import Spec
from dsbuild.spec.environment import Actions
from dsbuild.spec.episode import CUT, TIMEOUT, Ending
from dsbuild.spec.model import REDRAWN_FIELDS
from dsbuild.system.errors import DataError, RunError, UsageError


class DivergenceError(RunError):
    """A replay that did not give what is recorded."""

    @classmethod
    def of(cls, index: int, problem: str) -> Self:
        return cls(
            f"episode {index} went differently when its actions were played again: {problem}"
        )


class Playback:
    """An engine that plays trajectories again, and draws them as a spec stores its frames.

    It goes on from where it is, if it can, so reading in order plays each step once. It raises
    `DivergenceError` if a reward or an ending on the way is not the trajectory's.
    """

    def __init__(self, spec: Spec) -> None:
        self._spec, self._engine = spec, open_renderer(spec)
        self._level_seed: int | None = None
        """The level being played, or None if the engine left the trajectory or was interrupted."""
        self._taken: Actions = np.empty(0)
        self._ending: Ending | None = None

    def read(self, trajectory: Trajectory, start: int, stop: int) -> Arrays:
        """The frame columns of frames `start` to `stop - 1`."""
        rollout = self.branch(trajectory, start, trajectory.actions[start : stop - 1])
        self._arrive(trajectory, start, stop - 1, rollout.rewards, rollout.ending)
        return rollout.columns

    def branch(self, trajectory: Trajectory, step: int, actions: Actions) -> Rollout:
        """Frame `step`, and those to which other actions lead from there."""
        self.seek(trajectory, step)
        self._level_seed = None
        if self._ending:
            return self._engine.record([])._replace(ending=self._ending)
        return self._engine.record(as_list(actions))

    def seek(self, trajectory: Trajectory, step: int) -> None:
        """Play up to frame `step`, and draw nothing."""
        at, level_seed, self._level_seed = len(self._taken), self._level_seed, None
        is_on_the_way = level_seed == trajectory.level_seed and at <= step
        if not (is_on_the_way and np.array_equal(self._taken, trajectory.actions[:at])):
            self._engine.start(trajectory.level_seed)
            at, self._ending = 0, None
        rewards: list[float] = []
        ending = self._ending
        if at < step and not ending:
            rewards, ending = self._engine.skip(as_list(trajectory.actions[at:step]))
        self._arrive(trajectory, at, step, np.array(rewards, np.float32), ending)

    def episode(self, trajectory: Trajectory) -> PlayedEpisode:
        """The trajectory with its frames, which are drawn when they are read."""
        may_overlap = self._spec.tail == "overlap"
        return trajectory.with_frames(_FramesOnDemand(self, trajectory, may_overlap))

    def replay(self, entry: EpisodeEntry) -> PlayedEpisode:
        """A stored episode. Its steps are checked at least as far as its frames are read."""
        episode = self.episode(entry.trajectory(self._engine.info))
        # An entry holds more than its steps, such as their return.
        if (expected := EpisodeEntry.of(episode, self._engine.info)) != entry:
            keys = ", ".join(differing_keys(entry, expected))
            raise DivergenceError.of(entry.index, f"it differs from its receipt in {keys}")
        self._level_seed = None  # Start anew, so that all of this entry's rewards are checked.
        if fits_in_memory(self._spec):  # Drawing is faster without compression in between.
            return replace(episode, frames=FramesInMemory(self.read(episode, 0, entry.length + 1)))
        return episode

    def close(self) -> None:
        self._engine.close()

    def _arrive(
        self,
        trajectory: Trajectory,
        start: int,
        stop: int,
        rewards: NDArray[np.float32],
        ending: Ending | None,
    ) -> None:
        """Check the steps from frame `start` to frame `stop`, and remember where they led."""
        self._ending = ending
        _check_steps(trajectory, start, stop, rewards, ending or CUT)
        self._level_seed, self._taken = trajectory.level_seed, trajectory.actions[:stop]


def _check_steps(
    recorded: Trajectory, start: int, stop: int, rewards: NDArray[np.float32], ending: Ending
) -> None:
    """Raise `DivergenceError` unless a replay from frame `start` to frame `stop` went as recorded.

    `rewards` and `ending` are the replay's. Its ending is `CUT` if the game is not over. Whether an
    ending was a success is a label that the receipt keeps, and is not compared.
    """
    expected = recorded.rewards[start:stop]
    differs = rewards.view(np.uint32) != expected[: len(rewards)].view(np.uint32)  # also in -0.0
    if len(wrong := np.flatnonzero(differs)):
        step = wrong[0]
        raise DivergenceError.of(
            recorded.index,
            f"step {start + step} gave the reward {rewards[step]:g}, not {expected[step]:g}",
        )
    if stop < recorded.length:
        agrees = ending == CUT
    elif {ending, recorded.ending} == {TIMEOUT, CUT}:
        agrees = False
    else:
        agrees = ending.terminated == recorded.ending.terminated
    if len(rewards) < len(expected) or not agrees:
        end = "was not over" if ending == CUT else f"ended in {ending.outcome}"
        raise DivergenceError.of(
            recorded.index,
            f"it {end} after {start + len(rewards)} steps, where {recorded.ending.outcome} "
            f"after {recorded.length} is recorded",
        )


def fits_in_memory(spec: Spec) -> bool:
    """Whether an episode can be drawn at once. A known game's own frames have at most 74 MB."""
    return bool(spec.game) and not spec.drawing_fields and not spec.resize


class FramesInMemory(NamedTuple):
    """An episode's frames from frame `first` on: a `FrameSource` that copies nothing."""

    columns: Arrays
    first: int = 0

    def read(self, start: int, stop: int) -> Arrays:
        rows = slice(start - self.first, stop - self.first)
        return {name: values[rows] for name, values in self.columns.items()}

    def resized(self, size: tuple[int, int] | None) -> Self:
        """The same frames as a spec with this `resize` stores them. There may be no masks."""
        if size is None or size == self.columns["frames"].shape[1:3]:
            return self
        frames = np.stack([scaled(frame, size) for frame in self.columns["frames"]])
        return self._replace(columns=self.columns | {"frames": frames})


class _FramesOnDemand:
    """A `FrameSource` that draws the frames that are read.

    If reads may overlap, it keeps the latest, because going back means playing from the start.
    """

    def __init__(self, playback: Playback, trajectory: Trajectory, may_overlap: bool) -> None:
        self._playback, self._trajectory, self._may_overlap = playback, trajectory, may_overlap
        self._kept: tuple[range, Arrays] = range(0), {}

    def read(self, start: int, stop: int) -> Arrays:
        span, kept = self._kept
        if span.start <= start < span.stop - 1 < stop:
            new = self._playback.read(self._trajectory, span.stop - 1, stop)
            return {k: np.concatenate([kept[k][start - span.start : -1], new[k]]) for k in new}
        columns = self._playback.read(self._trajectory, start, stop)
        if self._may_overlap:
            self._kept = range(start, stop), columns
        return columns


def as_list(actions: Actions) -> list[Any]:
    """Each action as an engine takes it: an `int`, or a vector of float32."""
    return actions.tolist() if actions.ndim == 1 else list(actions.astype(np.float32))


_engine_fields = operator.attrgetter(
    "env", "engine", "distribution_mode", "observations", "max_episode_length", *REDRAWN_FIELDS
)
_idle: dict[tuple[int, str], list[Playback]] = {}
"""By process, since a forked child can't use its parent's, and by the fields of their engine."""
_can_be_kept: dict[str, bool] = {}
"""By the same fields, whether copies of that engine leave each other alone."""
_turns: dict[int, threading.RLock] = {}
"""By process, the lock under which threads take turns in a user's environments."""


@contextlib.contextmanager
def shared_playback(spec: Spec) -> Iterator[Playback]:
    """A playback that no other thread is using. It is kept for this process's next call.

    Copies of some environments disturb each other, or share NumPy's global generator with the
    caller. Those are not kept, and so play from the episode's start in every call.
    """
    fields = repr(_engine_fields(spec))
    with _turn(spec):
        if fields not in _can_be_kept:
            _can_be_kept[fields] = copies_are_independent(spec, backend(spec).describe(spec))
        idle = _idle.setdefault((os.getpid(), fields), [])
        try:
            playback = idle.pop()
        except IndexError:
            playback = Playback(spec)
        try:
            yield playback
        finally:
            if _can_be_kept[fields]:
                idle.append(playback)
            else:
                playback.close()


def _turn(spec: Spec) -> contextlib.AbstractContextManager[object]:
    """What to hold while using the engine. Many environments draw wrongly in several threads."""
    if spec.game:
        return contextlib.nullcontext()
    return _turns.setdefault(os.getpid(), threading.RLock())


def close_idle_playbacks() -> None:
    """Free what this process's shared playbacks hold, which is 14 MB a game at 1024 pixels."""
    for key in [key for key in list(_idle) if key[0] == os.getpid()]:
        idle = _idle.pop(key, [])
        with contextlib.suppress(IndexError):  # Another thread may be taking one of them.
            while True:
                idle.pop().close()


def require_engine(folder: Folder, frozen: FrozenSpec, allowed: Iterable[str]) -> None:
    """Raises unless this dataset's engine can be used here, with the user's consent."""
    spec, name = frozen.spec, frozen.provenance.engine
    spec.capabilities.require("play", f"playing {folder}")
    module = spec.env_module
    if module and module not in ([allowed] if isinstance(allowed, str) else allowed):
        raise UsageError(
            f"playing the episodes of {folder} would import {module!r}, and dsbuild runs only code "
            f"that you name yourself.\nIf you trust it, add `--allow-import {shlex.quote(module)}`."
        )
    with _turn(spec):
        if not spec.game:  # Its code may have been registered anew, as in a notebook.
            close_idle_playbacks()
        keys, here = environment_changes(frozen), backend(spec).versions(spec)[name]
    if keys:
        raise DataError(
            f"here {spec.env} has another {', '.join(keys)} than {folder.where(SPEC)} records.\n"
            f"Install the versions that its provenance lists."
        )
    if (built := frozen.provenance.engine_version) != here:
        warnings.warn(
            f"{folder} was built with {name} {built!r}, not {here!r}, and may play differently",
            stacklevel=2,
        )


def environment_changes(frozen: FrozenSpec) -> list[str]:
    """The facts about its frames and actions that are not here what they were at the start."""
    spec = frozen.spec
    return differing_keys(frozen.environment, stored_info(backend(spec).describe(spec), spec))
