"""A chunk as bytes: the pickled record, and its digest."""

import functools
import math
import operator
import pickle
import struct
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import xxhash
from numpy.typing import NDArray

from dsbuild.format.chunks import Chunk, Header
from dsbuild.format.columns import STEP_COLUMNS, Arrays, columns_of
from dsbuild.format.indexings import INDEXINGS
from dsbuild.format.unpickle import RecordError, unpickle
from dsbuild.spec.environment import MAX_FRAME_SIDE, EnvInfo, Frames
from dsbuild.spec.episode import NO_LEVEL, OUTCOMES
from dsbuild.spec.model import MAX_CHUNK_BYTES, MAX_EPISODE_LENGTH

Shape: TypeAlias = tuple[int, int, int]

_BESIDE_PIXELS = 40 << 20  # as many numbers as `unpickle` allows
MAX_FOREIGN_RECORD_BYTES = 256 << 20

_LARGE_BYTES = bytes(64 << 10)
"""Pickle writes bytes of this size or more as a part of their own, after their 4-byte length.

So these can stand in for the pixels, which are then copied only once, straight into the record.
"""

_PIXELS_AT = 29
"""Where `encode` puts 256 or more bytes of pixels: after the pickle's header and their key."""

_USUAL_COLUMNS = ("frames", *STEP_COLUMNS)
_REQUIRED = [name for name in Header._fields if name not in Header._field_defaults]
_COUNTS = [
    name for name, kind in Header.__annotations__.items() if kind is int and name != "level_seed"
]
_CHOICES = {"indexing": tuple(INDEXINGS), "outcome": OUTCOMES}
_STEP_TYPES = {"actions": [("int64", 1), ("int64", 2), ("float32", 2)], "rewards": [("float32", 1)]}
_name_of = functools.cache(operator.attrgetter("name"))
"""A dtype's name, which NumPy is slow to work out."""


class UnknownShapeError(RecordError):
    """Another tool's frames are not square, and nothing states their shape."""


class _Bulk(NamedTuple):
    """An array that is too large to be pickled number by number."""

    array: NDArray[Any]


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # NumPy 2 would name `numpy._core`, which older versions lack.
        if isinstance(value, np.ndarray):
            return np.array, (value.tolist(), _name_of(value.dtype))
        if isinstance(value, _Bulk):
            return np.ndarray, (value.array.shape, _name_of(value.array.dtype), _bytes(value.array))
        return NotImplemented


def _bytes(array: NDArray[Any]) -> bytes:
    base = array.base
    return base if isinstance(base, bytes) and len(base) == array.nbytes else array.tobytes()


def encode(chunk: Chunk) -> bytes:
    """The record that a shard stores for this chunk."""
    frames = np.ascontiguousarray(chunk.frames)
    is_large = frames.nbytes >= len(_LARGE_BYTES)
    record = {
        "raw_video": _LARGE_BYTES if is_large else frames.tobytes(),
        "sequence_length": len(frames),
        **{name: chunk.columns[name] for name in STEP_COLUMNS if name in chunk.columns},
        "frame_shape": frames.shape[1:],
        **{key: value for key, value in chunk.header._asdict().items() if value != ""},
        **{name: _Bulk(values) for name, values in _further_columns(chunk.columns).items()},
    }
    parts: list[bytes | memoryview] = []
    pickler = _Pickler(SimpleNamespace(write=parts.append), protocol=4)
    pickler.fast = True  # No memo, which would make the bytes depend on which objects are shared.
    pickler.dump(record)
    if is_large:
        parts[:2] = parts[0][:-4], struct.pack("<I", frames.nbytes), frames.data
    return b"".join(parts)


def digest(chunk: Chunk) -> bytes:
    """XXH3-128 of what a record says, whatever its pickle looks like. See docs/format.md."""
    columns = chunk.columns
    hasher = _hash_up_to_pixels(chunk.header, columns, chunk.frames.shape)
    hasher.update(np.ascontiguousarray(chunk.frames).data)
    for name, values in _further_columns(columns).items():
        hasher.update(f"{name}\0{_name_of(values.dtype)}\0".encode())
        hasher.update(struct.pack(f"<{values.ndim}q", *values.shape))
        hasher.update(np.ascontiguousarray(values).data)
    return hasher.digest()


