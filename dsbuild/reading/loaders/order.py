"""The order of a shuffled epoch, in which few records are in use at a time.

Decoding a record costs far more than taking a window from it. So the windows are divided into
groups that lie in the same few records. An epoch lists the groups in a random order, and each
group's windows likewise. Each slot of a global batch gets an equal part of that list, and reads it
at several points in turn. Only the groups at those points have to be kept decoded.

The permutations take no memory. They are plain integer arithmetic, so no release of NumPy changes
the order of a resumed run.
"""

import hashlib
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from dsbuild.reading.sources.index import Numbers

Keys: TypeAlias = NDArray[np.uint64]
"""Random words. Each chooses one permutation of every size."""

_ROUNDS = 8
"""Four would do for large sizes, but small ones need more to be even."""
_GOLDEN_RATIO = 0x9E3779B97F4A7C15


@dataclass(frozen=True)
class Groups:
    """Windows in groups of `size`, each of which has every `spacing`th window of some stretch.

    With a size of 3 and a spacing of 2, they are (0, 2, 4), (1, 3, 5), (6, 8, 10) and so on. The
    windows after the last whole stretch are not spaced, and the last group may be short.
    """

    total: int
    size: int
    spacing: int = 1

    def __len__(self) -> int:
        return -(-self.total // self.size)

    def windows_in(self, group: int) -> Numbers:
        """The positions of a group's windows."""
        places = np.arange(group * self.size, min((group + 1) * self.size, self.total))
        return self.positions(places)

    def positions(self, places: Numbers) -> Numbers:
        """The windows at these places of a list that has one group after another."""
        return self._transposed(places, self.spacing, self.size)

    def locate(self, positions: Numbers) -> tuple[Numbers, Numbers]:
        """Each window's group, and its place among that group's windows."""
        return np.divmod(self._transposed(positions, self.size, self.spacing), self.size)

    def _transposed(self, numbers: Numbers, rows: int, columns: int) -> Numbers:
        stretch = rows * columns
        within = numbers % stretch
        moved = numbers - within + within % columns * rows + within // columns
        return np.where(numbers < self.total - self.total % stretch, moved, numbers)


@dataclass(frozen=True)
class Order:
    """Which window each draw of an epoch gets. Every `slots` draws make one step."""

    groups: Groups
    slots: int
    groups_per_slot: float
    """How many groups a slot draws on in turn. Below 1, neighbouring slots share one."""

    def positions(self, draws: Numbers, epochs: Keys) -> Numbers:
        """The windows of some draws, each in the epoch whose key is beside it."""
        total, size = self.groups.total, self.groups.size
        of_turns, of_shift, of_groups, of_windows = (subkeys(epochs, n) for n in range(4))
        if size == 1:
            return shuffled(draws, total, of_groups)
        # The shift moves the short group at the list's end to another slot in each epoch.
        places = (self._places(draws, of_turns) + (of_shift % total).astype(np.int64)) % total
        groups, within = np.divmod(places, size)
        is_full = groups < total // size
        groups[is_full] = shuffled(groups[is_full], total // size, of_groups[is_full])
        sizes = np.where(is_full, size, total % size)
        within = shuffled(within, sizes, subkeys(of_windows, groups))
        return self.groups.positions(groups * size + within)

    def _places(self, draws: Numbers, keys: Keys) -> Numbers:
        """Where the draws lie in the epoch's list.

        A slot's part of the list doesn't depend on the number of points at which it is read. So
        ranks with pools of different sizes still divide the windows exactly.
        """
        together, points = max(1, int(1 / self.groups_per_slot)), max(1, int(self.groups_per_slot))
        steps, slots = np.divmod(draws, self.slots)
        first = slots - slots % together
        stop = np.minimum(first + together, self.slots)
        start, end = (_start_of(n, self.groups.total, self.slots) for n in (first, stop))
        rounds, turns = np.divmod(steps * (stop - first) + slots - first, points)
        unfinished = np.minimum(points, end - start - rounds * points)
        chosen = shuffled(turns, unfinished, subkeys(subkeys(keys, first), rounds))
        return np.asarray(start + _start_of(chosen, end - start, points) + rounds)


def _start_of(numbers: Numbers, total: Numbers | int, count: int) -> Numbers:
    """Where some of `count` even pieces start, if the longer ones come first."""
    return np.asarray(numbers * (total // count) + np.minimum(numbers, total % count))


def seed_key(seed: int) -> Keys:
    """One key, from a seed of any size."""
    return np.frombuffer(hashlib.sha256(hex(seed).encode()).digest(), "<u8", 1)


def subkeys(keys: Keys, numbers: Numbers | int) -> Keys:
    """An unrelated key for each number: that output of SplitMix64, started at the key."""
    words = keys + (np.array(numbers, np.uint64, ndmin=1) + 1) * np.uint64(_GOLDEN_RATIO)
    words = (words ^ words >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ words >> 27) * np.uint64(0x94D049BB133111EB)
    return np.asarray(words ^ words >> 31, np.uint64)


def shuffled(values: Numbers, sizes: Numbers | int, keys: Keys) -> Numbers:
    """Where each value goes in its key's permutation of `range(size)`.

    That is a permutation of a square that just holds the range, which is applied again until
    the value lands in the range.
    """
    values, sizes, keys = np.broadcast_arrays(values, sizes, keys)
    # With an odd side, the network would give only the even permutations.
    sides = 2 * np.ceil(np.sqrt(sizes) / 2).astype(np.int64)
    values, moving = values.copy(), np.arange(len(values))
    while len(moving):
        values[moving] = _within_square(values[moving], sides[moving], keys[moving])
        moving = moving[values[moving] >= sizes[moving]]
    return values


def _within_square(values: Numbers, sides: Numbers, keys: Keys) -> Numbers:
    """A Feistel network: each round moves one coordinate by a hash of the other."""
    row, column = np.divmod(values, sides)
    for number in range(_ROUNDS):
        distance = (subkeys(keys, column * _ROUNDS + number) >> 2).view(np.int64)
        row, column = column, (row + distance) % sides
    return np.asarray(row * sides + column, np.int64)
