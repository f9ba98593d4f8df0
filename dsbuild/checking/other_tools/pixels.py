"""Two heuristics on pixels: whether the level has changed, and how wide the frames are."""

import numpy as np
from numpy.typing import NDArray

from dsbuild.spec.environment import Frames

_CHANGED_FRACTION = 0.18
"""Of the pixels, at a change of level. Chosen on other seeds than the benchmark's."""

_NARROWEST, _WIDEST = 0.55, 2
"""The widths that are tried, as multiples of the frames' own. At a half, stripes would line up."""
_CLEAR_LEAD = 0.05
_SMALLEST_SIDE = 16


def palette(frame: Frames) -> NDArray[np.float64]:
    """The fraction of the pixels in each of 512 colours."""
    red, green, blue = (frame >> 5).reshape(-1, 3).astype(np.uint16).T
    return np.bincount(64 * red + 8 * green + blue, minlength=512) / len(red)


def is_level_change(before: NDArray[np.float64], after: NDArray[np.float64]) -> bool:
    """Whether the frames with these palettes seem to show different levels.

    Within a level the view scrolls, which moves every pixel but hardly changes the mix of colours.
    Another level nearly always has another background and another ground.
    `python -m benchmarks.next_level_frames` measures how often that is wrong.
    """
    return bool(np.abs(before - after).sum() / 2 > _CHANGED_FRACTION)


def likelier_width(frames: Frames) -> int | None:
    """A width at which the pixels of these frames line up clearly better than at their own.

    Edges run on from one row of a picture into the next. So a pixel is more like the one that comes
    a whole row later than like that one's neighbours. That holds best at the true width.
    """
    count, height, width, _ = frames.shape
    if width < _SMALLEST_SIDE:
        return None
    pixels, size = frames.reshape(count, -1, 3).astype(np.int16), height * width
    gap = max(3, width // 12)  # how far to the side the neighbours lie

    def difference(distance: int) -> float:
        return float(np.abs(pixels[:, distance:] - pixels[:, :-distance]).mean())

    def alignment(distance: int) -> float:
        aside = (difference(distance - gap) + difference(distance + gap)) / 2
        return 1 - difference(distance) / aside if aside else 0

    others = [n for n in range(int(_NARROWEST * width), _WIDEST * width + 1) if not size % n]
    best = max(others, key=alignment)
    return best if alignment(best) > 1.5 * max(alignment(width), 0) + _CLEAR_LEAD else None
