"""The pool: decoded frames, which are kept for the other windows of their group."""

import threading
from abc import ABC, abstractmethod
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dsbuild.format.columns import Arrays
from dsbuild.reading.order import Groups
from dsbuild.reading.rows import Rows
from dsbuild.reading.source import Numbers
from dsbuild.system.failures import as_ours
from dsbuild.system.storage import REQUESTS_AT_ONCE, map_ahead

Allocate: TypeAlias = Callable[[tuple[int, ...], np.dtype[Any]], NDArray[Any]]


class Poolable(ABC):
    """What a pool needs of `Windows`."""

    _is_remote: bool
    _decoded_keys: Sequence[str]
    """The keys whose rows have to be decoded or drawn."""

    @abstractmethod
    def _empty(self, count: int, allocate: Allocate = np.empty) -> Rows:
        """Arrays for a batch of so many windows."""

    @abstractmethod
    def _fill(self, positions: Numbers, out: Rows) -> None:
        """Write the windows at these positions into `out`, for each of its keys."""

    @abstractmethod
    def _decode(self, positions: Numbers) -> tuple[Arrays, Numbers]:
        """The `_decoded_keys` of the frames that these windows show, and each window's rows there.

        The positions are in order.
        """


@dataclass
class _Entry:
    """One group. Whoever needs it first decodes it, while the others wait."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    decoded: tuple[Arrays, Numbers] | None = None
    size_bytes: int = 0
    draws: int = 0


class Pool:
    """Gives batches of windows, and keeps about `capacity` bytes of the groups used last.

    Threads may share it. A process must make its own, or unpickle one, which is then empty.
    """

    def __init__(self, windows: Poolable, groups: Groups, capacity: int) -> None:
        self._windows, self._groups, self._capacity = windows, groups, capacity
        self._entries = OrderedDict[int, _Entry]()
        self._lock, self._used_bytes = threading.Lock(), 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Pool, (self._windows, self._groups, self._capacity)

    def batch(self, positions: Numbers, allocate: Allocate = np.empty) -> Rows:
        """The windows at these positions, in new arrays."""
        windows = self._windows
        pooled = windows._decoded_keys if self._groups.size > 1 else ()
        try:
            batch = windows._empty(len(positions), allocate)
            if pooled:
                self._copy(positions, {key: batch[key] for key in pooled})
            windows._fill(positions, {key: batch[key] for key in batch if key not in pooled})
        except Exception as error:  # As `public` does, whose look at the arguments is slow.
            if (ours := as_ours(error)) is None or ours is error:
                raise
            raise ours from error
        return batch

    def _copy(self, positions: Numbers, out: Rows) -> None:
        wanted = defaultdict(list)
        groups, members = self._groups.locate(positions)
        for slot, (group, member) in enumerate(zip(groups.tolist(), members.tolist(), strict=True)):
            wanted[group].append((slot, member))

        def copy(group: int) -> None:
            columns, rows = self._draw(group, len(wanted[group]))
            for key, values in out.items():
                for slot, member in wanted[group]:
                    # The default mode would copy twice.
                    columns[key].take(rows[member], 0, values[slot], "clip")

        missing = [group for group in wanted if group not in self._entries]
        for group in wanted.keys() - missing:
            copy(group)
        at_once = min(len(missing), REQUESTS_AT_ONCE) if self._windows._is_remote else 1
        list(map_ahead(copy, missing, at_once))

    def _draw(self, group: int, count: int) -> tuple[Arrays, Numbers]:
        """A group's decoded frames, from which `count` windows are about to be taken."""
        with self._lock:
            if (entry := self._entries.get(group)) is None:
                entry = self._entries[group] = _Entry()
            entry.draws += count
            # A group that has given all its windows is the first to make room.
            self._entries.move_to_end(group, last=entry.draws % self._groups.size != 0)
        with entry.lock:
            if entry.decoded is None:
                entry.decoded = columns, rows = self._windows._decode(self._groups.members(group))
                self._admit(group, entry, sum(a.nbytes for a in (rows, *columns.values())))
            return entry.decoded

    def _admit(self, group: int, entry: _Entry, size_bytes: int) -> None:
        with self._lock:
            if self._entries.get(group) is entry:
                entry.size_bytes = size_bytes
                self._used_bytes += size_bytes
            while self._used_bytes > self._capacity and len(self._entries) > 1:
                self._used_bytes -= self._entries.popitem(last=False)[1].size_bytes
