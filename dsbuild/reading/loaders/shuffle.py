"""How large the groups of a host's shuffle are, and how many of them its pool holds."""

import math

from dsbuild.reading.loaders.order import Groups, Order
from dsbuild.reading.loaders.pool import POOL_BYTES, Pool, bytes_for_a_frame, memory_for_pool
from dsbuild.reading.sources.sequence import spread
from dsbuild.reading.windows.reader import WindowReader

PERFECT, FEW, MANY = 1, 16, 48
"""The defaults of `windows_per_record`. Few let a pool of large frames turn over sooner."""

_GROUPS_IN_A_LARGE_POOL = 64
_GROUPS_FOR_A_PASS = 16
_MOST_ROWS_IN_A_GROUP = 1 << 20
_LEAST_GROUP_BYTES = 1 << 20
"""So that a pool of tiny frames has no more groups than do any good."""
_SMALL_SPLIT_BYTES = 64 << 20
_SPARE_ROOM = 1.1
"""Groups differ in size."""


class Shuffle:
    """Only the default of `per_slot` depends on the machine, so hosts agree on the groups."""

    def __init__(
        self,
        windows: WindowReader,
        batch_size: int,
        host_count: int,
        per_record: int | None,
        per_slot: float | None,
    ) -> None:
        self._windows, self._batch_size, self._host_count = windows, batch_size, host_count
        self.windows_per_record = per_record or _default_per_record(windows)
        self._groups = _groups_giving(windows, self.windows_per_record)
        self._group_bytes = _bytes_in(windows, self._groups)
        self.groups_per_slot = per_slot or self._default_per_slot()
        """How many groups each slot of a batch draws on in turn, as far as memory goes."""

    def order(self, workers: int = 1) -> Order:
        """Workers that take whole batches in turn get groups of their own."""
        if len(self._groups) * self._group_bytes <= _SMALL_SPLIT_BYTES:  # Each can hold them all.
            workers = 1
        slots = self._batch_size * self._host_count * workers
        return Order(self._groups, slots, _rounded(self.groups_per_slot / workers))

    def most_slices(self) -> int:
        """Into how many slices a batch can be cut, such that no two need the same group."""
        return max(1, int(self._batch_size * min(1, self.groups_per_slot)))

    def pool(self, workers: int) -> Pool:
        # A run that was resumed on fewer hosts needs more than others.
        needed = int(self._batch_size * self.groups_per_slot * self._group_bytes * _SPARE_ROOM)
        room = memory_for_pool(self._host_count, max(needed, POOL_BYTES)) // workers
        everything = 2 * len(self._groups) * self._group_bytes
        return Pool(self._windows, self._groups, min(room, everything))

    def _default_per_slot(self) -> float:
        if self._groups.size == 1:
            return 1
        size, hosts = self._batch_size, self._host_count
        steps = -(-len(self._windows) // (size * hosts))
        here, at_most = (
            _rounded(min(max(1, room / (self._group_bytes * _SPARE_ROOM)) / size, steps))
            for room in (memory_for_pool(hosts), POOL_BYTES)
        )
        # Slots that share a group on one host alone must not reach into the next host's.
        return max(here, min(at_most, 1 / math.gcd(size, 1 << 20)))


def pool_for_a_pass(windows: WindowReader, step: int, host_count: int) -> Pool:
    """A pool for windows in order, of which a reader takes one batch in every `step`."""
    # A group pays only if the reader takes several batches from it.
    steps = int(2 * windows.windows_in_a_record()) // step
    groups = _groups(windows, steps * step if steps > 1 else 1)
    room = min(memory_for_pool(host_count), _bytes_in(windows, groups) * _GROUPS_FOR_A_PASS)
    return Pool(windows, groups, room)


def _default_per_record(windows: WindowReader) -> int:
    if not windows.decoded_columns:
        return PERFECT
    group_bytes = _bytes_in(windows, _groups_giving(windows, MANY))
    return MANY if group_bytes * _GROUPS_IN_A_LARGE_POOL <= POOL_BYTES else FEW


def _groups_giving(windows: WindowReader, per_record: int) -> Groups:
    """A group is spread over the windows of a few records, and so touches one record more.

    Where records have too few windows for that, it has all the windows of up to eight.
    """
    if per_record == PERFECT:
        return _groups(windows, 1)
    records = 2 if per_record <= FEW else 3  # Fewer take less room, and more waste less.
    in_a_record = windows.windows_in_a_record()
    size = min((records + 1) * per_record, round(8 * in_a_record))
    return _groups(windows, size, max(1, round(records * in_a_record / size)))


def _groups(windows: WindowReader, size: int, spacing: int = 1) -> Groups:
    largest = max(1, _MOST_ROWS_IN_A_GROUP // windows.length)
    return Groups(len(windows), min(size, largest), spacing)


def _bytes_in(windows: WindowReader, groups: Groups) -> int:
    """What a group takes in a pool, on average over a few."""
    some = spread(max(1, groups.total // groups.size), 16)
    frames = sum(windows.distinct_frames(groups.windows_in(group)).num_frames for group in some)
    return max(frames * bytes_for_a_frame(windows) // len(some), _LEAST_GROUP_BYTES)


def _rounded(per_slot: float) -> float:
    """A whole number, or else a power of two, which divides most batch sizes."""
    return math.floor(per_slot) or 2.0 ** math.floor(math.log2(per_slot))
