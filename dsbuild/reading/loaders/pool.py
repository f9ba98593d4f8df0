"""The pool: decoded frames, which are kept for the other windows of their group."""

import contextlib
import itertools
import os
import resource
import threading
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dsbuild.reading.loaders.order import Groups
from dsbuild.reading.sources.index import Numbers
from dsbuild.reading.sources.rows import Rows
from dsbuild.reading.windows.reader import WindowReader
from dsbuild.system.cpus import control_groups
from dsbuild.system.failures import as_dsbuild_error
from dsbuild.system.storage import REQUESTS_AT_ONCE, map_ahead

POOL_BYTES = 1 << 30

_MEMORY_TO_POOLS = 4
"""The pools of a node take at most a quarter of its memory."""
_RANKS_ON_A_NODE = 8
_LIMIT_FILES = "memory.max", "memory.limit_in_bytes"  # in versions 2 and 1 of control groups
_PLACE = np.dtype(np.int32)


def memory_limit() -> int:
    """The machine's bytes, or fewer if a container, a scheduler or `ulimit -v` allows fewer."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    if (addresses := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        limits.append(addresses)
    for group, name in itertools.product(control_groups("memory"), _LIMIT_FILES):
        with contextlib.suppress(OSError, ValueError):  # A group without a limit says "max".
            limits.append(int((group / name).read_text()))
    return min(limits)


def memory_for_pool(ranks: int, wanted: int = POOL_BYTES) -> int:
    """The bytes that are wanted, or fewer if the pools of a node's ranks would leave too little.

    Fewer are a power of two, so that machines whose memory differs slightly agree.
    """
    most = memory_limit() // _MEMORY_TO_POOLS // min(ranks, _RANKS_ON_A_NODE)
    return wanted if wanted <= most else 1 << most.bit_length() >> 1


def bytes_for_a_frame(windows: WindowReader) -> int:
    """What a frame takes in a pool, with the numbers that lead to it."""
    row_bytes = sum(column.row_bytes for column in windows.decoded_columns.values())
    return row_bytes + _PLACE.itemsize * (windows.length + 2)


@dataclass(eq=False)
class _HeldGroup:
    """One group. Whoever needs it first decodes it, while the others wait."""

    number: int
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

    def __init__(self, windows: WindowReader, groups: Groups, size_bytes: int) -> None:
        self.windows, self._groups, self._size_bytes = windows, groups, size_bytes
        is_useful = groups.size > 1 and windows.decoded_columns
        count = size_bytes // bytes_for_a_frame(windows) if is_useful else 0
        columns = windows.decoded_columns.items() if count else ()
        self._frames = {key: np.empty((count, *c.shape), c.dtype) for key, c in columns}
        self._free = np.arange(count, dtype=_PLACE)
        self._held, self._lock = OrderedDict[int, _HeldGroup](), threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Pool, (self.windows, self._groups, self._size_bytes)

    def fill(self, positions: Numbers, out: Rows) -> None:
        """Write the windows at these positions into `out`, which has all their keys."""
        try:
            if self._frames and len(positions):
                self._copy(positions, {key: out[key] for key in self._frames})
            self.windows.fill(positions, {key: out[key] for key in out if key not in self._frames})
        except Exception as error:  # As `public` does, whose look at the arguments is slow.
            if (ours := as_dsbuild_error(error)) is None or ours is error:
                raise
            raise ours from error

    def _copy(self, positions: Numbers, out: Rows) -> None:
        numbers, within = self._groups.locate(positions)
        rows, left_out = np.zeros((len(positions), self.windows.length), np.intp), []
        with self._using(numbers.tolist()) as groups:
            missing = [group for group in dict.fromkeys(groups) if group.rows is None]
            at_once = min(len(missing), REQUESTS_AT_ONCE) if self.windows.is_remote else 1
            list(map_ahead(self._load, _unclaimed_first(missing), at_once))
            for slot, (group, window) in enumerate(zip(groups, within.tolist(), strict=True)):
                if group.rows is None:
                    left_out.append(slot)
                else:
                    rows[slot] = group.rows[window]
            for key, values in out.items():
                self._frames[key].take(rows, 0, values, "clip")  # The default would copy twice.
        if left_out:
            own = {key: values[left_out] for key, values in out.items()}
            self.windows.fill(positions[left_out], own)
            for key, values in own.items():
                out[key][left_out] = values

    @contextlib.contextmanager
    def _using(self, numbers: list[int]) -> Iterator[list[_HeldGroup]]:
        """The group of each of these draws. They stay in the pool until the block ends."""
        groups = []
        with self._lock:
            for number in numbers:
                groups.append(group := self._held.get(number) or _HeldGroup(number))
                self._held[number] = group
                group.users += 1
                group.draws += 1
                # A group that has given all its windows is the first to make room.
                self._held.move_to_end(number, last=group.draws % self._groups.size != 0)
        try:
            yield groups
        finally:
            with self._lock:
                for group in groups:
                    group.users -= 1

    def _load(self, group: _HeldGroup) -> None:
        """Decode a group, unless it finds no room, as with frames of which few fit."""
        with group.lock:
            if group.rows is not None:
                return
            frames = self.windows.distinct_frames(self._groups.windows_in(group.number))
            if len(group.places) or self._make_room(group, frames.num_frames):
                for key, values in frames.decode().items():
                    self._frames[key][group.places] = values
                group.rows = group.places[frames.rows]

    def _make_room(self, group: _HeldGroup, count: int) -> bool:
        with self._lock:
            while len(self._free) < count:
                oldest = next((other for other in self._held.values() if not other.users), None)
                if oldest is None:
                    return False
                self._free = np.concatenate([self._held.pop(oldest.number).places, self._free])
            group.places, self._free = self._free[:count].copy(), self._free[count:]
            return True


def _unclaimed_first(groups: list[_HeldGroup]) -> Iterator[_HeldGroup]:
    """Consecutive batches need the same groups, and their threads should not wait in line."""
    while groups:
        group = next((group for group in groups if not group.lock.locked()), groups[0])
        groups.remove(group)
        yield group
