"""Playing levels in engines, and keeping their frames, actions and rewards."""

import itertools
import os
import tempfile
from collections.abc import Callable, Iterable, Mapping
from typing import IO, Self

import numpy as np

from dsbuild.engines.backends import backend, copies_are_independent, layout_hasher
from dsbuild.engines.interface import Engine, Observed, scaled
from dsbuild.format.columns import Arrays, Column, frame_columns_of, unpacked
from dsbuild.format.episodes import FrameSource, PlayedEpisode, Trajectory
from dsbuild.format.frozen import stored_info
from dsbuild.play.playback import FramesInMemory, Playback, fits_in_memory
from dsbuild.spec import Spec
from dsbuild.spec.environment import Action, Actions, Frames
from dsbuild.spec.episode import CUT, Ending, Rejections, Split
from dsbuild.spec.levels import layout_splits
from dsbuild.system.errors import RunError
from dsbuild.system.forks import cached_property

MEMORY_BUDGET = 128 << 20


class Recorder:
    """What recordings share: a frame buffer, and as many engines as are in use at once."""

    def __init__(self, spec: Spec, with_frames: bool = True) -> None:
        """Without `with_frames`, its episodes have only actions, rewards and endings."""
        self.spec, self._backend = spec, backend(spec)
        self.info = self._backend.describe(spec)
        """The engine's actions and its own frame shape, before any `resize`."""
        self.keeps_frames = with_frames and not spec.drawing_fields
        """Whether the frames that policies see are kept for the episode's chunks."""
        self.frame_buffer = FrameBuffer(frame_columns_of(stored_info(self.info, spec)))
        self.playback = Playback(spec) if with_frames and spec.drawing_fields else None
        """What draws the stored frames, if they are not those that policies see.

        It draws when a chunk is written, so that no large frame has to wait anywhere.
        """
        self._engines: list[Engine] = []
        self._idle: list[Engine] = []

    @cached_property
    def can_batch(self) -> bool:
        """Whether several recordings may run at once."""
        return copies_are_independent(self.spec, self.info)

    @cached_property
    def split_of_level(self) -> Callable[[int], Split]:
        """A function from a level seed to the split to which that level's layout belongs."""
        layout_of = layout_hasher(self.spec)
        split_of = layout_splits(self.spec, layout_of)
        return lambda level_seed: split_of(layout_of(level_seed))

    def acquire_engine(self) -> Engine:
        """An engine that nothing else uses, until it is released."""
        if not self._idle:
            self._engines.append(self._backend.open_engine(self.spec))
            return self._engines[-1]
        return self._idle.pop()

    def release_engine(self, engine: Engine) -> None:
        self._idle.append(engine)

    def close_idle_engines(self) -> None:
        while self._idle:
            self._engines.remove(engine := self._idle.pop())
            engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.frame_buffer.close()
        if self.playback:
            self.playback.close()
        for engine in self._engines:
            engine.close()


