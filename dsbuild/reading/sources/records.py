"""The provider of what a split's shards hold: its frames, and all that describes them."""

import itertools
from collections import deque
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from dsbuild.format import records
from dsbuild.format.chunks import Chunk, Header
from dsbuild.format.columns import Arrays, frame_columns_of, frame_row_bytes
from dsbuild.format.indexings import INDEXINGS
from dsbuild.format.riegeli import Packed
from dsbuild.format.unpickle import RecordError
from dsbuild.reading.sources.provider import FrameNumbers, Piece, scatter
from dsbuild.reading.sources.receipts import Receipts
from dsbuild.reading.sources.split_shards import SplitShards
from dsbuild.reading.sources.steps import Steps
from dsbuild.spec.episode import OUTCOMES
from dsbuild.system.errors import FileError

_Fetched: TypeAlias = tuple[bytes, Packed | None]
"""A record's digest, and the record as it is stored, if we can find that ourselves."""

_BYTES_AT_ONCE = 8 << 20
"""Consecutive records are fetched together, until they decode to about this much."""
_FETCHES_AHEAD = 32
"""Decompressing empties the processor's caches, so all else is done for many records first."""


class Records:
    """Each record is checked against the digest in its receipt.

    Unpickling a small record takes longer than decompressing it. So for windows, we work out from
    the receipts all that a record says besides its pixels, and take those from where we write
    them. If that has the right digest, they are the right pixels. If not, the record is unpickled.
    """

    def __init__(self, receipts: Receipts, steps: Steps, max_record_bytes: int) -> None:
        self._receipts, self._steps = receipts, steps
        self._spec, self._info = receipts.frozen.spec, receipts.frozen.environment
        self.columns = frame_columns_of(self._info)
        self._has_only_pixels = len(self.columns) == 1 and not receipts.summary.num_texts
        """Whether the index and the steps say all that a record holds besides its frames."""
        self._shards = SplitShards(receipts.folder, receipts.summary.files, max_record_bytes)
        chunk_bytes = self._spec.chunk_size * frame_row_bytes(self._info)
        self._at_once = max(2, _BYTES_AT_ONCE // chunk_bytes)
        self._last: dict[int, Arrays] = {}
        """The last records of the last single run of frames, which the next run often needs."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last": {}}

    def gather(self, frames: FrameNumbers, out: Arrays) -> None:
        is_batch, held = len(frames) > 1, self._last
        last = deque[tuple[int, Arrays]](maxlen=0 if is_batch else self._at_once)

        def decode(pieces: list[Piece]) -> Iterator[Arrays]:
            missing = [piece for piece in pieces if piece.record not in held]
            # Streaming an episode loads no steps, so that an export's memory doesn't grow.
            has_steps = is_batch or self._steps.holds(pieces[0].episode)
            is_predictable = has_steps and self._has_only_pixels
            fresh = (self._only_pixels if is_predictable else self._unpickled)(missing)
            return (kept(piece.record, held.get(piece.record) or next(fresh)) for piece in pieces)

        def kept(record: int, columns: Arrays) -> Arrays:
            last.append((record, columns))
            return columns

        scatter(frames, self._receipts.index.chunk_holding, decode, out)
        self._last = dict(last)

    def chunk(self, number: int) -> Chunk:
        [(digest, packed)] = self._fetch(range(number, number + 1))
        return self._decode(number, digest, packed)

    def _unpickled(self, pieces: list[Piece]) -> Iterator[Arrays]:
        index = self._receipts.index
        for piece, (digest, packed) in zip(pieces, self._fetched(pieces), strict=True):
            header = (chunk := self._decode(piece.record, digest, packed)).header
            expected = (
                piece.episode,
                piece.record - index.first_chunks.item(piece.episode),
                index.episodes["length"].item(piece.episode),
            )
            if expected != (header.episode_index, header.chunk_index, header.episode_length):
                raise self._receipts.wrong_index()
            yield chunk.columns

    def _only_pixels(self, pieces: list[Piece]) -> Iterator[Arrays]:
        steps = self._steps.load(np.array([piece.episode for piece in pieces]))
        checks = [self._pixel_check(piece, steps) for piece in pieces]

        def pixels_of(piece: Piece, check: records.PixelCheck, fetched: _Fetched) -> Arrays:
            digest, packed = fetched
            try:
                frames = check.frames_in(packed.unpack(), digest) if packed else None
            except ValueError:
                frames = None
            return next(self._unpickled([piece])) if frames is None else {"frames": frames}

        yield from map(pixels_of, pieces, checks, self._fetched(pieces))

    def _fetched(self, pieces: list[Piece]) -> Iterator[_Fetched]:
        numbers = [piece.record for piece in pieces]
        fetches = self._receipts.folder.storage.map(self._fetch, self._neighbours(numbers))
        while some := list(itertools.islice(fetches, _FETCHES_AHEAD)):
            yield from itertools.chain.from_iterable(some)

    def _neighbours(self, numbers: list[int]) -> Iterator[range]:
        first = last = numbers[0]
        for number in numbers[1:]:
            if number != last + 1 or number - first == self._at_once:
                yield range(first, last + 1)
                first = number
            last = number
        yield range(first, last + 1)

    def _fetch(self, numbers: range) -> list[_Fetched]:
        fetched: list[_Fetched] = []
        for some, file, position in self._shards.by_shard(numbers):
            digests = self._receipts.digests(file, position, len(some))
            fetched += zip(digests, self._shards.read_packed(some, file, position), strict=True)
        return fetched

    def _decode(self, number: int, digest: bytes, packed: Packed | None) -> Chunk:
        try:
            chunk, found = self._parse(number, self._shards.unpacked(number, packed))
            if found != digest:
                raise RecordError("is not the record that its receipt describes")
        except (RecordError, FileError) as error:
            raise self._shards.damage(number, error) from None
        return chunk

    def _parse(self, number: int, data: bytes | memoryview) -> tuple[Chunk, bytes]:
        """A record's chunk and its digest."""
        return (chunk := records.decode(data)), records.digest(chunk)

    def _pixel_check(self, piece: Piece, steps: Arrays) -> records.PixelCheck:
        """`steps` has the record's episode loaded."""
        level, terminated = (steps[key].item(piece.episode) for key in ("level_seed", "terminated"))
        header, indexing = self._header(piece, level, terminated), INDEXINGS[self._spec.indexing]
        origin = piece.origin - header.start_step
        count = self._spec.chunk_size if self._spec.tail == "pad" else piece.length
        rows = {}
        for key, column in self._steps.columns.items():
            alignment = indexing.alignments[key]
            own = steps[key][origin : origin + header.episode_length]
            rows[key] = alignment.rows(own, header.start_step, count, self._info, column.dtype)
            if indexing.dummy_row:
                rows[key][0] = alignment.filler(self._info)
        return records.PixelCheck(header, rows, (count, *self._info.frame_shape))

    def _header(self, piece: Piece, level_seed: int, terminated: bool) -> Header:
        """What the index says of a record."""
        index, episode = self._receipts.index, piece.episode
        _, length, outcome, policy = index.episodes.item(episode)
        return Header(
            indexing=self._spec.indexing,
            episode_index=episode,
            level_seed=level_seed,
            chunk_index=piece.record - index.first_chunks.item(episode),
            start_step=piece.origin - index.origins.item(episode),
            valid_length=piece.length,
            episode_length=length,
            outcome=OUTCOMES[outcome],
            terminated=terminated,
            policy=self._receipts.policies[policy],
        )