def frame_hash(chunk: Chunk) -> int:
    """XXH3-64 of a record's frames without their padding, whichever episode they belong to."""
    return xxhash.xxh3_64_intdigest(
        np.ascontiguousarray(chunk.frames[: chunk.header.valid_length]).data
    )


def _hash_up_to_pixels(header: Header, steps: Arrays, shape: tuple[int, ...]) -> xxhash.xxh3_128:
    rows, *frame_shape = shape
    place = header.episode_index, header.level_seed, header.chunk_index, header.start_step
    lengths = rows, header.valid_length, header.episode_length
    numbers = struct.pack("<11q", *place, *lengths, header.terminated, *frame_shape)
    texts = f"{header.indexing}\0{header.outcome}\0{header.policy}\0"
    texts += f"{header.text}\0" if header.text else ""
    values = [steps[name].tobytes() for name in STEP_COLUMNS if name in steps]
    return xxhash.xxh3_128(b"".join([numbers, texts.encode(), *values]))


class PixelCheck:
    """A record without further columns, of which all but the pixels is known. It is used once."""

    def __init__(self, header: Header, steps: Arrays, shape: tuple[int, ...]) -> None:
        self._hasher, self._shape = _hash_up_to_pixels(header, steps, shape), shape
        self._pixels = slice(_PIXELS_AT, _PIXELS_AT + math.prod(shape))

    def frames_in(self, data: memoryview, digest: bytes) -> Frames | None:
        """A view of the bytes where we write the pixels, if they give the record this digest."""
        self._hasher.update(pixels := data[self._pixels])
        is_right = self._hasher.digest() == digest
        return np.ndarray(self._shape, np.uint8, pixels) if is_right else None


def _further_columns(record: dict[str, Any]) -> Arrays:
    """The arrays of a record or a chunk, other than those that all of them have."""
    return {
        name: values
        for name, values in record.items()
        if isinstance(values, np.ndarray) and name not in _USUAL_COLUMNS
    }


def decode(data: bytes | memoryview) -> Chunk:
    """The chunk in one of our records, with its types and shapes checked, or a `RecordError`."""
    record = unpickle(data)
    _require(record, "raw_video", "sequence_length", "frame_shape", *_REQUIRED)
    for key in _COUNTS:
        _count(record, key)
    _count(record, "level_seed", NO_LEVEL)
    for key, choices in _CHOICES.items():
        if type(record[key]) is not str or record[key] not in choices:
            raise RecordError(f"has an {key} that is none of {', '.join(choices)}")
    if type(record["policy"]) is not str or type(record["terminated"]) is not bool:
        raise RecordError("has a policy that is no string, or a terminated that is no boolean")
    frames = _frames(record, None)
    if not 1 <= record["valid_length"] <= len(frames):
        raise RecordError(f"has a valid_length that is not within its {len(frames)} rows")
    steps = {name: _column(record, name) for name in STEP_COLUMNS if name in record}
    for name, values in steps.items():
        if (_name_of(values.dtype), values.ndim) not in _STEP_TYPES[name]:
            raise RecordError(f"has {name} of {values.dtype} and shape {values.shape}")
    text = record["text"] if type(record.get("text")) is str else ""  # or it is a column
    header = Header._make([*(record[key] for key in _REQUIRED), text])
    for name, values in (further := _further_columns(record)).items():
        if values.shape[:1] != (len(frames),):
            raise RecordError(f"has {len(frames):,} frames, and no array of that many as {name}")
        if not values.size or not values.dtype.isnative:
            raise RecordError(f"has {name} of {values.dtype} and shape {values.shape}")
    return Chunk(header, {"frames": frames} | steps | further)


