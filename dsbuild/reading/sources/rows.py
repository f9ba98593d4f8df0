"""Chunks as the dicts of arrays that trainers get."""

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dsbuild.format.chunks import Chunk

Rows: TypeAlias = dict[str, NDArray[Any]]
"""Arrays with one item for each row, and scalars such as `episode_index` and `start_step`."""

if TYPE_CHECKING:
    from torch.utils.data import Dataset

    TorchDataset: TypeAlias = Dataset[Rows]
else:
    # PyTorch's `DataLoader` takes any sequence, but its annotation asks for a subclass.
    TorchDataset = object

PLACE_KEYS = ("is_first", "is_last", "is_terminal", "valid", "episode_index", "start_step")
REQUESTED_KEYS = ("level_seed", "policy_index", "outcome_index", "step", "return_to_go")
"""What a window of whole episodes holds only if it is asked for."""
RESERVED_KEYS = (*PLACE_KEYS, *REQUESTED_KEYS, "dataset_index")
"""The keys that are no columns."""


def chunk_rows(chunk: Chunk) -> Rows:
    """The rows as they are stored, and where they lie in their episode."""
    header, rows = chunk.header, np.arange(len(chunk.frames))
    is_last = header.start_step + rows == header.episode_length
    return {name: values[:] for name, values in chunk.columns.items()} | {
        "is_first": header.start_step + rows == 0,
        "is_last": is_last,
        "is_terminal": is_last & header.terminated,
        "valid": rows < header.valid_length,
        "episode_index": np.array(header.episode_index, np.int64),
        "start_step": np.array(header.start_step, np.int64),
    }


def copy_rows(rows: Rows) -> Rows:
    """A copy that the user may change, and that doesn't keep a whole record in memory.

    An array that is no view was made for these rows, and needs none.
    """
    return {key: value if value.base is None else value.copy() for key, value in rows.items()}
