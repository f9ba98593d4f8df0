"""Clips, and the episodes that they make up. A format is a function from a file to its clips.

It gives none for a file of another kind, and may raise anything for a damaged one.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from dsbuild.format.columns import Arrays
from dsbuild.importing.names import is_next
from dsbuild.system.errors import DataError, DsbuildError, printable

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
    labels: Mapping[str, Any] = field(default_factory=dict)
    """Further arguments of `Writer.add`, like `level_seed`."""
    notes: Mapping[str, Any] = field(default_factory=dict)
    """The `Request.notes` of our export."""


Format: TypeAlias = Callable[[Path], Iterator[Clip]]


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


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """A block in which an error is this file's fault. Each library raises its own kinds."""
    try:
        yield
    except (DsbuildError, MemoryError):
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or error
        raise DataError(printable(f"can't read {path}: {cause}")) from error


def clips_in(path: Path, read: Format) -> Iterator[Clip]:
    """The file's clips. Any error in reading them or their rows names the file."""

    def guarded(items: Iterable[_Row]) -> Iterator[_Row]:
        with reading(path):
            yield from items

    return (replace(clip, rows=guarded(clip.rows)) for clip in guarded(read(path)))


def joined(clips: Iterable[Clip]) -> Iterator[Clip]:
    """A clip for each episode. One that a file leaves unfinished goes on in the next by number."""
    parts: list[Clip] = []
    for clip in clips:
        if parts:
            before, after = parts[-1].files[0], clip.files[0]
            if not (parts[-1].goes_on and (before == after or is_next(before, after))):
                yield _episode(parts)
                parts = []
        parts.append(clip)
    if parts:
        yield _episode(parts)


def _episode(parts: Sequence[Clip]) -> Clip:
    first = parts[0]  # A later part may have no step, and so not know the shape of an action.
    steps = [first.steps, *(part.steps for part in parts[1:] if any(map(len, part.steps.values())))]
    with reading(parts[-1].files[0]):
        return replace(
            first,
            files=tuple(dict.fromkeys(path for part in parts for path in part.files)),
            rows=itertools.chain(*(part.rows for part in parts)),
            steps={name: np.concatenate([one[name] for one in steps]) for name in first.steps},
            has_last_frame=parts[-1].has_last_frame,
        )
