"""How large a loader's groups of windows are, and how many of them its pool holds."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Self

from dsbuild.reading.loaders.memory import POOL_BYTES, memory_for_pool
from dsbuild.reading.loaders.order import Groups, Order
from dsbuild.reading.loaders.pool import Pool, Poolable
from dsbuild.reading.sources.sequence import spread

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


class Groupable(Poolable):
    """What a grouping needs of `Windows`."""

    _is_random_access: bool
    """Whether no key needs a record to be decoded."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def _windows_in_a_record(self) -> float:
        """The mean over the records that have any."""


@dataclass(frozen=True)
class Grouping:
    """The groups of one host's shuffled batches."""

    windows: Groupable
    batch_size: int
    host_count: int
    windows_per_record: int
    groups: Groups
    group_bytes: int
    groups_per_slot: float
    """How many groups each slot of a batch draws on in turn, as far as memory goes."""

    @classmethod
    def choose(
        cls,
        windows: Groupable,
        batch_size: int,
        host_count: int,
        per_record: int | None,
        per_slot: float | None,
    ) -> Self:
        """Only the default of `per_slot` depends on the machine, so hosts agree on the groups."""
        if per_record is None and windows._is_random_access:
            per_record = PERFECT
        elif per_record is None:
            group_bytes = _bytes_in(windows, _groups_giving(windows, MANY))
            per_record = MANY if group_bytes * _GROUPS_IN_A_LARGE_POOL <= POOL_BYTES else FEW
        groups = _groups_giving(windows, per_record)
        group_bytes = _bytes_in(windows, groups)
        if per_slot is None and groups.size > 1:
            steps = -(-len(windows) // (batch_size * host_count))
            here, at_most = (
                _rounded(min(max(1, room / (group_bytes * _SPARE_ROOM)) / batch_size, steps))
                for room in (memory_for_pool(host_count), POOL_BYTES)
            )
            # Slots that share a group on one host alone must not reach into the next host's.
            per_slot = max(here, min(at_most, 1 / math.gcd(batch_size, 1 << 20)))
        return cls(windows, batch_size, host_count, per_record, groups, group_bytes, per_slot or 1)

    def order(self, workers: int = 1) -> Order:
        """The shuffle. Workers that take whole batches in turn get groups of their own."""
        if len(self.groups) * self.group_bytes <= _SMALL_SPLIT_BYTES:  # Each can hold them all.
            workers = 1
        slots = self.batch_size * self.host_count * workers
        return Order(self.groups, slots, _rounded(self.groups_per_slot / workers))

    def most_parts(self) -> int:
        """Into how many parts a batch can be cut, such that no two parts need the same group."""
        return max(1, int(self.batch_size * min(1, self.groups_per_slot)))

    def pool(self, workers: int) -> Pool:
        """An empty pool, for one of so many processes that read this host's batches."""
        # A run that was resumed on fewer hosts needs more than others.
        needed = int(self.batch_size * self.groups_per_slot * self.group_bytes * _SPARE_ROOM)
        room = memory_for_pool(self.host_count, max(needed, POOL_BYTES)) // workers
        everything = 2 * len(self.groups) * self.group_bytes
        return Pool(self.windows, self.groups, min(room, everything))


def pool_for_a_pass(windows: Groupable, step: int, host_count: int) -> Pool:
    """A pool for windows in order, of which a reader takes one batch in every `step`."""
    # A group pays only if the reader takes several batches from it.
    steps = int(2 * windows._windows_in_a_record()) // step
    groups = _groups(windows, steps * step if steps > 1 else 1)
    room = min(memory_for_pool(host_count), _bytes_in(windows, groups) * _GROUPS_FOR_A_PASS)
    return Pool(windows, groups, room)


def _groups_giving(windows: Groupable, per_record: int) -> Groups:
    """A group is spread over the windows of a few records, and so touches one record more.

    Where records have too few windows for that, it has all the windows of up to eight.
    """
    if per_record == PERFECT:
        return _groups(windows, 1)
    records = 2 if per_record <= FEW else 3  # Fewer take less room, and more waste less.
    in_a_record = windows._windows_in_a_record()
    size = min((records + 1) * per_record, round(8 * in_a_record))
    return _groups(windows, size, max(1, round(records * in_a_record / size)))


def _groups(windows: Groupable, size: int, spacing: int = 1) -> Groups:
    largest = max(1, _MOST_ROWS_IN_A_GROUP // windows._length)
    return Groups(len(windows), min(size, largest), spacing)


def _bytes_in(windows: Groupable, groups: Groups) -> int:
    """What a group takes in a pool, on average over a few."""
    some = spread(max(1, groups.total // groups.size), 16)
    frames = sum(windows._shown(groups.members(group)).num_frames for group in some)
    return max(frames * windows._bytes_for_a_frame // len(some), _LEAST_GROUP_BYTES)


def _rounded(per_slot: float) -> float:
    """A whole number, or else a power of two, which divides most batch sizes."""
    return math.floor(per_slot) or 2.0 ** math.floor(math.log2(per_slot))
