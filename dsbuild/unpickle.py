"""Loading a pickle that somebody else wrote, without running anything in it."""

import io
import pickle
from typing import Any

import numpy as np

from dsbuild.errors import DataError


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("numpy", "array"):
            return np.array
        raise DataError(f"the record's pickle names {module}.{name}, which is not allowed")


def unpickle(data: bytes) -> dict[str, Any]:
    """A record's dict of plain values and NumPy arrays. Anything else is a `DataError`."""
    try:
        record = _Unpickler(io.BytesIO(data)).load()
    except DataError:
        raise
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise DataError(f"the record is not a readable pickle: {error}") from None
    if not isinstance(record, dict):
        raise DataError(f"the record is a {type(record).__name__}, not a dict")
    return record
