"""Reading a shard's records as byte ranges, without ArrayRecord's library.

An ArrayRecord file is in the Riegeli format: a row of containers, which Riegeli calls chunks,
interrupted by a header at the start of every 64 KiB block. We write one record to a container. The
last block points to an index of the containers. Riegeli's own checksums are not verified here, so
the caller has to check what it gets.

Whatever is damaged, or laid out in another way, raises `ValueError`.
"""

import itertools
import struct
import threading
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import cramjam
import numpy as np
import zstandard
from numpy.typing import NDArray

_ZSTD = ord("z")
_OTHERS = {ord("b"): cramjam.brotli.decompress_into, ord("s"): cramjam.snappy.decompress_raw_into}
_HAS_SIZE, _FOUR_BYTE_SIZE = 0b11100011, 0b10000000  # in a zstd frame's fifth byte


class Files(Protocol):
    """The one method of `Storage` that is needed here."""

    def read(self, name: str, start: int, stop: int) -> bytes: ...


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.zstd = zstandard.ZstdDecompressor()


_decompressors = _PerThread()


class Packed(NamedTuple):
    """Compressed bytes, which claim to hold `size` bytes."""

    stream: bytes | memoryview
    compression: int
    size: int

    @classmethod
    def parse(cls, data: memoryview, compression: int, limit: int) -> "Packed":
        size, stream = _varint(data) if compression else (0, data)
        if size > limit:
            raise ValueError("it is too large")
        try:
            return cls(
                _with_size(stream, size) if compression == _ZSTD else stream, compression, size
            )
        except zstandard.ZstdError as error:
            raise ValueError(error) from None

    def unpack(self) -> memoryview:
        """At most `size` bytes, read-only. Raises `ValueError` for a bad stream."""
        stream, compression, size = self
        try:
            if compression == _ZSTD:
                return memoryview(_decompressors.zstd.decompress(stream))
            if not compression:
                return memoryview(stream)
            if compression not in _OTHERS:
                raise ValueError("it is compressed in an unknown way")
            result = np.empty(size, np.uint8).data
            return result[: _OTHERS[compression](stream, result)].toreadonly()
        except (zstandard.ZstdError, cramjam.DecompressionError) as error:
            raise ValueError(error) from None


def _with_size(frame: memoryview, size: int) -> bytes | memoryview:
    """A zstd frame that states its size is decoded in one pass, and not through a window."""
    if len(frame) > 6 and not frame[4] & _HAS_SIZE and size < 2**32:
        descriptor = bytes([frame[4] | _FOUR_BYTE_SIZE, frame[5]])
        return b"".join([frame[:4], descriptor, size.to_bytes(4, "little"), frame[6:]])
    if zstandard.frame_content_size(frame) != size:
        raise ValueError("it states two different sizes")
    return frame


_BLOCK, _BLOCK_HEADER = 1 << 16, 24
_HEADER = struct.Struct("<8xQ8xQQ")  # stored size, type and record count, decoded size
HEADER_SPAN = _HEADER.size + _BLOCK_HEADER
"""The most bytes of the file that a container's header takes."""

_PLAIN = ord("r")
_POSTSCRIPT_BYTES = 256
_INDEX_BYTES_PER_RECORD = 1024  # far more than it needs, and enough for the writer's options


class ContainerHeader(NamedTuple):
    kind: str
    """`r` for plain records, `t` for transposed ones; `s`, `m` and `p` hold none."""
    num_records: int
    stored_bytes: int
    decoded_bytes: int

    @classmethod
    def parse(cls, data: bytes, position: int) -> "ContainerHeader":
        """The header in the bytes that lie at `position` in the file."""
        header = bytes(_without_block_headers(memoryview(data)[:HEADER_SPAN], position))
        stored, kind, decoded = _HEADER.unpack_from(header.ljust(_HEADER.size))
        return cls(chr(kind & 0xFF), kind >> 8, stored, decoded)

    def end(self, position: int) -> int:
        """Where the next container starts, if this one starts at `position`."""
        length = _HEADER.size + self.stored_bytes
        blocks = (length + (position - _BLOCK_HEADER - 1) % _BLOCK) // (_BLOCK - _BLOCK_HEADER)
        # It is padded to a byte for each record, and past a block header that this would end in.
        padded = position + self.num_records
        if 0 < padded % _BLOCK <= _BLOCK_HEADER:
            padded += _BLOCK_HEADER + 1 - padded % _BLOCK
        return max(position + length + blocks * _BLOCK_HEADER, padded)


