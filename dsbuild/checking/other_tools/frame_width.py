"""Whether frames that have a square number of pixels are square, as every 16:9 frame has.

Edges run on from one row of a picture into the next. So a pixel is more like the one that comes a
whole row later than like that one's neighbours. That holds best at the true width.
"""

import contextlib
import posixpath
from collections.abc import Iterator, Sequence

import numpy as np

from dsbuild.checking.other_tools.description import adopt_again
from dsbuild.checking.other_tools.scanning import open_shard, state_shape
from dsbuild.format.folder import Folder
from dsbuild.format.manifest import Manifest
from dsbuild.format.records import decode_foreign
from dsbuild.format.unpickle import RecordError
from dsbuild.locations.findings import Finding
from dsbuild.spec.environment import Frames
from dsbuild.system.errors import FileError

_NARROWEST, _WIDEST = 0.55, 2
"""The widths that are tried, as multiples of the square's. At a half, stripes would line up."""
_CLEAR_LEAD = 0.05
_SMALLEST_SIDE = 16
_SHARDS_SAMPLED = 8


def check_guessed_shape(
    folder: Folder, paths: Sequence[str], manifest: Manifest | None
) -> Iterator[Finding]:
    """No metadata states the frames' shape, so a few of them must bear out that they are square."""
    if not (samples := list(_sample_frames(folder, paths))):
        return
    height, width, _ = shape = samples[0].shape
    if height != width or (manifest and manifest.frame_shape != shape):
        return  # The records state it, or the metadata once did.
    if other := likelier_width(np.stack([frame for frame in samples if frame.shape == shape])):
        sides = height * width // other, other
        problem = f"the frames were taken for {height}x{width}, but look like {sides[0]}x{sides[1]}"
        fix = f"If that is their height and width, {state_shape(*sides)}"
        if manifest:
            fix += f" {adopt_again(folder)}"
        yield Finding("invalid-record", posixpath.dirname(paths[0]), problem, fix)


def _sample_frames(folder: Folder, paths: Sequence[str]) -> Iterator[Frames]:
    """Damage is passed over, since the other checks report it."""
    for path in paths[:: max(1, len(paths) // _SHARDS_SAMPLED)]:
        if not isinstance(reader := open_shard(folder, path), Finding):
            with reader, contextlib.suppress(FileError, RecordError):
                for number in range(0, len(reader), len(reader) // 2 + 1):
                    frames = decode_foreign(reader[number])["frames"]
                    yield frames[len(frames) // 2].copy()


def likelier_width(frames: Frames) -> int | None:
    """A width at which the pixels of these frames line up clearly better than at their own."""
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
