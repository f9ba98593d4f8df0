"""stable-worldmodel's layout: an HDF5 file for each split, with a row for each frame."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dsbuild.exporting.interface import Format, Request, each_split
from dsbuild.format.columns import Arrays
from dsbuild.spec.episode import Split
from dsbuild.system.errors import import_extra

_EXACT_IN_FLOAT32 = 2**24  # It holds every whole number up to this one.


def _write(request: Request, split: Split) -> None:
    lengths = request.splits[split].lengths + 1
    offsets, total = np.cumsum(lengths) - lengths, int(lengths.sum())
    action_type = np.float64 if _has_large_actions(request, split) else np.float32
    with new_file(request.folder / f"{split}.h5", "hdf5") as file:
        file.create_dataset("ep_len", data=lengths.astype(np.int32), chunks=True)
        file.create_dataset("ep_offset", data=offsets, chunks=True)
        for number, (_, episode) in enumerate(request.episodes(split)):
            row, rows = int(offsets[number]), episode.length + 1
            _put(file, total, row, _aligned(request.steps(episode), action_type))
            place = {
                "ep_idx": np.full(rows, number),
                "step_idx": np.arange(rows),
                "level_seed": np.full(rows, episode.level_seed),
            }
            if request.has_text:
                place["text"] = np.full(rows, episode.text, np.dtype("O", metadata={"vlen": str}))
            _put(file, total, row, place)
            for piece in request.pieces(episode):
                _put(file, total, row, {"pixels": (frames := piece.pop("frames")), **piece})
                row += len(frames)
            request.advance(split)


def _has_large_actions(request: Request, split: Split) -> bool:
    """Whether float32 would round some of them."""
    info = request.sources[0].info
    if info.continuous or not request.has("actions") or request.has("action space"):
        return (info.num_actions or 0) > _EXACT_IN_FLOAT32
    sizes = (np.abs(episode.actions).max(initial=0) for _, episode in request.episodes(split))
    return bool(max(sizes) > _EXACT_IN_FLOAT32)


def _aligned(steps: Arrays, action_type: DTypeLike) -> Arrays:
    """The steps' columns. An action is on the row it is taken from, and an ending on the next.

    stable-worldmodel's own collector puts the reward on the next row too, and NaN in the first. But
    TD-MPC2, its one trainer that reads rewards, takes each from its action's row.
    """
    columns = {}
    for name, values in steps.items():
        if name == "actions":  # As floats, because trainers know an episode's last row by its NaN.
            actions = (values[:, None] if values.ndim == 1 else values).astype(action_type)
            columns["action"] = np.pad(actions, [(0, 1), (0, 0)], constant_values=np.nan)
        elif name == "rewards":
            columns["reward"] = np.pad(values, (0, 1))
        else:
            columns[name] = np.pad(values, (1, 0))
    return columns


def _put(file: Any, total: int, row: int, columns: Arrays) -> None:
    for name, values in columns.items():
        if name not in file:
            shape, is_large = values.shape[1:], values.ndim > 2
            # The trainer reads a few rows at a time, so a picture is compressed by itself.
            packed = {"chunks": (1, *shape), "compression": "gzip", "compression_opts": 1}
            layout = packed if is_large else {"chunks": True}
            file.create_dataset(name, (total, *shape), values.dtype, **layout)
        file[name][row : row + len(values)] = values


@contextlib.contextmanager
def new_file(path: Path, format_name: str) -> Iterator[Any]:
    """An HDF5 file in which a full disk is an ordinary error.

    HDF5 crashes if it can't empty a cache into a full disk. So all arrays are written in chunks,
    and without the cache for those.
    """
    h5py = import_extra("h5py", extra=format_name, purpose=f"exporting to {format_name}")
    try:
        with h5py.File(path, "w", track_order=True, locking=False, rdcc_nbytes=0) as file:
            yield file
    except (OSError, RuntimeError) as error:
        if not (number := re.search(r"errno = (\d+)", str(error))):
            raise
        raise OSError(int(number[1]), os.strerror(int(number[1]))) from error


FORMAT = Format(
    name="hdf5",
    description="for stable-worldmodel",
    write=each_split(_write),
    own_columns=[
        "pixels",
        "action",
        "reward",
        "terminated",
        "truncated",
        "level_seed",
        "ep_idx",
        "step_idx",
        "ep_len",
        "ep_offset",
    ],
)
