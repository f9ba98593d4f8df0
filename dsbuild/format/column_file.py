"""A file of one column's rows with their checksums, for the cache and for derived columns.

It holds the rows of consecutive frames in C order, and then eight bytes for each: the XXH3-64 of
the row, plus the frame's number, plus the file's key. So a row that was never written, or that
belongs to another frame or another column, is damaged like any other.
"""

import os
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import xxhash
from numpy.typing import NDArray

from dsbuild.format.columns import Column
from dsbuild.system.errors import FileError
from dsbuild.system.forks import cached_property
from dsbuild.system.shared_file import SharedFile
from dsbuild.system.storage import Storage

_Frames: TypeAlias = NDArray[np.int64]
_Bytes: TypeAlias = NDArray[np.uint8]

CHECKSUM = np.dtype("<u8")
_CHECKED_BYTES = 16 << 20
"""How much of a column to hold in memory while going through all of it."""


@dataclass(eq=False)
class ColumnFile:
    """It can be pickled, forked, and shared by threads. Only a local one can be written."""

    storage: Storage
    name: str
    column: Column
    frames: range
    key: str
    """At least 16 hexadecimal digits, which say what the rows are of."""

    def __str__(self) -> str:
        return self.storage.location(self.name)

    @property
    def size(self) -> int:
        return len(self.frames) * (self.column.row_bytes + CHECKSUM.itemsize)

    def has_its_size(self) -> bool:
        try:
            return self.storage.size(self.name) == self.size
        except FileError:
            return False

    def write(self, first: int, values: NDArray[Any]) -> None:
        """Store the rows from frame `first` on. A new file is sparse, and so takes no room yet."""
        rows = _as_bytes(np.ascontiguousarray(values, self.column.dtype), self.column)
        checksums = _hashes(rows) + self._salts(np.arange(first, first + len(rows)))
        (path := self.storage.local_path(self.name)).parent.mkdir(parents=True, exist_ok=True)
        try:
            with os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o666), "r+b") as file:
                if os.fstat(file.fileno()).st_size != self.size:
                    file.truncate(self.size)
                for offset, data in zip(self._offsets(first), (rows, checksums), strict=True):
                    file.seek(offset)
                    file.write(data.data)
        except OSError as error:
            error.filename = str(path)
            raise

    def take(self, frames: _Frames, out: NDArray[Any]) -> NDArray[np.bool_]:
        """Copy the row of `frames[i, j]` to `out[i, j]`. Returns whether each `out[i]` is sound.

        Each `frames[i]` is in order, and `out` is contiguous. It is the copy that is checked, so
        nothing can change between the check and the trainer.
        """
        rows = _as_bytes(out, self.column)
        read = self._read_remote if self.storage.is_remote else self._read_local
        salts = read(frames, rows)
        sound = np.zeros(len(frames), np.bool_)
        if salts is not None:
            sound[:] = (salts.reshape(frames.shape) == self._salts(frames)).all(axis=1)
        if not sound.all():
            self._local.close()  # A repair may put another file in its place.
        return sound

    def read(self, frames: range) -> NDArray[Any] | None:
        """The rows of consecutive frames, or None unless all are sound."""
        out = np.empty((len(frames), *self.column.shape), self.column.dtype)
        numbers = np.arange(frames.start, frames.stop)[None]
        is_sound = ColumnFiles([self]).take(numbers, out[None]).all()
        self._local.close()  # Mapped pages would count as this process's memory.
        return out if is_sound else None

    def is_sound(self) -> bool:
        step = max(1, _CHECKED_BYTES // self.column.row_bytes)
        pieces = (self.frames[at : at + step] for at in range(0, len(self.frames), step))
        return all(self.read(piece) is not None for piece in pieces)

    def _salts(self, frames: _Frames) -> NDArray[np.uint64]:
        """What each frame's checksum adds to the hash of its row."""
        return frames.astype(CHECKSUM) + np.uint64(int(self.key[:16], 16))

    def _offsets(self, frame: int) -> tuple[int, int]:
        """Where a frame's row lies, and where its checksum does."""
        row, row_bytes = frame - self.frames.start, self.column.row_bytes
        return row * row_bytes, len(self.frames) * row_bytes + row * CHECKSUM.itemsize

    @cached_property
    def _local(self) -> SharedFile:
        return SharedFile(self.storage.local_path(self.name), self.size)

    def _read_local(self, frames: _Frames, rows: _Bytes) -> NDArray[np.uint64] | None:
        """Fill the rows from a local file, and return each one's checksum less its hash."""
        positions, row_bytes = frames.ravel() - self.frames.start, self.column.row_bytes
        is_edge = np.ones(len(positions) + 1, np.bool_)
        is_edge[1:-1] = positions[1:] != positions[:-1] + 1
        edges = is_edge.nonzero()[0]
        runs = np.empty((len(edges) - 1, 2), np.int64)
        runs[:, 0], runs[:, 1] = positions[edges[:-1]], edges[1:] - edges[:-1]
        checksums, their_ranges = np.empty(len(positions), CHECKSUM), runs * CHECKSUM.itemsize
        their_ranges[:, 0] += len(self.frames) * row_bytes
        requests = (runs * row_bytes, rows.ravel()), (their_ranges, checksums.view(np.uint8))
        done, hashes = 0, array("Q")
        for size in self._local.read(*requests):  # Each is hashed while the core still holds it.
            done += size
            hashes.extend(map(xxhash.xxh3_64_intdigest, rows[len(hashes) : done // row_bytes]))
        is_whole = done == rows.nbytes + checksums.nbytes
        return checksums - np.frombuffer(hashes, np.uint64) if is_whole else None

    def _read_remote(self, frames: _Frames, rows: _Bytes) -> NDArray[np.uint64] | None:
        """Fill the rows from remote storage, and return each one's checksum less its hash."""
        spans = [
            span
            for first, last in frames[:, [0, -1]].tolist()
            for span in zip(self._offsets(first), self._offsets(last + 1), strict=True)
        ]
        try:
            data = list(self.storage.map(lambda span: self.storage.read(self.name, *span), spans))
        except FileError:
            return None
        if [len(piece) for piece in data] != [stop - start for start, stop in spans]:
            return None
        windows, checksums = rows.reshape(*frames.shape, -1), np.empty(frames.shape, CHECKSUM)
        for i, positions in enumerate(frames - frames[:, :1]):
            windows[i] = _as_bytes(np.frombuffer(data[2 * i], np.uint8), self.column)[positions]
            checksums[i] = np.frombuffer(data[2 * i + 1], CHECKSUM)[positions]
        return checksums.ravel() - _hashes(rows)


class ColumnFiles:
    """A column whose consecutive runs of frames lie in several files. No episode is divided."""

    def __init__(self, files: Sequence[ColumnFile]) -> None:
        self.files = files
        self._stops = np.array([file.frames.stop for file in files], np.int64)

    def holding(self, frame: int) -> ColumnFile:
        return self.files[int(self._stops.searchsorted(frame, "right"))]

    def take(self, frames: _Frames, out: NDArray[Any]) -> NDArray[np.bool_]:
        """`ColumnFile.take`, from whichever file holds each window."""
        if not frames.size:
            return np.ones(len(frames), np.bool_)
        if len(self.files) == 1:
            return self.files[0].take(frames, out)
        numbers = self._stops.searchsorted(frames[:, 0], "right")
        counts, sound = np.bincount(numbers), np.empty(len(frames), np.bool_)
        main = self.files[most := int(counts.argmax())]
        if 2 * counts[most] > len(frames) and not main.storage.is_remote:
            # Most windows go straight to their place. The others get stand-ins for now.
            is_own = (numbers == most)[:, None]
            sound, counts[most] = main.take(np.where(is_own, frames, main.frames.start), out), 0
        for number in np.flatnonzero(counts).tolist():
            own = np.flatnonzero(numbers == number)
            taken = np.empty((len(own), *out.shape[1:]), out.dtype)
            sound[own] = self.files[number].take(frames[own], taken)
            out[own] = taken
        return sound


def _as_bytes(values: NDArray[Any], column: Column) -> _Bytes:
    return values.reshape(-1).view(np.uint8).reshape(-1, column.row_bytes)


def _hashes(rows: _Bytes) -> NDArray[np.uint64]:
    return np.fromiter(map(xxhash.xxh3_64_intdigest, rows), CHECKSUM, len(rows))
