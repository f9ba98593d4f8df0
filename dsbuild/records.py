"""A chunk as bytes: the pickled record, and its digest."""

import dataclasses
import io
import pickle
import struct
from typing import Any

import numpy as np
import xxhash

from dsbuild.chunking import Chunk
from dsbuild.errors import DataError
from dsbuild.unpickle import unpickle

_KEYS = [field.name for field in dataclasses.fields(Chunk)]


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # NumPy 2 would name `numpy._core`, which older versions lack.
        if isinstance(value, np.ndarray):
            return np.array, (value.tolist(), value.dtype.name)
        return NotImplemented


def encode(chunk: Chunk) -> bytes:
    stream = io.BytesIO()
    pickler = _Pickler(stream, protocol=4)
    pickler.fast = True  # No memo, which would make the bytes depend on which objects are shared.
    pickler.dump({key: getattr(chunk, key) for key in _KEYS})
    return stream.getvalue()


def decode(data: bytes) -> Chunk:
    """The chunk in one of our records. Raises `DataError` for anything else."""
    record = unpickle(data)
    if missing := [key for key in _KEYS if key not in record]:
        raise DataError(f"the record lacks {', '.join(missing)}")
    return Chunk(**{key: record[key] for key in _KEYS})


def digest(chunk: Chunk) -> str:
    """XXH3-128 of what a record says, whatever its pickle looks like. See docs/format.md."""
    hasher = xxhash.xxh3_128(
        struct.pack(
            "<11q",
            chunk.episode_index,
            chunk.level_seed,
            chunk.chunk_index,
            chunk.start_step,
            chunk.sequence_length,
            chunk.valid_length,
            chunk.episode_length,
            chunk.terminated,
            *chunk.frame_shape,
        )
    )
    for text in (chunk.indexing, chunk.outcome, chunk.policy):
        hasher.update(text.encode() + b"\0")
    hasher.update(chunk.actions.tobytes())
    hasher.update(chunk.rewards.tobytes())
    hasher.update(chunk.raw_video)
    return hasher.hexdigest()
