"""The dicts of arrays that trainers get, and their keys."""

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

_PLACE_KEYS = ("is_first", "is_last", "is_terminal", "valid", "episode_index", "start_step")
_LABEL_KEYS = ("level_seed", "policy_index", "outcome_index", "dataset_index")
RESERVED_KEYS = (*_PLACE_KEYS, *_LABEL_KEYS, "step", "return_to_go")
"""The keys that are worked out from where a window lies, and not read from a column."""

_NEEDS: dict[str, tuple[Fact, ...]] = {
    "is_terminal": ("endings",),
    "level_seed": ("levels",),
    "return_to_go": ("rewards", "endings"),
}


def reserved_keys(info: EnvInfo) -> list[str]:
    """The keys besides the columns that these episodes can give. None is made up."""
    return [key for key in RESERVED_KEYS if all(map(info.has, _NEEDS.get(key, ())))]


def default_keys(info: EnvInfo) -> list[str]:
    """Where endings are unknown, an episode's first and last frame need not be the game's."""
    return [*columns_of(info), *(_PLACE_KEYS if info.has("endings") else ["valid"])]


def chunk_rows(chunk: Chunk, info: EnvInfo) -> Rows:
    """A copy of the rows as they are stored, and where they lie in their episode."""
    header, numbers = chunk.header, np.arange(len(chunk.frames))
    is_last = header.start_step + numbers == header.episode_length
    rows = {name: values.copy() for name, values in chunk.columns.items()} | {
        "is_first": header.start_step + numbers == 0,
        "is_last": is_last,
        "is_terminal": is_last & header.terminated,
        "valid": numbers < header.valid_length,
        "episode_index": np.array(header.episode_index, np.int64),
        "start_step": np.array(header.start_step, np.int64),
    }
    return rows if info.has("endings") else {key: rows[key] for key in default_keys(info)}
