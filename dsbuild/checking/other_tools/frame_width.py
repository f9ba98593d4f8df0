"""Whether frames that have a square number of pixels are square, as every 16:9 frame has.

Edges run on from one row of a picture into the next. So a pixel is more like the one that comes a
whole row later than like that one's neighbours. That holds best at the true width.
"""

import math

import numpy as np

from dsbuild.spec.environment import Frames

_ASIDE = 3
"""How far to the side those neighbours lie."""
_CLEAR_LEAD = 0.05
_SMALLEST_SIDE = 16


def likelier_width(frames: Frames) -> int | None:
    """A width at which the pixels of these frames line up clearly better than at their own."""
    count, height, width, _ = frames.shape
    if width < _SMALLEST_SIDE:
        return None
    pixels, size = frames.reshape(count, -1, 3).astype(np.int16), height * width

    def difference(distance: int) -> float:
        return float(np.abs(pixels[:, distance:] - pixels[:, :-distance]).mean())

    def alignment(distance: int) -> float:
        aside = (difference(distance - _ASIDE) + difference(distance + _ASIDE)) / 2
        return 1 - difference(distance) / aside if aside else 0

    others = [n for n in range(math.ceil(width / 2), 2 * width + 1) if not size % n]
    best = max(others, key=alignment)
    return best if alignment(best) > 1.5 * max(alignment(width), 0) + _CLEAR_LEAD else None
