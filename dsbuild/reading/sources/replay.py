"""The provider that needs no shards: it draws frames by playing the receipts' actions."""

import contextlib
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from dsbuild.engines.backends import warm_up_for
from dsbuild.engines.interface import Rollout
from dsbuild.format import records
from dsbuild.format.chunks import chunk_of, num_rows
from dsbuild.format.columns import Arrays, frame_columns_of, omitted_entities, rows_per_piece
from dsbuild.format.episodes import Trajectory
from dsbuild.format.frozen import FrozenSpec
from dsbuild.play.playback import (
    DivergenceError,
    FramesInMemory,
    Playback,
    require_engine,
    shared_playback,
)
from dsbuild.reading.sources.provider import FrameNumbers, Piece, scatter
from dsbuild.reading.sources.receipts import Receipts
from dsbuild.reading.sources.split_shards import SplitShards
from dsbuild.spec import Spec
from dsbuild.spec.environment import Actions
from dsbuild.system.errors import DataError

_Modules: TypeAlias = tuple[str, ...]
_allowed_before = WeakKeyDictionary[Receipts, _Modules]()
"""The imports with which each split's engine was found usable. Finding out can take a second."""


class Replay:
    """It plays each episode once, and draws only what is asked.

    Each reward and ending on the way is checked against the receipt. Where the engine's frames can
    differ all the same, it draws whole chunks, and checks those against their digests.
    """

    def __init__(
        self, receipts: Receipts, spec: Spec, drawing: Mapping[str, Any], allowed: Iterable[str]
    ) -> None:
        """`drawing` replaces fields of `spec`, which may differ from the stored one already."""
        require_engine(receipts.folder, receipts.frozen, allowed)
        self._receipts = receipts
        self.drawn: FrozenSpec = receipts.frozen.with_spec(spec.redrawn(drawing))
        """The dataset as it would be if it had been built with this drawing."""
        self.columns = frame_columns_of(self.drawn.environment)
        if "render_size" in drawing and "resize" not in drawing and (size := spec.resize):
            warnings.warn(
                f"{receipts.folder} was built with resize {size[0]}x{size[1]}, which still applies "
                "after render_size. Give resize too for frames of another size.",
                stacklevel=1,
            )
        self._shards = SplitShards(receipts.folder, receipts.summary.files, 0)
        self._load_engine, self._loaded_in = warm_up_for(self.drawn.spec), 0
        self.warm_up()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_loaded_in": 0}

    def warm_up(self) -> None:
        """Load the engine in this process, so that those forked from it share its pictures."""
        if self._loaded_in != os.getpid():
            self._load_engine()
            self._loaded_in = os.getpid()

    def gather(self, frames: FrameNumbers, out: Arrays) -> None:
        self.warm_up()
        index, spec = self._receipts.index, self.drawn.spec
        if spec.capabilities.frames_can_differ:
            scatter(frames, index.chunk_holding, partial(map, self._draw_checked), out)
            return
        episodes = index.episodes_of(wanted := np.unique(frames))
        steps = wanted - index.origins[episodes]
        # A piece is consecutive frames of one episode, and no larger than a chunk.
        most = min(spec.chunk_size, rows_per_piece(self.drawn.environment))
        first = np.flatnonzero(np.append(True, np.diff(wanted) > 1) | (steps % most == 0))
        counts, origins = np.diff(first, append=len(wanted)), wanted[first]

        def holding(frame: int) -> Piece:
            number = int(origins.searchsorted(frame, "right")) - 1
            return Piece(origins.item(number), counts.item(number), episodes.item(first[number]))

        scatter(frames, holding, partial(map, self._draw), out)

    def _draw(self, piece: Piece) -> Arrays:
        start = piece.origin - self._receipts.index.origins.item(piece.episode)
        frames = _DrawnFrames(
            self._receipts, self.drawn.spec, self._receipts.trajectory(piece.episode)
        )
        columns = frames.read(start, start + piece.length)
        if omitted_entities(columns):
            problem = f"some frames of {self._receipts} show more entities than a row holds"
            warnings.warn(f"{problem}; see `num_entities`", stacklevel=1)
        return columns

    def _draw_checked(self, piece: Piece) -> Arrays:
        """A chunk whose frames have the stored digest when they are scaled to the stored size."""
        receipts, index = self._receipts, self._receipts.index
        spec, wanted = receipts.frozen.spec, self.drawn.spec
        start = piece.origin - index.origins.item(piece.episode)
        number = piece.record - index.first_chunks.item(piece.episode)
        span, trajectory = range(start, start + piece.length), receipts.trajectory(piece.episode)
        # Both sizes come from one drawing, as the environment may not give the same one twice.
        drawn = spec if spec.resize == wanted.resize else spec.model_copy(update={"resize": None})
        columns = _DrawnFrames(receipts, drawn, trajectory).read(span.start, span.stop)
        frames = FramesInMemory(columns, first=start)
        episode = trajectory.with_frames(frames.resized(spec.resize))
        chunk = chunk_of(
            episode, spec, receipts.frozen.environment, number, span, num_rows(span, spec)
        )
        if [records.digest(chunk)] != receipts.digests(*self._shards.locate(piece.record), 1):
            raise DataError(
                f"played again, episode {piece.episode} of {receipts} has other frames than were "
                f"stored, so {spec.env} is not deterministic, or has changed"
            )
        if spec.env_options != wanted.env_options:  # Only a deterministic engine has other looks.
            return self._draw(piece)
        return frames.resized(wanted.resize).columns


class _DrawnFrames(NamedTuple):
    """A `FrameSource` that plays an episode again."""

    receipts: Receipts
    spec: Spec
    trajectory: Trajectory

    def read(self, start: int, stop: int) -> Arrays:
        with _playback(self.receipts, self.spec) as playback:
            return playback.read(self.trajectory, start, stop)


def play_branch(
    receipts: Receipts, spec: Spec, episode: int, step: int, actions: Actions, allowed: _Modules
) -> Rollout:
    """What would have followed from one of an episode's frames, had these actions been taken."""
    if _allowed_before.get(receipts) != allowed:
        require_engine(receipts.folder, receipts.frozen, allowed)
        _allowed_before[receipts] = allowed
    with _playback(receipts, spec) as playback:
        return playback.branch(receipts.trajectory(episode), step, actions)


@contextlib.contextmanager
def _playback(receipts: Receipts, spec: Spec) -> Iterator[Playback]:
    """An episode that goes differently in it raises `DataError`."""
    with shared_playback(spec) as playback:
        try:
            yield playback
        except DivergenceError as error:
            raise DataError(
                f"in {receipts}, {error}\n`dsbuild validate {receipts.folder.quoted} --depth "
                "replay` finds all such episodes."
            ) from None
