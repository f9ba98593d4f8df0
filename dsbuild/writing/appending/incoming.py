"""An episode as a user hands it over, as arrays of the stored types. Mistakes are `UsageError`s."""

import math
import re
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dsbuild.engines.interface import scaled
from dsbuild.format.columns import Arrays
from dsbuild.format.episodes import FrameSource, PlayedEpisode
from dsbuild.format.folder import Folder
from dsbuild.format.layout import LOGS
from dsbuild.play.playback import FramesInMemory
from dsbuild.spec.environment import MAX_FRAME_SIDE, RESERVED_NAMES, Frames
from dsbuild.spec.episode import CUT, ENDED, OUTCOMES, UNKNOWN, Ending, Outcome, Rejections
from dsbuild.spec.model import MAX_EPISODE_LENGTH
from dsbuild.system.arguments import known
from dsbuild.system.arrays import as_numpy
from dsbuild.system.errors import UsageError, counted

_MEMORY_BYTES = 64 << 20


@dataclass(frozen=True)
class IncomingFrames:
    """The T + 1 frames of an episode, and its further columns: a `FrameSource`."""

    source: FrameSource
    length: int
    has_last: bool = True
    """If not, the source repeats the frame before it."""
    true_last: Frames | None = None
    """The last frame as replay drew it, which takes the place of the source's."""
    columns: Arrays = field(default_factory=dict)

    def read(self, start: int, stop: int) -> Arrays:
        frames = np.ascontiguousarray(self.source.read(start, stop)["frames"])
        if stop > self.length and self.true_last is not None:
            frames = np.concatenate([frames[:-1], self.true_last[None]])
        return {"frames": frames} | {key: rows[start:stop] for key, rows in self.columns.items()}


@dataclass(frozen=True)
class IncomingEpisode:
    frames: IncomingFrames
    steps: Arrays
    """Its actions and rewards, as far as it has any."""
    ending: Ending
    level_seed: int
    policy: str
    text: str

    @property
    def arrays(self) -> Arrays:
        """Its steps, and the first row of each other column."""
        return self.frames.read(0, 1) | self.steps

    def played(self, index: int, diverges: bool) -> PlayedEpisode:
        """As the shards take it, with zeros for the steps that it lacks."""
        length = self.frames.length
        return PlayedEpisode(
            index,
            self.level_seed,
            self.policy,
            self.steps.get("actions", np.zeros(length, np.int64)),
            self.steps.get("rewards", np.zeros(length, np.float32)),
            self.ending,
            Rejections(),
            self.frames,
            text=self.text,
            diverges=diverges,
        )


def spool_in(folder: Folder) -> IO[bytes]:
    """Where an episode's frames wait: in memory, or beside the dataset if they are many.

    The system's temporary folder is often small, or is itself in memory.
    """
    return tempfile.SpooledTemporaryFile(_MEMORY_BYTES, dir=folder.where(LOGS))


class _SpooledFrames(NamedTuple):
    """A `FrameSource` over a spool."""

    file: IO[bytes]
    shape: tuple[int, ...]

    def read(self, start: int, stop: int) -> Arrays:
        self.file.seek(start * (size := math.prod(self.shape)))
        pixels = self.file.read((stop - start) * size)
        return {"frames": np.frombuffer(pixels, np.uint8).reshape(-1, *self.shape)}


def take_frames(given: Any, size: tuple[int, int] | None, spool: IO[bytes]) -> IncomingFrames:
    """Use up the frames, and copy each before the next is asked for."""
    if isinstance(given, np.ndarray) and given.dtype != object:
        if given.ndim != 4 or not len(given):
            raise UsageError(f"frames should have the shape (T + 1, H, W, 3), not {given.shape}")
        if _frame(given[0], 0, size).shape == given.shape[1:]:
            _require_storable(len(given))
            return IncomingFrames(FramesInMemory({"frames": given}), len(given) - 1)
    if not isinstance(given, Iterable):
        raise UsageError(f"frames should be an array or an iterator, not {type(given).__name__}")

    spooled: _SpooledFrames | None = None
    has_last = True
    for number, item in enumerate(given):
        _require_storable(number + 1)
        if has_last and item is not None:
            frame = _frame(item, number, size)
        elif has_last and spooled:
            frame, has_last = spooled.read(number - 1, number)["frames"][0], False
        else:
            raise UsageError("only an episode's last frame may be None, and not its first")
        spooled = spooled or _SpooledFrames(spool, frame.shape)
        if frame.shape != (shape := spooled.shape):
            problem = f"frame {number} has the shape {frame.shape}, and the first has {shape}"
            raise UsageError(f"{problem}. With `resize`, frames may have any size.")
        spool.write(frame.tobytes())
    if spooled is None:
        raise UsageError("the episode has no frames")
    return IncomingFrames(spooled, number, has_last)