def decode_foreign(data: bytes | memoryview, frame_shape: Shape | None = None) -> Arrays:
    """The columns that another tool's record has, in our dtypes, or a `RecordError`.

    Such records seldom state their frames' shape. If `frame_shape` doesn't either, they are square.
    """
    record = unpickle(data)
    _require(record, "raw_video", "sequence_length")
    columns: Arrays = {"frames": _frames(record, frame_shape)}
    if (rows := len(columns["frames"])) > MAX_EPISODE_LENGTH:
        raise RecordError(f"has {rows:,} frames, and the limit is {MAX_EPISODE_LENGTH:,}")
    with np.errstate(all="ignore"):
        if record.get("actions") is not None:
            if (actions := _column(record, "actions")).dtype.kind == "f":
                columns["actions"] = actions.astype(np.float32).reshape(rows, -1)
            else:
                shape = (rows,) if actions.size == rows else actions.shape
                columns["actions"] = actions.astype(np.int64).reshape(shape)
        if record.get("rewards") is not None:
            if (rewards := _column(record, "rewards")).size != rows:
                raise RecordError(f"has rewards of shape {rewards.shape}")
            columns["rewards"] = rewards.astype(np.float32).reshape(rows)
    return columns


def foreign_digest(data: bytes | memoryview) -> bytes:
    """The digest of another tool's record, which is that of its bytes."""
    return xxhash.xxh3_128_digest(data)


def size_limit(chunk_size: int, info: EnvInfo) -> int:
    """More bytes than any of our records of this many rows has."""
    row_bytes = sum(column.row_bytes for column in columns_of(info).values())
    return min(chunk_size * row_bytes, MAX_CHUNK_BYTES) + _BESIDE_PIXELS


def _require(record: dict[str, Any], *keys: str) -> None:
    if missing := [key for key in keys if key not in record]:
        raise RecordError(f"lacks {', '.join(missing)}")


def _count(record: dict[str, Any], key: str, lowest: int = 0) -> int:
    value = record[key]
    if type(value) is not int or not lowest <= value < 2**63:
        raise RecordError(f"has something other than a whole number from 0 to 2^63 as its {key}")
    return value


def _frames(record: dict[str, Any], known: Shape | None) -> Frames:
    """A read-only view of `raw_video`."""
    rows, pixels = _count(record, "sequence_length"), record["raw_video"]
    if type(pixels) is not bytes:
        raise RecordError("has a raw_video that is not bytes")
    if not 0 < rows <= len(pixels) or len(pixels) % rows:
        raise RecordError(f"claims {rows:,} frames, and holds {len(pixels):,} bytes")
    size = len(pixels) // rows
    side = math.isqrt(size // 3)
    shape = known or record.get("frame_shape", (side, side, 3))
    sides = tuple(shape) if type(shape) in (tuple, list) and len(shape) == 3 else ()
    if not sides or not all(type(n) is int and 0 <= n <= MAX_FRAME_SIDE for n in sides):
        raise RecordError("has a frame_shape that is not a height, a width and 3")
    if math.prod(sides) != size or sides[2] != 3:
        problem = f"has frames of {size:,} bytes, which are not"
        if known or "frame_shape" in record:
            raise RecordError(f"{problem} RGB of shape {sides}")
        raise UnknownShapeError(f"{problem} square RGB, and no frame_shape is given")
    return np.ndarray((rows, *sides), np.uint8, pixels)


def _column(record: dict[str, Any], key: str) -> NDArray[Any]:
    """An array with an item for each row."""
    column, rows = record[key], record["sequence_length"]
    if type(column) is list and set(map(type, column)) <= {int, float, bool}:
        column = np.array(column)
    if not isinstance(column, np.ndarray) or column.dtype.kind not in "biuf":
        raise RecordError(f"has {key} that are not an array of numbers")
    if column.shape[:1] != (rows,) or column.ndim > 2 or not column.size:
        raise RecordError(f"has {rows:,} frames, and {key} of shape {column.shape}")
    return column
