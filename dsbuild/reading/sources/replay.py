"""The source that needs no shards: it draws frames by playing the receipts' actions."""

import contextlib
import warnings
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from typing import Any, cast

import numpy as np

from dsbuild.format.columns import Arrays, frame_columns_of, omitted_entities, rows_per_piece
from dsbuild.format.frozen import FrozenSpec
from dsbuild.format.manifest import Manifest
from dsbuild.locations.members import Member
from dsbuild.play.playback import DivergenceError, Playback, shared_playback
from dsbuild.play.requirements import require_engine
from dsbuild.reading.sources.built import BuiltSource
from dsbuild.reading.sources.provider import EpisodeNumbers, FrameNumbers, Piece, scatter
from dsbuild.spec import Spec
from dsbuild.spec.episode import SPLITS, Split
from dsbuild.system.errors import DataError, UsageError


class ReplaySource(BuiltSource):
    """Each reward and ending on the way to a frame is checked against the receipt.

    `spec`, `info` and `manifest` describe what is drawn, and `frozen` what was built.
    """

    def __init__(self, member: Member, manifest: Manifest, drawn: FrozenSpec, split: Split) -> None:
        info = drawn.environment
        changes = {"spec": drawn.spec, "frame_shape": info.frame_shape}
        manifest = manifest.model_copy(update=changes | {"ground_truth": info.ground_truth})
        super().__init__(member, manifest, split)
        self.spec, self.info = drawn.spec, info
        self.decoder = Replay(self)

    def warm_up(self) -> None:
        _load_pictures(self.spec)


class Replay:
    """The provider that draws frames. It plays each episode once, and draws only what is asked."""

    is_random_access = False

    def __init__(self, source: BuiltSource) -> None:
        self._source, self.columns = source, frame_columns_of(source.info)

    def prepare(self, keys: Collection[str], episodes: EpisodeNumbers | None = None) -> None:
        pass

    def gather(self, frames: FrameNumbers, out: Arrays) -> None:
        index, wanted = self._source.index, np.unique(frames)
        episodes = index.episodes_of(wanted)
        steps = wanted - index.origins[episodes]
        # A piece is consecutive frames of one episode, and no larger than a chunk.
        most = min(self._source.spec.chunk_size, rows_per_piece(self._source.info))
        is_first = np.append(True, np.diff(wanted) > 1) | (steps % most == 0)
        first = np.flatnonzero(is_first)
        counts, origins = np.diff(first, append=len(wanted)), wanted[first]

        def holding(frame: int) -> Piece:
            number = int(origins.searchsorted(frame, "right")) - 1
            return Piece(origins.item(number), counts.item(number), episodes.item(first[number]))

        scatter(frames, holding, partial(map, self._draw), out)

    def _draw(self, piece: Piece) -> Arrays:
        source = self._source
        trajectory = source.trajectory(piece.episode)
        start = piece.origin - source.index.origins.item(piece.episode)
        with playback_for(source, source.spec) as playback:
            columns = playback.read(trajectory, start, start + piece.length)
        if omitted_entities(columns):
            warnings.warn(
                f"some frames of {source} show more entities than a row holds; see `num_entities`",
                stacklevel=1,
            )
        return columns


def replay_sources(
    member: Member, manifest: Manifest, drawing: Mapping[str, Any]
) -> list[ReplaySource]:
    """One for each split. `drawing` replaces fields of the spec."""
    drawn = _drawn(member, member.published_spec.spec, drawing)
    return [ReplaySource(member, manifest, drawn, split) for split in SPLITS]


def redrawn(source: BuiltSource, drawing: Mapping[str, Any]) -> ReplaySource:
    """The same split and derived columns, with these changes to how it is drawn."""
    drawn = _drawn(source.member, source.spec, drawing)
    replayed = ReplaySource(source.member, cast(Manifest, source.manifest), drawn, source.split)
    replayed.derived = source.derived
    return replayed


def _drawn(member: Member, spec: Spec, drawing: Mapping[str, Any]) -> FrozenSpec:
    folder, frozen = member.folder, member.published_spec
    if frozen.provenance.engine != "procgen":
        raise UsageError(
            f"drawing episodes again needs OpenAI's Procgen engine, and {folder} was built with "
            f"{frozen.provenance.engine}.\nIf it lacks its shards, `dsbuild repair "
            f"{folder.quoted}` rebuilds them."
        )
    require_engine(folder, frozen, ())
    drawn = frozen.with_spec(spec.redrawn(drawing))
    if "render_size" in drawing and "resize" not in drawing and (size := drawn.spec.resize):
        warnings.warn(
            f"{folder} was built with resize {size[0]}x{size[1]}, which still applies after "
            "render_size. Give resize too for frames of another size.",
            stacklevel=1,
        )
    _load_pictures(drawn.spec)
    return drawn


def _load_pictures(spec: Spec) -> None:
    """Start an engine, so that processes that are forked later share its pictures."""
    with shared_playback(spec):
        pass


@contextlib.contextmanager
def playback_for(source: BuiltSource, spec: Spec) -> Iterator[Playback]:
    """An episode that goes differently in it raises `DataError`."""
    with shared_playback(spec) as playback:
        try:
            yield playback
        except DivergenceError as error:
            raise DataError(
                f"in {source}, {error}\n`dsbuild validate {source.folder.quoted} --depth replay` "
                "finds all such episodes."
            ) from None
