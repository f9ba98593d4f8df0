"""`RecordEpisodes`: a Gymnasium wrapper that hands whatever is played to a `Writer`."""

import contextlib
import copy
import multiprocessing.util
import os
import signal
import sys
import tempfile
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, SupportsFloat, TypeAlias, cast

import gymnasium
import numpy as np
from gymnasium.utils import RecordConstructorArgs

from dsbuild.engines.gym.engine import Env, ending_of, one_number
from dsbuild.engines.gym.observations import (
    INFO,
    Observable,
    chosen,
    info_parts_in,
    observed_parts,
    rendered_part,
)
from dsbuild.engines.gym.observer import Observer, names_in_info
from dsbuild.engines.gym.spaces import (
    CannotStoreError,
    NotAPictureError,
    action_encoder,
    action_fields,
)
from dsbuild.engines.procgen_env import ProcgenEnv
from dsbuild.format.columns import Arrays
from dsbuild.format.folder import Folder
from dsbuild.format.foreign import UNKNOWN_NAME
from dsbuild.format.layout import LOGS
from dsbuild.spec.environment import Action
from dsbuild.spec.episode import CUT, SPLITS, Ending, Split
from dsbuild.spec.model import EXTERNAL_PREFIX, MAX_EPISODE_LENGTH
from dsbuild.spec.values import parse_observations
from dsbuild.system.arguments import known
from dsbuild.system.errors import UsageError
from dsbuild.system.failures import public
from dsbuild.system.signals import uninterrupted
from dsbuild.writing.writer import Writer

_Step: TypeAlias = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]


