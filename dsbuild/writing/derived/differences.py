"""How far a function's result lies from stored rows, beyond the rounding of its type."""

import math
import re
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Values: TypeAlias = NDArray[Any]

_SUM_STEPS = 128
"""How many steps of float32 or float64 a network's sums drift when their order changes."""
_OUTLIER = 4
"""How many times the rounding a single value may have, while the mean stays within it."""
_NEVER_ROUNDING = 0.3
"""Four steps of float8 would allow nearly anything."""


class FunctionResult(NamedTuple):
    """What a function gave for an episode."""

    values: Values
    type_name: str
    """The type that it returned, which for bfloat16 and float8 is not that of `values`."""


class Difference(NamedTuple):
    size: float = 0
    """The least `tolerance` that allows it: the mean over the values that are not zero in both.

    A float counts with its relative difference, and any other value that has changed counts 1.
    """
    text: str = ""


def difference(stored: Values, result: FunctionResult) -> Difference:
    values = result.values
    if (stored.dtype, stored.shape) != (values.dtype, values.shape):
        text = (
            f"it gives rows of {values.dtype} {values.shape[1:]}, and the stored ones are "
            f"{stored.dtype} {stored.shape[1:]}"
        )
        return Difference(math.inf, text)
    old, new = stored.reshape(len(stored), -1), values.reshape(len(values), -1)
    differs = (old != new) & ~(np.isnan(old) & np.isnan(new))
    if not differs.any():
        return Difference()
    # Zeros would hide a change in sparse labels.
    count = np.count_nonzero((old != 0) | (new != 0))
    changed = np.count_nonzero(differs)
    text = f"{changed:,} of its {stored.size:,} values differ"
    if stored.dtype.kind in "biu":
        return Difference(float(changed / count), text)
    with np.errstate(all="ignore"):  # What is not finite differs wholly, by way of `fmin`.
        wide = np.result_type(stored.dtype, np.float32)
        gaps = np.abs(new[differs].astype(wide) - old[differs])
        fractions = np.fmin(gaps / _scales(old, new, differs), 1)
    size = float(fractions.sum(dtype=np.float64) / count)
    rounding = _rounding(stored, result.type_name)
    if size <= rounding and fractions.max() <= min(_OUTLIER * rounding, _NEVER_ROUNDING):
        return Difference()
    how = f"by up to {gaps.max():.3g}" if np.isfinite(gaps).all() else "and some are not finite"
    return Difference(size, f"{text}, {how}")


def _scales(old: Values, new: Values, differs: NDArray[np.bool_]) -> Values:
    """What each difference is measured against: the value's own size, or else the typical one.

    A sum that ends near zero has the rounding of its larger terms. Only the features that differ
    say what is typical, so that large ones which are the same never hide a change in small ones.
    """
    features = differs.any(axis=0)
    usual = np.minimum(np.abs(old[:, features]), np.abs(new[:, features]))
    usual = usual[np.isfinite(usual) & (usual > 0)]
    usual = usual[usual < usual.max(initial=0)]  # The largest may be a filler, like -1e9.
    typical = np.quantile(usual, 0.5, method="lower") if usual.size else 0
    sizes = np.maximum(np.abs(old[differs]), np.abs(new[differs]))
    return np.asarray(np.maximum(sizes, max(typical, np.finfo(old.dtype).tiny)))


def _rounding(stored: Values, type_name: str) -> float:
    """The relative difference that rounding explains. Narrow floats are summed as float32."""
    step = float(np.finfo(stored.dtype).eps)
    if narrow := re.search(r"bfloat16|_e\dm(\d)", type_name):
        narrow_step = 2.0 ** -int(narrow[1] or 7)
        fractions, _ = np.frexp(stored[np.isfinite(stored)])
        if not (2 * fractions % narrow_step).any():  # Or else a finer type gave the stored rows.
            step = narrow_step
    return step + _SUM_STEPS * float(np.finfo(np.result_type(stored.dtype, np.float32)).eps)
