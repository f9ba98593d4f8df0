"""The source of another tool's dataset. Its records don't say which episode they belong to."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dsbuild.format import records
from dsbuild.format.columns import STEP_COLUMNS, Arrays, Column
from dsbuild.format.indexings import Alignment, Indexing
from dsbuild.format.manifest import AdoptedManifest
from dsbuild.format.unpickle import RecordError
from dsbuild.locations.members import Member
from dsbuild.reading.sources.provider import (
    EpisodeNumbers,
    FrameNumbers,
    Piece,
    StepNumbers,
    scatter,
)
from dsbuild.reading.sources.rows import Rows
from dsbuild.reading.sources.source import Extents, Numbers, Source, running_total
from dsbuild.reading.sources.split_shards import SplitShards
from dsbuild.spec.episode import Split
from dsbuild.system.errors import FileError, UsageError
from dsbuild.system.forks import cached_property

_STEPS_KEPT = 4096
"""The records whose steps are kept, which is more than a batch needs."""


class AdoptedRecords:
    """The provider of all that another tool's records hold, in the rows where it is stored."""

    is_random_access = False

    def __init__(self, source: Source, shards: SplitShards, extents: Extents) -> None:
        self._source, self._shards, self._extents = source, shards, extents
        self._last: tuple[int, Arrays] | None = None
        self._steps: dict[int, Arrays] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last": None, "_steps": {}}

    @cached_property
    def columns(self) -> Mapping[str, Column]:
        first = self.decode(0) if len(self._shards) else {}
        return {key: Column(values.dtype, values.shape[1:]) for key, values in first.items()}

    def prepare(self, keys: Collection[str], episodes: EpisodeNumbers | None = None) -> None:
        pass

    def gather(self, frames: FrameNumbers, out: Arrays) -> None:
        origins, lengths = self._extents
        kept = {} if "frames" in out else self._steps

        def holding(frame: int) -> Piece:
            number = int(origins.searchsorted(frame, "right")) - 1
            return Piece(origins.item(number), lengths.item(number), number, number)

        def read(piece: Piece) -> Arrays:
            columns = kept.get(piece.record) or self.decode(piece.record)
            for key in out:
                if key not in columns or columns[key].shape[1:] != out[key].shape[2:]:
                    problem = RecordError(f"has no {key} like those of the split's first record")
                    raise self._shards.damage(piece.record, problem)
            return columns

        scatter(frames, holding, partial(self._source.folder.storage.map, read), out)

    def decode(self, number: int) -> Arrays:
        if (last := self._last) and last[0] == number:
            return last[1]
        try:
            data = self._shards.read_verified(number)
            columns = records.decode_adopted(data, self._source.frame_shape)
            if (rows := len(columns["frames"])) != (listed := self._extents.lengths[number]):
                raise RecordError(f"has {rows:,} rows, not {listed:,}")
        except (RecordError, FileError) as error:
            raise self._shards.damage(number, error) from None
        if len(self._steps) >= _STEPS_KEPT:
            self._steps = {}
        self._steps[number] = {key: columns[key] for key in STEP_COLUMNS if key in columns}
        self._last = number, columns
        return columns


class AdoptedSource(Source):
    """Another tool's split. Rows have only the keys that its records supply: none is made up."""

    def __init__(self, member: Member, manifest: AdoptedManifest, split: Split) -> None:
        super().__init__(member, manifest, split)
        files = manifest.splits[split].files
        shards = SplitShards(self.folder, files, records.MAX_ADOPTED_RECORD_BYTES)
        self._lengths = np.array([n for file in files for n in file.chunk_lengths], np.int64)
        self._origins = running_total(self._lengths)[:-1]
        self.decoder = self._records = AdoptedRecords(self, shards, self.episode_extents())

    def __len__(self) -> int:
        return len(self._lengths)

    def stored_rows(self, number: int) -> Rows:
        origin, rows = self._origins.item(number), self._lengths.item(number)
        if self.cache is None:
            columns = {key: values[:] for key, values in self._records.decode(number).items()}
        else:
            columns = self.read(origin, origin + rows, self.decoder.columns)
        return columns | {"valid": np.ones(rows, np.bool_)}

    def keys(self) -> Mapping[str, Column | None]:
        return {**self.decoder.columns, "valid": None}

    def gather_steps(
        self,
        key: str,
        alignment: Alignment,
        episodes: EpisodeNumbers,
        steps: StepNumbers,
        out: NDArray[Any],
    ) -> None:
        """`extents` keeps windows away from the steps that a record lacks."""
        rows = steps + self.indexing.alignments[key].shift
        self.gather(self._origins[episodes, None] + rows, {key: out})

    def extents(self, indexing: Indexing, margin: int = 0, chunks: range | None = None) -> Extents:
        """A record loses the rows at either end whose steps, in this indexing, lie outside it."""
        part = slice(None) if chunks is None else slice(chunks.start, chunks.stop)
        shifts, lengths = self._moved_columns(indexing, margin).values(), self._lengths[part]
        at_start, at_end = ((1 + margin) * (shift in shifts) for shift in (1, 0))
        origins = self._origins[part] + np.minimum(at_start, lengths)
        return Extents(origins, np.maximum(lengths - at_start - at_end, 0))

    def episode_extents(self) -> Extents:
        return Extents(self._origins, self._lengths)

    def chunk_counts(self) -> Numbers:
        return np.ones_like(self._lengths)

    def matching(
        self, outcomes: Collection[str] | None, policies: Collection[str] | None
    ) -> NDArray[np.bool_]:
        if outcomes is not None or policies is not None:
            raise self._lacks("outcomes or policies to filter by")
        return np.ones(len(self), np.bool_)

    def rewarded_frames(self, indexing: Indexing) -> FrameNumbers:
        if "rewards" not in self.keys():
            raise self._lacks("rewards to prefer")
        moved = self.indexing.alignments["rewards"].shift - indexing.alignments["rewards"].shift
        frames = [np.empty(0, np.int64)]
        for origin, length in zip(*self.extents(indexing), strict=True):
            if length:
                rewards = self.read(origin + moved, origin + moved + length, ["rewards"])["rewards"]
                frames.append(origin + np.flatnonzero(np.nan_to_num(rewards)))
        return np.concatenate(frames)

    def last_frames(self) -> FrameNumbers:
        raise self._lacks("endings to prefer")

    def _moved_columns(self, indexing: Indexing, margin: int) -> dict[str, int]:
        """The shifts of the columns whose rows are not simply the stored ones."""
        stored = self.indexing.alignments
        return {n: a.shift for n, a in indexing.alignments.items() if margin or a != stored[n]}

    def _lacks(self, what: str) -> UsageError:
        return UsageError(f"another tool wrote {self.folder}, and its records have no {what}")
