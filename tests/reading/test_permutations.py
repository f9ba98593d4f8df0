"""The loaders' shuffle gives every order about equally often, at any size."""

import itertools
from collections import Counter

import numpy as np
import pytest

from dsbuild.reading.loaders.order import seed_key, shuffled, subkeys


def orders(size, count):
    keys = subkeys(seed_key(0), np.arange(count)).repeat(size)
    return shuffled(np.tile(np.arange(size), count), size, keys).reshape(count, size)


@pytest.mark.parametrize("size", [1, 2, 3, 16, 17, 145, 2**16 + 1])
def test_it_loses_no_value(size):
    for order in orders(size, 3):
        assert sorted(order.tolist()) == list(range(size))


def test_each_value_may_have_a_size_of_its_own():
    sizes = np.repeat(np.arange(1, 40), np.arange(1, 40))
    values = np.concatenate([np.arange(size) for size in range(1, 40)])
    moved = shuffled(values, sizes, seed_key(1))
    assert set(zip(sizes, moved, strict=True)) == set(zip(sizes, values, strict=True))


@pytest.mark.parametrize("size", [2, 3, 4, 5])
def test_all_orders_of_a_few_values_are_about_equally_likely(size):
    possible = list(itertools.permutations(range(size)))
    counts = Counter(map(tuple, orders(size, 1000 * len(possible)).tolist()))
    assert [counts[order] for order in possible] == pytest.approx([1000] * len(possible), rel=0.2)


def test_neighbours_land_as_far_apart_as_random_values():
    size = 2**48 - 1
    moved = shuffled(np.arange(size - 10_000, size), size, seed_key(2**70))
    assert len(set(moved.tolist())) == 10_000 and moved.min() >= 0 and moved.max() < size
    assert np.abs(np.diff(moved)).mean() == pytest.approx(size / 3, rel=0.03)


def test_keys_are_the_published_outputs_of_splitmix64():
    keys = subkeys(np.array([1234567], np.uint64), np.arange(3))
    assert keys.tolist() == [6457827717110365317, 3203168211198807973, 9817491932198370423]
