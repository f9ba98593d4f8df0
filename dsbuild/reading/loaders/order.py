"""The order of a shuffled epoch, in which few records are in use at a time.

Decoding a record costs far more than taking a window from it. So the windows are divided into
groups that lie in the same few records. An epoch lists the groups in a random order, and each
group's windows likewise. Each slot of a global batch gets an equal part of that list, and reads it
at several points in turn. Only the groups at those points have to be kept decoded.
"""

from dataclasses import dataclass

import numpy as np

from dsbuild.reading.loaders.permutations import Keys, shuffled, subkeys
from dsbuild.reading.sources.index import Numbers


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

    def members(self, group: int) -> Numbers:
        """The positions of a group's windows."""
        places = np.arange(group * self.size, min((group + 1) * self.size, self.total))
        return self.positions(places)

    def positions(self, places: Numbers) -> Numbers:
        """The windows at these places of a list that has one group after another."""
        return self._transposed(places, self.spacing, self.size)

    def locate(self, positions: Numbers) -> tuple[Numbers, Numbers]:
        """Each window's group, and its place among that group's members."""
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
        of_turns, of_shift, of_groups, of_members = (subkeys(epochs, n) for n in range(4))
        if size == 1:
            return shuffled(draws, total, of_groups)
        # The shift moves the short group at the list's end to another slot in each epoch.
        places = (self._places(draws, of_turns) + (of_shift % total).astype(np.int64)) % total
        groups, members = np.divmod(places, size)
        is_full = groups < total // size
        groups[is_full] = shuffled(groups[is_full], total // size, of_groups[is_full])
        sizes = np.where(is_full, size, total % size)
        members = shuffled(members, sizes, subkeys(of_members, groups))
        return self.groups.positions(groups * size + members)

    def _places(self, draws: Numbers, keys: Keys) -> Numbers:
        """Where the draws lie in the epoch's list.

        A slot's part of the list doesn't depend on the number of points at which it is read. So
        ranks with pools of different sizes still divide the windows exactly.
        """
        sharing, points = max(1, int(1 / self.groups_per_slot)), max(1, int(self.groups_per_slot))
        steps, slots = np.divmod(draws, self.slots)
        first = slots - slots % sharing
        stop = np.minimum(first + sharing, self.slots)
        start, end = (_start_of(n, self.groups.total, self.slots) for n in (first, stop))
        rounds, turns = np.divmod(steps * (stop - first) + slots - first, points)
        unfinished = np.minimum(points, end - start - rounds * points)
        chosen = shuffled(turns, unfinished, subkeys(subkeys(keys, first), rounds))
        return np.asarray(start + _start_of(chosen, end - start, points) + rounds)


def _start_of(parts: Numbers, total: Numbers | int, count: int) -> Numbers:
    """Where some of `count` even parts start, if the longer ones come first."""
    return np.asarray(parts * (total // count) + np.minimum(parts, total % count))
