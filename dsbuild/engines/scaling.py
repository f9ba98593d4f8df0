"""The spec's `resize`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dsbuild.spec.environment import Frames


def scaled(frame: Frames, size: tuple[int, int]) -> Frames:
    if frame.shape[:2] == size:
        return frame
    import cv2

    shrinks = size[0] <= frame.shape[0] and size[1] <= frame.shape[1]
    method = cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR_EXACT
    return np.asarray(cv2.resize(frame, size[::-1], interpolation=method), np.uint8)


def scaled_mask(mask: NDArray[Any], size: tuple[int, int]) -> NDArray[Any]:
    """The mask at `size`. Classes can't be blended, so a pixel takes the one at its centre."""
    if mask.shape == size:
        return mask
    rows, columns = (
        (2 * np.arange(new) + 1) * old // (2 * new)
        for old, new in zip(mask.shape, size, strict=True)
    )
    return np.asarray(mask.take(rows, axis=0).take(columns, axis=1))
