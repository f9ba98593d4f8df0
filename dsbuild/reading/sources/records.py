"""The provider of what a built dataset's shards hold: its frames, and all that describes them."""

import contextlib
import itertools
from collections import deque
from collections.abc import Collection, Iterator
from typing import Any, TypeAlias

import numpy as np

from dsbuild.format import records
from dsbuild.format.chunks import Chunk, Header
from dsbuild.format.columns import Arrays, frame_columns_of, frame_row_bytes
from dsbuild.format.riegeli import Packed
from dsbuild.format.unpickle import RecordError
from dsbuild.reading.sources.provider import EpisodeNumbers, FrameNumbers, Piece, scatter
from dsbuild.reading.sources.split_shards import SplitShards
from dsbuild.reading.sources.steps import BuiltSplit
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

    is_random_access = False

    def __init__(self, source: BuiltSplit) -> None:
        self._source, self.columns = source, frame_columns_of(source.info)
        size = source.spec.chunk_size
        limit = records.size_limit(size, source.info)
        self._shards = SplitShards(source.folder, source.summary.files, limit)
        self._at_once = max(2, _BYTES_AT_ONCE // (size * frame_row_bytes(source.info)))
        self._last: dict[int, Arrays] = {}
        """The last records of the last single run of frames, which the next run often needs."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last": {}}

    def prepare(self, keys: Collection[str], episodes: EpisodeNumbers | None = None) -> None:
        pass

    def gather(self, frames: FrameNumbers, out: Arrays) -> None:
        is_batch, held = len(frames) > 1, self._last
        last = deque[tuple[int, Arrays]](maxlen=0 if is_batch else self._at_once)

        def decode(pieces: list[Piece]) -> Iterator[Arrays]:
            missing = [piece for piece in pieces if piece.record not in held]
            # Streaming an episode loads no steps, so that an export's memory doesn't grow.
            has_steps = is_batch or self._source.steps.holds(pieces[0].episode)
            can_prove = has_steps and len(self.columns) == 1
            fresh = (self._proven if can_prove else self._unpickled)(missing)
            return (kept(piece.record, held.get(piece.record) or next(fresh)) for piece in pieces)

        def kept(record: int, columns: Arrays) -> Arrays:
            last.append((record, columns))
            return columns

        scatter(frames, self._source.index.chunk_holding, decode, out)
        self._last = dict(last)

    def chunk(self, number: int) -> Chunk:
        [(digest, packed)] = self._fetch(range(number, number + 1))
        return self._decode(number, digest, packed)

    def _unpickled(self, pieces: list[Piece]) -> Iterator[Arrays]:
        index = self._source.index
        for piece, (digest, packed) in zip(pieces, self._fetched(pieces), strict=True):
            header = (chunk := self._decode(piece.record, digest, packed)).header
            listed = (
                piece.episode,
                piece.record - index.first_chunks.item(piece.episode),
                index.episodes["length"].item(piece.episode),
            )
            if listed != (header.episode_index, header.chunk_index, header.episode_length):
                raise self._source.wrong_index()
            yield chunk.columns

    def _proven(self, pieces: list[Piece]) -> Iterator[Arrays]:
        steps = self._source.steps.load(np.array([piece.episode for piece in pieces]))
        proofs = [self._proof(piece, steps) for piece in pieces]

        def prove(piece: Piece, proof: records.Proof, fetched: _Fetched) -> Arrays:
            digest, packed = fetched
            try:
                frames = proof.frames_in(packed.unpack(), digest) if packed else None
            except ValueError:
                frames = None
            return next(self._unpickled([piece])) if frames is None else {"frames": frames}

        yield from map(prove, pieces, proofs, self._fetched(pieces))

    def _fetched(self, pieces: list[Piece]) -> Iterator[_Fetched]:
        numbers = [piece.record for piece in pieces]
        fetches = self._source.folder.storage.map(self._fetch, self._neighbours(numbers))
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
            digests = self._source.receipts.digests(file, position, len(some))
            fetched += zip(digests, self._shards.read_packed(some, file, position), strict=True)
        return fetched

    def _decode(self, number: int, digest: bytes, packed: Packed | None) -> Chunk:
        data: bytes | memoryview | None = None
        with contextlib.suppress(ValueError):
            data = packed.unpack() if packed else None
        try:
            # The library knows any other layout, or can say what is wrong with the file.
            chunk = records.decode(self._shards.read_verified(number) if data is None else data)
            if records.digest(chunk) != digest:
                raise RecordError("is not the record that its receipt describes")
        except (RecordError, FileError) as error:
            raise self._shards.damage(number, error) from None
        return chunk

    def _proof(self, piece: Piece, steps: Arrays) -> records.Proof:
        """What the receipts say of a record. `steps` has its episode loaded."""
        source, index, episode = self._source, self._source.index, piece.episode
        _, length, outcome, policy = index.episodes.item(episode)
        origin = index.origins.item(episode)
        header = Header(
            indexing=source.indexing.name,
            episode_index=episode,
            level_seed=steps["level_seed"].item(episode),
            chunk_index=piece.record - index.first_chunks.item(episode),
            start_step=piece.origin - origin,
            valid_length=piece.length,
            episode_length=length,
            outcome=OUTCOMES[outcome],
            terminated=steps["terminated"].item(episode),
            policy=source.policies[policy],
        )
        count, own = source.spec.chunk_size if source.spec.tail == "pad" else piece.length, {}
        for key, alignment in source.indexing.alignments.items():
            own[key] = alignment.rows(
                steps[key][origin : origin + length],
                header.start_step,
                count,
                source.info,
                source.steps.columns[key].dtype,
            )
            if source.indexing.dummy_row:
                own[key][0] = alignment.filler(source.info)
        return records.Proof(header, own, (count, *source.info.frame_shape))
