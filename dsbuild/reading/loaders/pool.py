"""The pool: decoded frames, which are kept for the other windows of their group."""

import contextlib
import threading
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dsbuild.format.columns import Arrays, Column
from dsbuild.reading.loaders.order import Groups
from dsbuild.reading.sources.rows import Rows
from dsbuild.reading.sources.source import Numbers
from dsbuild.system.failures import as_ours
from dsbuild.system.storage import REQUESTS_AT_ONCE, map_ahead

Allocate: TypeAlias = Callable[[tuple[int, ...], np.dtype[Any]], NDArray[Any]]

_PLACE = np.dtype(np.int32)


class Shown(NamedTuple):
    """The distinct frames that some windows show."""

    num_frames: int
    rows: Numbers
    """For each row of each window, which of those frames it shows."""
    decode: Callable[[], Arrays]


class Poolable(ABC):
    """What a pool needs of `Windows`."""

    _is_remote: bool
    _length: int
    _decoded_columns: Mapping[str, Column]
    """One row of each key that has to be decoded or drawn."""

    @abstractmethod
    def _empty(self, count: int, allocate: Allocate = np.empty) -> Rows:
        """Arrays for a batch of so many windows."""

    @abstractmethod
    def _fill(self, positions: Numbers, out: Rows) -> None:
        """Write the windows at these positions into `out`, for each of its keys."""

    @abstractmethod
    def _shown(self, positions: Numbers) -> Shown: ...

    @property
    def _bytes_for_a_frame(self) -> int:
        """What a frame takes in a pool, with the numbers that lead to it."""
        columns = self._decoded_columns.values()
        return sum(column.row_bytes for column in columns) + _PLACE.itemsize * (self._length + 2)


@dataclass(eq=False)
class _Entry:
    """One group. Whoever needs it first decodes it, while the others wait."""

    group: int
    lock: threading.Lock = field(default_factory=threading.Lock)
    places: NDArray[np.int32] = field(default_factory=lambda: np.empty(0, _PLACE))
    """The pool's rows that it takes."""
    rows: NDArray[np.int32] | None = None
    """The pool's row for each row of each of its windows, once they are there."""
    draws: int = 0
    users: int = 0


class Pool:
    """Gives batches of windows, and keeps the frames of the groups that were used last.

    They lie in one array of `size_bytes`, so that memory never fragments, and one call copies a
    batch. Threads may share a pool. A process must make its own, or unpickle one, which is empty.
    """

    def __init__(self, windows: Poolable, groups: Groups, size_bytes: int) -> None:
        self.windows, self._groups, self._size_bytes = windows, groups, size_bytes
        is_useful = groups.size > 1 and windows._decoded_columns
        count = size_bytes // windows._bytes_for_a_frame if is_useful else 0
        columns = windows._decoded_columns.items() if count else ()
        self._frames = {key: np.empty((count, *c.shape), c.dtype) for key, c in columns}
        self._free = np.arange(count, dtype=_PLACE)
        self._entries, self._lock = OrderedDict[int, _Entry](), threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Pool, (self.windows, self._groups, self._size_bytes)

    def fill(self, positions: Numbers, out: Rows) -> None:
        """Write the windows at these positions into `out`, which has all their keys."""
        try:
            if self._frames and len(positions):
                self._copy(positions, {key: out[key] for key in self._frames})
            self.windows._fill(positions, {key: out[key] for key in out if key not in self._frames})
        except Exception as error:  # As `public` does, whose look at the arguments is slow.
            if (ours := as_ours(error)) is None or ours is error:
                raise
            raise ours from error

    def _copy(self, positions: Numbers, out: Rows) -> None:
        groups, members = self._groups.locate(positions)
        rows, left_out = np.zeros((len(positions), self.windows._length), np.intp), []
        with self._using(groups.tolist()) as entries:
            missing = [entry for entry in dict.fromkeys(entries) if entry.rows is None]
            at_once = min(len(missing), REQUESTS_AT_ONCE) if self.windows._is_remote else 1
            list(map_ahead(self._load, _unclaimed_first(missing), at_once))
            for slot, (entry, member) in enumerate(zip(entries, members.tolist(), strict=True)):
                if entry.rows is None:
                    left_out.append(slot)
                else:
                    rows[slot] = entry.rows[member]
            for key, values in out.items():
                self._frames[key].take(rows, 0, values, "clip")  # The default would copy twice.
        if left_out:
            own = {key: values[left_out] for key, values in out.items()}
            self.windows._fill(positions[left_out], own)
            for key, values in own.items():
                out[key][left_out] = values

    @contextlib.contextmanager
    def _using(self, groups: list[int]) -> Iterator[list[_Entry]]:
        """An entry for each draw from these groups. They stay in the pool until the block ends."""
        entries = []
        with self._lock:
            for group in groups:
                entries.append(entry := self._entries.get(group) or _Entry(group))
                self._entries[group] = entry
                entry.users += 1
                entry.draws += 1
                # A group that has given all its windows is the first to make room.
                self._entries.move_to_end(group, last=entry.draws % self._groups.size != 0)
        try:
            yield entries
        finally:
            with self._lock:
                for entry in entries:
                    entry.users -= 1

    def _load(self, entry: _Entry) -> None:
        """Decode a group, unless it finds no room, as with frames of which few fit."""
        with entry.lock:
            if entry.rows is not None:
                return
            shown = self.windows._shown(self._groups.members(entry.group))
            if len(entry.places) or self._make_room(entry, shown.num_frames):
                for key, values in shown.decode().items():
                    self._frames[key][entry.places] = values
                entry.rows = entry.places[shown.rows]

    def _make_room(self, entry: _Entry, count: int) -> bool:
        with self._lock:
            while len(self._free) < count:
                oldest = next((other for other in self._entries.values() if not other.users), None)
                if oldest is None:
                    return False
                self._free = np.concatenate([self._entries.pop(oldest.group).places, self._free])
            entry.places, self._free = self._free[:count].copy(), self._free[count:]
            return True


def _unclaimed_first(entries: list[_Entry]) -> Iterator[_Entry]:
    """Consecutive batches need the same groups, and their threads should not wait in line."""
    while entries:
        entry = next((entry for entry in entries if not entry.lock.locked()), entries[0])
        entries.remove(entry)
        yield entry
