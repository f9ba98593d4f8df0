"""Sequences whose items are read when they are asked for."""

import bisect
import operator
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import SupportsIndex, TypeVar, overload

import numpy as np

Item = TypeVar("Item")


class LazySequence(Sequence[Item]):
    """Indexes as a list does, except that a slice reads nothing either."""

    @abstractmethod
    def _read(self, position: int) -> Item:
        """The item at a position from 0 to `len(self) - 1`."""

    @overload
    def __getitem__(self, key: SupportsIndex) -> Item: ...

    @overload
    def __getitem__(self, key: slice) -> Sequence[Item]: ...

    def __getitem__(self, key: SupportsIndex | slice) -> Item | Sequence[Item]:
        if isinstance(key, slice):
            return _Slice(self, range(len(self))[key])
        return self._read(self._position(key))

    def _position(self, key: SupportsIndex) -> int:
        if not -len(self) <= (position := operator.index(key)) < len(self):
            raise IndexError(f"index {position} is out of range for {len(self):,} items")
        return position % len(self)

    def __iter__(self) -> Iterator[Item]:
        return map(self._read, range(len(self)))


class _Slice(LazySequence[Item]):
    def __init__(self, whole: Sequence[Item], positions: range) -> None:
        self._whole, self._positions = whole, positions

    def __len__(self) -> int:
        return len(self._positions)

    def __repr__(self) -> str:
        return f"{self._whole!r}[{self._positions}]"

    def _read(self, position: int) -> Item:
        return self._whole[self._positions[position]]


def find_run(firsts: Sequence[int], position: int) -> tuple[int, int]:
    """The run that holds a position, and the position in it. The runs start at `firsts`."""
    run = bisect.bisect_right(firsts, position) - 1
    return run, position - firsts[run]


def spread(total: int, count: int) -> list[int]:
    """Evenly spaced positions below `total`: at most `count`, with the first and the last."""
    return [round(at) for at in np.linspace(0, total - 1, min(count, total)).tolist()]
