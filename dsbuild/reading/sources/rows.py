"""Chunks as the dicts of arrays that trainers get."""

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dsbuild.format.chunks import Chunk
from dsbuild.format.columns import columns_of
from dsbuild.spec.environment import EnvInfo, Fact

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
"""What a window holds only if it is asked for."""
RESERVED_KEYS = (*PLACE_KEYS, *REQUESTED_KEYS, "dataset_index")
"""The keys that are no columns."""


_NEEDS: dict[str, tuple[Fact, ...]] = {
    "is_terminal": ("endings",),
    "level_seed": ("levels",),
    "return_to_go": ("rewards", "endings"),
}


def other_keys(info: EnvInfo) -> list[str]:
    """The keys besides the columns that these episodes can give. None is made up."""
    keys = (*PLACE_KEYS, *REQUESTED_KEYS)
    return [key for key in keys if all(map(info.has, _NEEDS.get(key, ())))]


def default_keys(info: EnvInfo) -> list[str]:
    """Where endings are unknown, an episode's first and last frame need not be the game's."""
    return [*columns_of(info), *(PLACE_KEYS if info.has("endings") else ["valid"])]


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
