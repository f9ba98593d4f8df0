"""The arrays that have one item for each row of a record."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dsbuild.spec.environment import EnvInfo

Arrays: TypeAlias = dict[str, NDArray[Any]]
"""Columns' values, by the columns' names."""

STEP_COLUMNS = ("actions", "rewards")
"""The columns that describe the step between two frames. An indexing decides their rows.

Every other column describes a frame: its row i always holds frame i, and its padding is zeros.
"""

_PIECE_BYTES = 16 << 20


class Column(NamedTuple):
    """The type and the shape of one row's item."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @property
    def row_bytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape)


def columns_of(info: EnvInfo) -> Mapping[str, Column]:
    """A dataset's columns, in the order in which records and digests have them."""
    columns = {
        "frames": Column(np.dtype(np.uint8), info.frame_shape),
        "actions": Column(info.action_dtype, info.action_shape),
        "rewards": Column(np.dtype(np.float32), ()),
    }
    columns = {name: column for name, column in columns.items() if name not in info.lacks}
    if (truth := info.ground_truth) and "mask" in truth.kinds:
        columns["mask"] = Column(np.dtype(np.uint8), info.frame_shape[:2])
    if truth and "state" in truth.kinds:
        entities = truth.max_entities, len(truth.entity_fields)
        columns["agent"] = Column(np.dtype(np.float32), (4,))
        columns["entities"] = Column(np.dtype(np.float32), entities)
        columns["num_entities"] = Column(np.dtype(np.int32), ())
    if truth and "instances" in truth.kinds:
        columns["entity_ids"] = Column(np.dtype(np.int32), (truth.max_entities,))
        columns["entity_variants"] = Column(np.dtype(np.uint8), (truth.max_entities,))
        columns["instance_mask"] = Column(np.dtype(np.uint8), info.frame_shape[:2])
    return columns | observation_columns_of(info)


def observation_columns_of(info: EnvInfo) -> dict[str, Column]:
    return {kept.name: Column(np.dtype(kept.dtype), kept.shape) for kept in info.observations}


def frame_columns_of(info: EnvInfo) -> Mapping[str, Column]:
    """The frames, and all else that describes each of them."""
    return {name: column for name, column in columns_of(info).items() if name not in STEP_COLUMNS}


def step_columns_of(info: EnvInfo) -> Mapping[str, Column]:
    """The actions and the rewards, as far as the episodes have them."""
    return {name: column for name, column in columns_of(info).items() if name in STEP_COLUMNS}


def frame_row_bytes(info: EnvInfo) -> int:
    """The bytes of a frame with all that describes it."""
    return sum(column.row_bytes for column in frame_columns_of(info).values())


def rows_per_piece(info: EnvInfo) -> int:
    """How many frames to handle at once, where a whole chunk may be too much memory."""
    return max(1, _PIECE_BYTES // frame_row_bytes(info))


def omitted_entities(columns: Arrays) -> int:
    """How many visible entities these rows have no room for."""
    if "entities" not in columns:
        return 0
    return int((columns["num_entities"] - columns["entities"].shape[1]).clip(min=0).sum())


def stacked(pictures: Sequence[Any], shape: tuple[int, ...]) -> NDArray[np.uint8]:
    """Buffers as one read-only array over bytes, which a record can hold without a copy."""
    return np.ndarray((len(pictures), *shape), np.uint8, b"".join(pictures))


def unpacked(rows: Sequence[bytes], columns: Mapping[str, Column]) -> Arrays:
    """The read-only columns of rows that each hold the bytes of one item after another."""
    arrays, start = {}, 0
    for name, (dtype, shape) in columns.items():
        stop = start + columns[name].row_bytes
        items = b"".join([row[start:stop] for row in rows])
        arrays[name], start = np.ndarray((len(rows), *shape), dtype, items), stop
    return arrays
