"""Permutations that take no memory, applied to many values at once.

They are plain integer arithmetic, so no release of NumPy changes the order of a resumed run.
"""

import hashlib
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from dsbuild.reading.sources.index import Numbers

Keys: TypeAlias = NDArray[np.uint64]
"""Random words. Each chooses one permutation of every size."""

_ROUNDS = 8
"""Four would do for large sizes, but small ones need more to be even."""
_GOLDEN_RATIO = 0x9E3779B97F4A7C15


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
