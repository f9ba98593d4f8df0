"""An `.npz` file written piece by piece. NumPy's own writer needs every array in memory."""

import contextlib
import shutil
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

NUMPY_LEVEL = 6
"""The compression of `np.savez_compressed`."""


class NpzWriter(contextlib.ExitStack):
    """A writer of `.npz` files, whose arrays wait in unnamed files in `folder` until saved."""

    def __init__(self, folder: Path, level: int = 1) -> None:
        """`level` is zlib's, from 1 for the fastest to 9 for the smallest."""
        super().__init__()
        self._folder, self._level = folder, level
        self._files: dict[str, IO[bytes]] = {}
        self._headers: dict[str, dict[str, Any]] = {}

    def append(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        """Lengthen these arrays along their first axis. One without axes can be given only once."""
        for name, array in arrays.items():
            if name not in self._files:
                self._files[name] = self.enter_context(tempfile.TemporaryFile(dir=self._folder))  # noqa: SIM115
            shape = (self.rows(name) + len(array), *array.shape[1:]) if array.ndim else ()
            self._headers[name] = {"descr": array.dtype.str, "fortran_order": False, "shape": shape}
            self._files[name].write(np.ascontiguousarray(array).data)

    def rows(self, name: str) -> int:
        return int(self._headers[name]["shape"][0]) if name in self._headers else 0

    def save(self, name: str) -> None:
        """Write the file, and start again with empty arrays."""
        with zipfile.ZipFile(
            self._folder / name, "w", zipfile.ZIP_DEFLATED, compresslevel=self._level
        ) as npz:
            for key, header in self._headers.items():
                with npz.open(f"{key}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array_header_1_0(member, header)
                    (file := self._files[key]).seek(0)
                    shutil.copyfileobj(file, member)
                    file.seek(0)
                    file.truncate()
        self._headers.clear()