class Recording:
    """One level being played and recorded. `is_watched` says whether a policy needs its frames."""

    def __init__(self, recorder: Recorder, level_seed: int, is_watched: bool) -> None:
        self.level_seed = level_seed
        self.actions: list[Action] = []
        self.rewards: list[float] = []
        self.ending: Ending | None = None
        self._recorder, self._engine = recorder, recorder.acquire_engine()
        self._draws = is_watched or recorder.keeps_frames
        self._max_length, self._resize = recorder.spec.length_limit, recorder.spec.resize
        self._buffered = BufferedFrames(recorder.frame_buffer)
        self._frames: FrameSource = self._buffered
        self._take_frame(self._engine.reset(level_seed))
        self._text = self._engine.text

    def observed(self) -> Observed:
        """The latest observation and `info`. Procgen has only its frame."""
        shape = self._recorder.info.frame_shape
        return self._engine.observed or Observed(np.ndarray(shape, np.uint8, self.frame), {})

    def _take_frame(self, frame: Frames) -> None:
        self.frame = frame.tobytes()
        """The pixels of the latest frame that was drawn."""
        if self._recorder.keeps_frames:
            row = scaled(frame, self._resize).tobytes() if self._resize else self.frame
            observed = self._engine.observed
            self._buffered.append(row + observed.kept if observed else row)

    def step(self, action: Action) -> Ending | None:
        reward, ending = self._engine.act(action)
        if self._draws:
            self._take_frame(self._engine.draw())
        self.actions.append(action)
        self.rewards.append(reward)
        if ending or len(self.actions) == self._max_length:
            self.ending = ending or CUT
        return self.ending

    def follow(self, actions: Iterable[Action]) -> None:
        """Take these actions from the start, up to the one that ends the episode."""
        spec, keeps_frames = self._recorder.spec, self._recorder.keeps_frames
        if keeps_frames and not fits_in_memory(spec):
            for action in actions:
                if self.step(action):
                    return
        planned, taken = itertools.tee(itertools.islice(actions, self._max_length))
        if keeps_frames:
            rollout = self._engine.record(planned)
            self._frames = FramesInMemory(rollout.columns)
            rewards, ending = rollout.rewards.tolist(), rollout.ending
        else:
            rewards, ending = self._engine.skip(planned)
        self.actions += itertools.islice(taken, len(rewards))
        self.rewards += rewards
        self.ending = ending or (CUT if len(self.actions) == self._max_length else None)

    def finish(self, index: int, policy: str, rejected: Rejections) -> PlayedEpisode:
        self._recorder.release_engine(self._engine)
        actions: Actions = np.array(self.actions, self._recorder.info.action_dtype)
        rewards = np.array(self.rewards, np.float32)
        if not np.isfinite(rewards).all():
            raise RunError(f"level {self.level_seed} gave a reward that is not a finite number")
        ending = self.ending or CUT
        trajectory = Trajectory(
            index, self.level_seed, policy, actions, rewards, ending, rejected, text=self._text
        )
        if playback := self._recorder.playback:
            return playback.episode(trajectory)
        return trajectory.with_frames(self._frames)


class FrameBuffer:
    """Where frames wait until their episode is written: in memory up to a budget, then on disk.

    It holds rows for any number of episodes. A row is one frame's bytes of each of the columns.
    """

    def __init__(self, columns: Mapping[str, Column], budget: int = MEMORY_BUDGET) -> None:
        self.columns = columns
        self._row_bytes = sum(column.row_bytes for column in columns.values())
        self._room = budget // self._row_bytes
        self._file: IO[bytes] | None = None
        self._file_size = 0
        self._free_offsets: list[int] = []

    def put(self, row: bytes) -> bytes | int:
        """Store a row. Returns a handle for `get`: the row, or its offset in the file."""
        if self._room:
            self._room -= 1
            return row
        if self._file is None:
            self._file = tempfile.TemporaryFile(prefix="dsbuild-")  # noqa: SIM115
        if not self._free_offsets:
            self._free_offsets.append(self._file_size)
            self._file_size += self._row_bytes
        offset = self._free_offsets.pop()
        try:
            self._file.seek(offset)
            self._file.write(row)
            self._file.flush()
        except OSError as error:
            where = f"frames can't wait in {tempfile.gettempdir()} (set TMPDIR to move them)"
            raise OSError(error.errno, f"{where}: {error.strerror}") from None
        return offset

    def get(self, handle: bytes | int) -> bytes:
        if isinstance(handle, bytes):
            return handle
        assert self._file is not None
        return os.pread(self._file.fileno(), self._row_bytes, handle)

    def release(self, handles: list[bytes | int]) -> None:
        offsets = [handle for handle in handles if isinstance(handle, int)] if self._file else []
        self._free_offsets += offsets
        self._room += len(handles) - len(offsets)

    def close(self) -> None:
        if self._file:
            self._file.close()


class BufferedFrames:
    """One episode's frames: a `FrameSource`. Its space is reused once nothing refers to it."""

    def __init__(self, frame_buffer: FrameBuffer) -> None:
        self._buffer = frame_buffer
        self._handles: list[bytes | int] = []

    def append(self, row: bytes) -> None:
        self._handles.append(self._buffer.put(row))

    def read(self, start: int, stop: int) -> Arrays:
        rows = list(map(self._buffer.get, self._handles[start:stop]))
        return unpacked(rows, self._buffer.columns)

    def __del__(self) -> None:
        self._buffer.release(self._handles)
