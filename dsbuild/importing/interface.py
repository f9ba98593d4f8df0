"""What an import format gives. A format is a function from a file to the clips in it.

It gives none for a file of another kind, and may raise anything for a damaged one.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from dsbuild.format.columns import Arrays

_Row = TypeVar("_Row")


@dataclass(frozen=True, kw_only=True)
class Clip:
    """An episode, or a part of one. Its frames are not read until `rows` is iterated."""

    files: tuple[Path, ...]
    rows: Iterable[Arrays]
    """Each frame, as `frames`, with its row of any other column."""
    steps: Arrays
    """Its `actions`, `rewards` and `terminated`, as far as they are known."""
    has_last_frame: bool
    """Whether there is a row after the last step."""
    goes_on: bool = False
    """Whether the next clip, if there is one, holds more of the episode."""
    frame_size: tuple[int, ...] = ()
    """The height and width, in a format whose files may differ in them."""
    labels: Mapping[str, Any] = field(default_factory=dict)
    """Further arguments of `Writer.add`, like `level_seed`."""
    notes: Mapping[str, Any] | None
    """The `Request.notes` of our export. None stands for what is usual in others' Procgen data."""


Format: TypeAlias = Callable[[Path], Iterable[Clip]]


class Cursor(Generic[_Row]):
    """A file's rows, which its clips read in their order. Any clip may be passed over."""

    def __init__(self, rows: Iterable[_Row]) -> None:
        self._rows, self._position = iter(rows), 0

    def between(self, start: int, stop: int) -> Iterator[_Row]:
        skipped, self._position = start - self._position, stop
        yield from itertools.islice(self._rows, skipped, skipped + stop - start)


def runs(is_end: NDArray[Any]) -> Iterable[tuple[int, int]]:
    """The start and stop of each run of rows up to an end, and of the rows after the last."""
    return itertools.pairwise(sorted({0, *(np.flatnonzero(is_end) + 1).tolist(), len(is_end)}))