def record_offsets(storage: Files, name: str, size: int, count: int) -> NDArray[np.int64]:
    """Where each of a file's `count` records starts, and where the last one ends."""
    last_block = max(0, size - _BLOCK)
    postscript, _ = _read_list(storage, name, last_block, last_block + _POSTSCRIPT_BYTES, _BLOCK)
    # Both hold Protocol Buffers messages of integers: by turns, 8 times a field's number, and its
    # value. The postscript's field 1 is the index's offset.
    if len(fields := _varints(postscript)) < 2 or fields[0] != 8 or not 0 <= fields[1] <= size:
        raise ValueError("it doesn't say where its index is")
    index_start = int(fields[1])
    _, entries = _read_list(storage, name, index_start, last_block, _INDEX_BYTES_PER_RECORD * count)
    containers = _varints(entries).reshape(count, 6)  # an offset, a size, and a number of records
    offsets = np.append(containers[:, 1], index_start)
    is_regular = (containers[:, [0, 2, 4, 5]] == (8, 16, 24, 1)).all()
    if not is_regular or (np.diff(offsets, prepend=0) < 0).any():
        raise ValueError("the index doesn't list one container for each record")
    return offsets


def read_packed(storage: Files, name: str, offsets: Sequence[int], limit: int) -> list[Packed]:
    """The records between consecutive offsets, with one request. Each has at most `limit` bytes."""
    first = offsets[0]
    raw = _read(storage, name, first, offsets[-1], (limit + _BLOCK) * (len(offsets) - 1))
    records = []
    for start, stop in itertools.pairwise(offsets):
        count, compression, _, values = _sections(raw[start - first : stop - first], start)
        if count != 1:
            raise ValueError("a container doesn't hold one record")
        records.append(Packed.parse(values, compression, limit))
    return records


def first_record(storage: Files, name: str, limit: int) -> memoryview:
    """The record that follows the file's signature, if it has at most `limit` bytes."""
    start = HEADER_SPAN
    header = ContainerHeader.parse(storage.read(name, start, start + HEADER_SPAN), start)
    return read_packed(storage, name, [start, header.end(start)], limit)[0].unpack()


def _read(storage: Files, name: str, start: int, stop: int, limit: int) -> memoryview:
    """Containers that decode to at most `limit` bytes."""
    return memoryview(storage.read(name, start, min(stop, start + 2 * (limit + _BLOCK))))


def _read_list(
    storage: Files, name: str, start: int, stop: int, limit: int
) -> tuple[memoryview, memoryview]:
    """The first record of the container at `start`, and all its others in one piece."""
    _, compression, sizes, values = _sections(_read(storage, name, start, stop, limit), start)
    first_size, _ = _varint(Packed.parse(sizes, compression, limit).unpack())
    values = Packed.parse(values, compression, limit).unpack()
    return values[:first_size], values[first_size:]


def _sections(raw: memoryview, position: int) -> tuple[int, int, memoryview, memoryview]:
    """A container's number of records, its compression, and the records' sizes and bytes."""
    data, start = _without_block_headers(raw, position), _HEADER.size
    stored, kind, _ = _HEADER.unpack_from(data) if len(data) > start else (0, 0, 0)
    if kind & 0xFF != _PLAIN or not 0 < stored <= len(data) - start:
        raise ValueError("it is no whole container of plain records")
    sizes_length, rest = _varint(data[start + 1 : start + stored])
    return kind >> 8, data[start], rest[:sizes_length], rest[sizes_length:]


def _without_block_headers(data: memoryview, position: int) -> memoryview:
    if (first := -position % _BLOCK) >= len(data):
        return data
    blocks = (data[at + _BLOCK_HEADER : at + _BLOCK] for at in range(first, len(data), _BLOCK))
    return memoryview(b"".join([data[:first], *blocks]))


def _varint(data: memoryview) -> tuple[int, memoryview]:
    """A number in Protocol Buffers' encoding, and what follows it."""
    value = 0
    for place, byte in enumerate(data[:10]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, data[place + 1 :]
    raise ValueError("a number has no end")


def _varints(data: memoryview) -> NDArray[np.int64]:
    """A row of such numbers. Those from 2^63 on come out wrong."""
    digits = np.frombuffer(data, np.uint8).astype(np.int64)
    starts = np.flatnonzero(np.append(True, digits < 0x80)[:-1])
    places = np.arange(len(digits)) - np.repeat(starts, np.diff(starts, append=len(digits)))
    return np.add.reduceat((digits & 0x7F) << np.minimum(7 * places, 63), starts)
