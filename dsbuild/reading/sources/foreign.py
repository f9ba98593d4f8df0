"""Reading another tool's records. Once they are chunks with receipts, nothing else can tell."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dsbuild.format import records
from dsbuild.format.chunks import Chunk
from dsbuild.format.columns import Arrays, columns_of
from dsbuild.format.document import sha256_hex
from dsbuild.format.foreign import ForeignRecord, receipts_of
from dsbuild.format.index import DTYPES, Table
from dsbuild.format.manifest import ShardWithLengths
from dsbuild.format.receipt import Receipt, ShardFile
from dsbuild.format.unpickle import RecordError
from dsbuild.locations.members import Member
from dsbuild.reading.sources.provider import Piece
from dsbuild.reading.sources.receipts import Receipts, users_cache
from dsbuild.reading.sources.records import Records
from dsbuild.reading.sources.split_shards import Downloads
from dsbuild.spec.episode import NO_LEVEL, OUTCOMES, Split
from dsbuild.system.errors import FileError


class ForeignRecords(Records):
    """Their pixels may lie anywhere in the pickle, and they have no header of their own."""

    def _only_pixels(self, pieces: list[Piece]) -> Iterator[Arrays]:
        return self._unpickled(pieces)

    def _parse(self, number: int, data: bytes | memoryview) -> tuple[Chunk, bytes]:
        index, numbers = self._receipts.index, np.array([number])
        [origin], [rows] = index.chunk_extents(numbers)
        piece = Piece(int(origin), int(rows), index.episodes_of_chunks(numbers).item(), number)
        columns = records.decode_foreign(data, self._info.frame_shape)
        return Chunk(self._header(piece, NO_LEVEL, False), columns), records.foreign_digest(data)


class ImpliedReceipts(Receipts):
    """The receipts that a folder lacks if it was adopted in formats 1 to 3.

    Each record is an episode. A shard's receipt is made from its records when it is first needed,
    and is then kept in the user's cache.
    """

    def __init__(self, member: Member, split: Split) -> None:
        super().__init__(member, split)
        files = (file for file in self.summary.files if isinstance(file, ShardWithLengths))
        self._files = [file for file in files if file.num_chunks]
        self._firsts = [0, *itertools.accumulate(file.num_chunks for file in self._files)]
        self._shards = Downloads(self.folder, self._files)
        # The manifest holds the shards' hashes, and says how their records are to be read.
        self._made = users_cache(sha256_hex(member.manifest.to_bytes())[:32])

    def __len__(self) -> int:
        return len(self._files)

    def __iter__(self) -> Iterator[Receipt]:
        return self.folder.storage.map(self.load, range(len(self)))

    def table(self, name: Table) -> NDArray[Any]:
        if name != "episodes":
            return super().table(name)
        episodes = np.zeros(self._firsts[-1], DTYPES[name])
        episodes["receipt"] = np.repeat(np.arange(len(self)), np.diff(self._firsts))
        episodes["length"] = [rows - 1 for file in self._files for rows in file.chunk_lengths]
        episodes["outcome"] = OUTCOMES.index("unknown")
        return episodes

    def _read(self, number: int) -> Receipt:
        name = f"{self.split}_{number}.json"
        with contextlib.suppress(FileError):
            checksum, _, data = self._made.read(name).partition(b" ")
            if checksum == sha256_hex(data).encode():
                return Receipt.parse(data, name)
        receipt = self._make(number)
        with contextlib.suppress(OSError):
            data = receipt.to_bytes()
            self._made.replace_bytes(f"{sha256_hex(data)} ".encode() + data, name)
        return receipt

    def _make(self, number: int) -> Receipt:
        file, first = self._files[number], self._firsts[number]
        stored = []
        for numbers in self._shards.divide(np.arange(first, first + file.num_chunks)):
            with self._shards.holding(numbers):
                stored += [self._record(n, file.chunk_lengths[n - first]) for n in numbers.tolist()]
        if self.folder.storage.sha256(file.path) != file.sha256:
            raise FileError(self.folder.where(file.path), "has changed since it was adopted")
        shard = ShardFile(**file.model_dump(exclude={"chunk_lengths"}))
        episodes = ([record] for record in stored)
        return next(receipts_of(self.frozen, self.split, [shard], episodes, number, first))

    def _record(self, number: int, rows: int) -> ForeignRecord:
        info = self.frozen.environment
        try:
            [packed] = self._shards.read_packed(
                range(number, number + 1), *self._shards.locate(number)
            )
            data = self._shards.unpacked(number, packed)
            columns = records.decode_foreign(data, info.frame_shape)
            found = {key: (values.dtype, values.shape) for key, values in columns.items()}
            if found != {key: (c.dtype, (rows, *c.shape)) for key, c in columns_of(info).items()}:
                raise RecordError(f"is not {rows:,} rows like those of the first record")
        except (RecordError, FileError) as error:
            raise self._shards.damage(number, error) from None
        return ForeignRecord.of(data, columns)