def _frame(given: Any, number: int, size: tuple[int, int] | None) -> Frames:
    frame = _array_of(given, f"frame {number}")
    if frame.dtype != np.uint8:
        raise UsageError(f"frame {number} is {frame.dtype}; it should be uint8, from 0 to 255")
    if frame.ndim != 3 or frame.shape[2] != 3 or not frame.size:
        raise UsageError(f"frame {number} has the shape {frame.shape}; it should be (H, W, 3), RGB")
    if not size and max(frame.shape) > MAX_FRAME_SIDE:
        raise UsageError(f"frame {number} has a side above {MAX_FRAME_SIDE} pixels; give `resize`")
    return scaled(np.ascontiguousarray(frame), size) if size else frame


def _require_storable(frames: int) -> None:
    if frames > MAX_EPISODE_LENGTH + 1:
        raise UsageError(f"an episode has at most {MAX_EPISODE_LENGTH:,} steps; divide this one")


def _array_of(given: Any, name: str) -> NDArray[Any]:
    try:
        array = as_numpy(given)
    except (TypeError, ValueError, RuntimeError):
        raise UsageError(f"{name} should be an array of numbers, with rows of one shape") from None
    if array.dtype.kind not in "biuf" or array.itemsize > 8:
        raise UsageError(f"{name} should be an array of numbers, not of {array.dtype}")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def steps_of(given: Any, name: str, length: int) -> NDArray[Any]:
    """The actions or the rewards, as float32 if they are not whole numbers."""
    array = _array_of(given, name)
    if array.shape[:1] != (length,) or array.ndim > (2 if name == "actions" else 1):
        advice = ""
        if array.shape[:1] == (length + 1,):
            advice = " If the frame after the last action is not known, give None for it."
        raise UsageError(
            f"{name} has the shape {array.shape}, but {counted(length + 1, 'frame')} need "
            f"{length:,} {name}, one for each step between two frames.{advice}"
        )
    if array.dtype.kind == "f" or name == "rewards":
        with np.errstate(over="ignore"):
            array = array.astype(np.float32)
        if not (is_finite := np.isfinite(array)).all():
            step = np.argwhere(~is_finite)[0, 0]
            raise UsageError(f"{name[:-1]} {step} is {array[step]}, which is not finite")
    return array


def columns_of(given: Mapping[str, Any] | None, length: int) -> Arrays:
    if given is None:
        return {}
    if not hasattr(given, "items"):
        raise UsageError(f"columns should be a dict of arrays, not {type(given).__name__}")
    columns = {}
    for name, values in given.items():
        if not (isinstance(name, str) and re.fullmatch(r"\w[\w.:-]{0,99}", name)):
            raise UsageError(f"a column's name has letters, digits and _.:-, unlike {name!r}")
        if name in (*RESERVED_NAMES, "text"):
            raise UsageError(f"the name {name!r} is taken by one of dsbuild's own keys")
        columns[name] = array = _array_of(values, f"the column {name!r}")
        if array.shape[:1] != (length + 1,) or not array.size or array.ndim > 8:
            raise UsageError(
                f"the column {name!r} has the shape {array.shape}; it needs a row for each of the "
                f"{counted(length + 1, 'frame')}"
            )
    return columns


def ending_of(terminated: bool | None, outcome: Outcome | None) -> Ending:
    known("outcome", outcome, OUTCOMES)
    if outcome is None:
        return UNKNOWN if terminated is None else ENDED if terminated else CUT
    by_game = outcome in ("success", "failure", "ended")
    if terminated and not by_game:
        raise UsageError(f"an episode with the outcome {outcome} can't be `terminated` by its game")
    return Ending(outcome, by_game if terminated is None else bool(terminated))


def checked_text(name: str, text: str, fewest: int, most: int) -> str:
    if not isinstance(text, str) or not fewest <= len(text) <= most:
        raise UsageError(f"{name} should be a str of {fewest} to {most:,} characters: {text!r:.80}")
    if re.search("[\0\ud800-\udfff]", text):
        raise UsageError(f"{name} holds a null character or invalid Unicode: {text!r:.80}")
    return str(text)
