"""The seam between readers and what holds a column of frames, such as records or the cache."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dsbuild.format.columns import Arrays, Column

FrameNumbers: TypeAlias = NDArray[np.int64]
"""Frames, numbered through one dataset's split. An episode of T actions takes T + 1 numbers."""

EpisodeNumbers: TypeAlias = NDArray[np.int64]
"""Episodes, by their index in one dataset's split."""

RecordNumbers: TypeAlias = NDArray[np.int64]
"""Records, numbered through the shards of one dataset's split."""

StepNumbers: TypeAlias = NDArray[np.int64]
"""Frames, or the steps taken from them, counted from the start of their own episode."""


class Provider(Protocol):
    """Some columns of one split, each with a row for every frame.

    A provider can be pickled, forked, and shared by threads. Damage raises `DataError`.
    """

    @property
    def columns(self) -> Mapping[str, Column]: ...

    def gather(self, frames: FrameNumbers, out: Arrays) -> None:
        """Fill `out[key][i, j]` with the row of `frames[i, j]`, for each key of `out`.

        Each `frames[i]` lies in one episode and never goes back, but may repeat or skip frames.
        The arrays of `out` are contiguous, and have their columns' types.
        """


class Piece(NamedTuple):
    """Consecutive frames of one episode that are decoded together, such as a record."""

    origin: int
    """The number of its first frame."""
    length: int
    episode: int
    record: int = 0


def scatter(
    frames: FrameNumbers,
    piece_holding: Callable[[int], Piece],
    decode: Callable[[list[Piece]], Iterable[Arrays]],
    out: Arrays,
) -> None:
    """A `gather` from pieces, holding one at a time. `decode` gets them in order, each once."""
    frames, copies = frames.ravel(), defaultdict(list)
    breaks = (frames[1:] - frames[:-1] != 1).nonzero()[0] + 1
    for start, stop in itertools.pairwise([0, *breaks.tolist(), len(frames)]):
        while start < stop:
            piece = piece_holding(frame := frames.item(start))
            row = frame - piece.origin
            count = min(stop - start, piece.length - row)
            copies[piece].append((start, row, count))
            start += count
    targets = {key: values.reshape(len(frames), *values.shape[2:]) for key, values in out.items()}
    decoded = iter(decode(pieces := sorted(copies)))
    for piece in pieces:
        columns = next(decoded)
        for key, target in targets.items():
            for start, row, count in copies[piece]:
                target[start : start + count] = columns[key][row : row + count]
        del columns  # The next piece can then have its memory, and needs no fresh pages.