class RecordEpisodes(gymnasium.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Stores every episode of one environment in a dataset. Put it beneath your own wrappers.

    `observations` names what to keep, as in a build, and `fields` are a `Writer`'s. Readers get
    the episodes once it is closed, or the program has ended.
    """

    @public
    def __init__(
        self,
        env: Env,
        path: str | os.PathLike[str],
        *,
        split: Split = "train",
        policy: str = UNKNOWN_NAME,
        observations: str | Iterable[str] = (),
        **fields: Any,
    ) -> None:
        if not isinstance(env, gymnasium.Env):
            raise UsageError(
                f"RecordEpisodes wraps one gymnasium.Env, and not a {type(env).__name__}. In a "
                "vector environment, wrap each of its environments, with a folder for each."
            )
        known("split", split, SPLITS)
        path = str(Folder.at(path).absolute())
        names = cast(list[str], parse_observations(observations))
        labels: dict[str, Any] = {"split": split, "policy": policy}
        RecordConstructorArgs.__init__(self, path=path, observations=names, **labels, **fields)
        super().__init__(env)
        self._open = partial(_Recorder, env, path, names, labels, fields)
        # A vector environment makes one more copy than it plays, so the folder waits for a reset.
        self._recorder: _Recorder | None = None

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        with self._cut_on_failure():
            if self._recorder:
                self._recorder.finish(CUT)
            observation, info = self.env.reset(**arguments)
            if not self._recorder:
                self._recorder = self._open()
                self._close_recorder = _closing_once(self, self._recorder.close)
            self._recorder.start(observation, info)
        return observation, info

    def step(self, action: Any) -> _Step:
        if not (self._recorder and self._recorder.is_running):
            warnings.warn("steps outside an episode are not recorded; call reset", stacklevel=1)
            return self.env.step(action)
        with self._cut_on_failure():
            stored = self._recorder.encode(action)  # The environment may modify it.
            self._recorder.add_step(stored, step := self.env.step(action))
        return step

    def close(self) -> None:
        with contextlib.closing(self.env), self._cut_on_failure():
            if self._recorder:
                self._recorder = None
                self._close_recorder()

    @contextlib.contextmanager
    def _cut_on_failure(self) -> Iterator[None]:
        """An episode that went on after a step was lost would not be true."""
        try:
            yield
        except BaseException as error:
            if self._recorder:
                self._recorder.finish(CUT)
            if isinstance(error, CannotStoreError):
                raise UsageError(f"{_name_of(self.env)} can't be recorded: {error}") from None
            raise


class _Recorder:
    """An open `Writer`, and the episode that is running, whose frames wait in a temporary file."""

    def __init__(
        self,
        env: Env,
        path: str,
        names: Sequence[str],
        labels: Mapping[str, Any],
        fields: dict[str, Any],
    ) -> None:
        self._env, self._labels = env, labels
        # A build learns the types in `info` from a trial. Here, the first episode has to show them.
        self._in_info = names_in_info(names, observed_parts(env))
        self._entries: list[Observable] = []
        others = [name for name in names if name not in self._in_info]
        self._observer = observer = Observer(env, others, partial(_rendering, env))
        observer.warn_of_what_is_left_out(_name_of(env))
        fields = action_fields(env) | _described(env, observer.pixels.frame_shape) | fields
        self._writer = Writer(path, **fields)
        self.encode = action_encoder(env.action_space, fields)
        self._row = np.dtype(
            [("frames", np.uint8, observer.pixels.frame_shape)]
            + [(column.name, column.dtype, column.shape) for column in observer.columns]
        )
        # The system's temporary folder is often small, or is itself in memory.
        self._file = tempfile.TemporaryFile(dir=Folder.at(path).where(LOGS))  # noqa: SIM115
        self.is_running = False

    def start(self, observation: Any, info: Mapping[str, Any]) -> None:
        self._file.seek(0)
        self._steps: list[tuple[Action, float]] = []
        self._infos: list[Mapping[str, Any]] = []
        has_level = isinstance(self._env.unwrapped, ProcgenEnv)
        self._level = info.get("level_seed") if has_level else None
        self._text = self._observer.text_in(observation)
        self._add_row(observation, info)
        self.is_running = True

    def add_step(self, action: Action, step: _Step) -> None:
        observation, reward, terminated, truncated, info = step
        self._add_row(observation, info)
        self._steps.append((action, one_number(reward)))
        if terminated or truncated:
            self.finish(ending_of(bool(terminated), bool(truncated), info) or CUT)
        elif len(self._steps) == MAX_EPISODE_LENGTH:
            self.finish(CUT)
            self.start(observation, info)

    def finish(self, ending: Ending) -> None:
        """Write the running episode, if it has a step."""
        with uninterrupted():
            was_running, self.is_running = self.is_running, False
            if not (was_running and self._steps):
                return
            self._observer.check_brightness(_name_of(self._env))
            actions, rewards = map(np.array, zip(*self._steps, strict=True))
            self._file.seek(0)
            rows = np.memmap(self._file, self._row, "r", shape=len(actions) + 1)
            columns = {column.name: rows[column.name] for column in self._observer.columns}
            self._file.seek(0)  # Frames that were read through the map would stay in memory.
            read = (np.frombuffer(self._file.read(self._row.itemsize), self._row) for _ in rows)
            self._writer.add(
                (row["frames"][0] for row in read),
                actions,
                rewards,
                terminated=ending.terminated,
                outcome=ending.outcome,
                level_seed=self._level,
                columns=columns | self._info_columns(len(rows)),
                text=self._text,
                **self._labels,
            )

    def close(self) -> None:
        with uninterrupted(), self._file, self._writer:
            self.finish(CUT)

    def _add_row(self, observation: Any, info: Mapping[str, Any]) -> None:
        frame, kept = self._observer.read(self._env, observation, info)
        self._file.write(frame.tobytes() + kept)
        if names := self._in_info:
            # Other entries may be large. Only their names stay, to suggest after a misspelling.
            keys = [k for k in info if any(n == INFO or n.startswith(f"{INFO}.{k}") for n in names)]
            self._infos.append(dict.fromkeys(info) | {k: copy.deepcopy(info[k]) for k in keys})

    def _info_columns(self, count: int) -> Arrays:
        if self._in_info and not self._entries:
            self._entries = chosen(self._in_info, info_parts_in(self._infos))
        return {
            part.column.name: np.stack([part.value({INFO: info}) for info in self._infos[:count]])
            for part in self._entries
        }


def _name_of(env: Env) -> str:
    spec = env.unwrapped.spec
    return spec.id if spec else type(env.unwrapped).__name__


def _described(env: Env, frame_shape: tuple[int, ...]) -> dict[str, Any]:
    """The `Writer`'s fields for the environment. Those of our own games have it check by replay."""
    game = env.unwrapped
    has_own_frames = frame_shape == game.observation_space.shape
    if isinstance(game, ProcgenEnv) and has_own_frames and env.action_space == game.action_space:
        return game.replay_fields
    return {"env": EXTERNAL_PREFIX + _name_of(env)}


def _rendering(env: Env) -> Observable:
    if env.render_mode != "rgb_array":
        raise NotAPictureError("it was not made with render_mode='rgb_array'")
    return rendered_part(env.render())


def _closing_once(owner: object, close: Callable[[], None]) -> Callable[[], None]:
    """A function that closes once, and is called when its owner is collected or the process ends.

    A vector environment's worker runs no `atexit` hook, and gets SIGTERM when its parent ends.
    """
    once = multiprocessing.util.Finalize(None, close, exitpriority=0)
    weakref.finalize(owner, once)  # At exit, this comes before the writer's own.
    is_worker = multiprocessing.parent_process() is not None
    is_free = signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    if is_worker and is_free and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    return once
