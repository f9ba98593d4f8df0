"""An `.npz` file read row by row. NumPy's own reader needs a whole array in memory."""

import json
import math
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from dsbuild.format.columns import Arrays


class Npz:
    """The arrays in a file, and the `notes` that our exports leave as its comment."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with zipfile.ZipFile(path) as file:
            self.names = [name.removesuffix(".npy") for name in file.namelist()]
            self.notes: dict[str, Any] = json.loads(file.comment or "{}")

    def require(self, *names: str) -> None:
        if missing := [name for name in names if name not in self.names]:
            raise ValueError(f"it has no {', '.join(missing)}, only {', '.join(self.names)}")

    def __getitem__(self, name: str) -> NDArray[Any]:
        with np.load(self.path, allow_pickle=False) as file:
            return np.asarray(file[name])

    def labels(self) -> dict[str, Any]:
        """The `Clip.labels` of a file that holds one episode."""
        stored = {name: self[name].item(0) for name in ("level_seed", "text") if name in self.names}
        return {**stored, **self.notes.get("labels", {})}

    def rows(self, names: Mapping[str, str], count: int) -> Iterator[Arrays]:
        """The rows of the arrays that `names` maps to, each of which must have `count` of them."""
        columns = [self._rows(name, count) for name in names.values()]
        return (dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True))

    def _rows(self, name: str, count: int) -> Iterator[NDArray[Any]]:
        with zipfile.ZipFile(self.path) as file, file.open(f"{name}.npy") as member:
            npy.read_magic(member)  # Later versions of the header are only for structured types.
            (length, *shape), is_fortran, dtype = npy.read_array_header_1_0(member)
            if length != count:
                raise ValueError(f"{name} has {length:,} rows, and should have {count:,}")
            if is_fortran or dtype.hasobject:  # Its rows are not stored one after the other.
                yield from self[name]
                return
            size = dtype.itemsize * math.prod(shape)
            for _ in range(count):
                yield np.frombuffer(member.read(size), dtype).reshape(shape)
