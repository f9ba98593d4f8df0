"""Whether a prediction still shows the objects of the true frames."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dsbuild.measuring.cases.case import Objects
from dsbuild.measuring.scoring.metrics import OBJECTS, Floats, Ratio, as_floats, metric

_SHIFTS = np.arange(-2, 3)
_SHORTEST_FIRST = np.hypot(_SHIFTS[:, None], _SHIFTS).argsort(axis=None, kind="stable")
"""It settles ties, which arise where a shift takes a thin object out of its own pixels."""
_WEIGHTS = np.array([[1], [1], [4]], np.float32)
"""Of the squared distances to the pictures with an object, without it, and without any. The last
has to be twice as near, or an object would be lost along with its neighbours."""
_LEAST_CONTRAST = 1 / 4  # Plain grey is nearer to most objects than to what lies behind them.
_TOO_SMALL = "these frames show no object large enough to be seen; try a larger render_size"


@metric(OBJECTS, "object recall", with_copying=True, if_absent=_TOO_SMALL)
def object_recall(kept: dict[str, Ratio]) -> Ratio:
    return Ratio(sum(part for part, _ in kept.values()), sum(whole for _, whole in kept.values()))


@metric(OBJECTS, "recall", per="class", with_copying=True, by_area=False, if_absent=_TOO_SMALL)
def class_recall(kept: dict[str, Ratio]) -> dict[str, Ratio]:
    return kept


def kept_objects(
    predicted: Floats, true: Floats, objects: Objects, classes: Sequence[str]
) -> dict[str, Ratio]:
    """For each class, how many objects are kept and how many there are.

    An object is kept if the prediction there is nearer to the picture with it than to those
    without it, each at its best shift, and has some of that picture's contrast.
    """
    if not objects.size:
        return {}
    steps, kinds, counts, rows, columns = objects[:5].astype(np.intp)
    starts = np.flatnonzero(np.diff(steps * len(classes) + kinds, prepend=-1))
    sizes = np.diff(starts, append=len(steps))

    def sums(values: NDArray[Any]) -> NDArray[Any]:
        """From `(..., P, 3)` to a sum for each object."""
        return np.add.reduceat(values.reshape(*values.shape[:-2], -1), 3 * starts, axis=-1)

    shifted, picture = _around(predicted, steps, rows, columns), true[steps, rows, columns]
    pictures = np.stack([picture, *np.split(as_floats(objects[5:].T.astype(np.uint8)), 2, axis=1)])
    distances = np.stack([sums(np.square(shifted - each)) for each in pictures], axis=1) * _WEIGHTS
    shifts, nearest = np.divmod(distances.reshape(-1, len(starts)).argmin(axis=0), len(pictures))

    means = (np.add.reduceat(picture, starts) / sizes[:, None]).repeat(sizes, axis=0)
    shown, contrast = shifted[shifts.repeat(sizes), np.arange(len(steps))], picture - means
    is_distinct = sums((shown - means) * contrast) >= _LEAST_CONTRAST * sums(contrast * contrast)

    kinds, counts, is_kept = kinds[starts], counts[starts], (nearest == 0) & is_distinct
    kept, present = np.bincount(kinds, counts * is_kept), np.bincount(kinds, counts)
    return {classes[kind]: Ratio(kept[kind], present[kind]) for kind in np.unique(kinds).tolist()}


def _around(
    frames: NDArray[Any], steps: NDArray[np.intp], rows: NDArray[np.intp], columns: NDArray[np.intp]
) -> NDArray[Any]:
    """`(25, P, 3)`: these pixels under each shift, shortest first. A frame's edge repeats."""
    _, height, width, _ = frames.shape
    down = (steps * height + (rows + _SHIFTS[:, None]).clip(0, height - 1)) * width
    across = (columns + _SHIFTS[:, None]).clip(0, width - 1)
    places = (down[:, None] + across).reshape(-1, len(steps))[_SHORTEST_FIRST]
    return np.asarray(frames.reshape(-1, 3).take(places, axis=0))
