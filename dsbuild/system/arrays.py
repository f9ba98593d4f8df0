"""What a user's function returns, as a NumPy array."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

_NARROW_FLOAT = re.compile(r"bfloat16$|float[468]_")


def as_numpy(value: Any) -> NDArray[Any]:
    """An array of NumPy, PyTorch or JAX, on any device, or a list of them. It may share memory.

    NumPy has no bfloat16 and no floats of 8 bits or fewer, so those become float32, losing nothing.
    """
    if type(value) is np.ndarray and value.dtype.isbuiltin == 1:
        return value
    if isinstance(value, list | tuple) and value and hasattr(value[0], "detach"):
        return np.stack([as_numpy(item) for item in value])
    is_narrow = bool(_NARROW_FLOAT.search(str(getattr(value, "dtype", ""))))
    if hasattr(value, "detach"):
        value = (value.float() if is_narrow else value).numpy(force=True)
    return np.asarray(value, np.float32 if is_narrow else None)
