"""The shuffle keeps few records in use, and the pool decodes each of them seldom."""

from collections import Counter
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_equal

import dsbuild
from dsbuild.format.riegeli import Packed
from dsbuild.reading.loaders import shuffle
from dsbuild.reading.loaders.order import Groups, Order, seed_key
from tests.reading.samples import COINRUN, STATIC, adopt, built, place, places

LONG = STATIC | {"env_options": {"steps": 600}, "chunk_size": 160, "total_episodes_train": 60}


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.integers(1, 400),
    st.integers(1, 30),
    st.integers(1, 5),
    st.integers(1, 40),
    st.sampled_from([1 / 64, 1 / 4, 1 / 2, 1, 2, 7, 1000]),
)
def test_an_order_has_each_window_once(total, size, spacing, slots, groups_per_slot):
    groups, everything = Groups(total, size, spacing), np.arange(total)
    keys = np.repeat(seed_key(total), total)
    assert_equal(
        np.sort(Order(groups, slots, groups_per_slot).positions(everything, keys)), everything
    )
    members = [groups.windows_in(group) for group in range(len(groups))]
    assert [members[g][n] for g, n in zip(*groups.locate(everything), strict=True)] == [*everything]


def test_a_group_has_every_other_window_of_a_stretch():
    groups = Groups(14, 3, 2)
    members = [groups.windows_in(group).tolist() for group in range(len(groups))]
    assert members == [[0, 2, 4], [1, 3, 5], [6, 8, 10], [7, 9, 11], [12, 13]]


@pytest.fixture
def windows(monkeypatch):
    """Over 100 groups, of which a pool holds about 30."""
    monkeypatch.setattr(shuffle, "_LEAST_GROUP_BYTES", 1)
    monkeypatch.setattr(shuffle, "memory_for_pool", lambda *_: 4 << 20)
    return dsbuild.open(built(LONG))["train"].windows(16)


@pytest.fixture
def decoded(windows, monkeypatch):
    windows[0]
    calls, unpack = [], Packed.unpack
    monkeypatch.setattr(Packed, "unpack", lambda it: calls.append(it.size > 9000) or unpack(it))
    return calls


@pytest.mark.parametrize("threads", [0, 4])
@pytest.mark.parametrize("batch_size", [4, 128])
def test_a_decoded_record_gives_dozens_of_windows(windows, decoded, threads, batch_size):
    count = sum(map(len, places(windows.batches(batch_size, epochs=1, threads=threads))))
    assert count / sum(decoded) > 30


def test_each_rank_decodes_only_its_own_records(windows, decoded):
    count = sum(map(len, places(windows.batches(4, epochs=1, host_index=1, host_count=2))))
    assert count / sum(decoded) > 25


def test_a_pass_in_order_decodes_a_record_once_or_twice(windows, decoded):
    list(windows.batches(8, shuffle=False))
    assert sum(decoded) < 2 * len(dsbuild.open(built(LONG))["train"])


@pytest.mark.extras
def test_a_framework_that_deals_out_whole_batches_decodes_as_seldom(windows, decoded, monkeypatch):
    import torch
    from accelerate.data_loader import prepare_data_loader

    loader = windows.torch_loader(4)
    for name, value in {"is_initialized": True, "get_rank": 1, "get_world_size": 2}.items():
        monkeypatch.setattr(torch.distributed, name, lambda value=value: value)
    own = prepare_data_loader(loader, num_processes=2, process_index=1)
    count = sum(len(loader.dataset.__getitems__(batch)["frames"]) for batch in own.batch_sampler)
    assert count == len(windows) // 8 * 4 and count / sum(decoded) > 25


def test_batches_mix_episodes_and_a_records_windows_come_in_no_order(windows):
    batches = places(windows.batches(4, epochs=1))
    variety = Counter(len({episode for episode, _ in batch}) for batch in batches)
    assert variety[4] > 0.75 * len(batches)
    assert len({(e, step // 160) for batch in batches[:32] for e, step in batch}) > 40
    steps = [step for batch in batches for episode, step in batch if episode == 0]
    assert 0.4 < np.mean(np.diff(steps) > 0) < 0.6


@pytest.mark.parametrize("size", [4, 16])
def test_a_run_resumes_on_another_number_of_hosts(windows, size):
    def hosts(size):
        count = 16 // size
        return [windows.batches(size, host_index=n, host_count=count) for n in range(count)]

    def next_steps(own):
        parts = [places(islice(batches, 40)) for batches in own]
        return [[window for part in step for window in part] for step in zip(*parts, strict=True)]

    before, after = hosts(8), hosts(size)
    next_steps(before)
    for batches in after:
        batches.set_state(before[0].get_state())
    assert next_steps(after) == next_steps(before)


def assert_pooled_as_read(windows):
    batches = windows.batches(1, epochs=1, windows_per_record=3)
    pooled = Counter(tuple(value.tobytes() for value in batch.values()) for batch in batches)
    assert pooled == Counter(tuple(value.tobytes() for value in w.values()) for w in windows)


@pytest.mark.parametrize("options", [{}, {"pad": "start", "frame_skip": 3}, {"stride": 5}], ids=str)
@pytest.mark.parametrize("tail", ["keep", "overlap", "pad", "drop"])
def test_pooled_windows_are_the_same_as_single_ones(tail, options):
    assert_pooled_as_read(dsbuild.open(built(STATIC, tail=tail))["train"].windows(3, **options))


def test_adopted_windows_are_pooled(tmp_path):
    adopt(tmp_path)
    assert_pooled_as_read(dsbuild.open(tmp_path)["train"].windows(3))


@pytest.mark.official_engine
def test_replayed_windows_and_their_masks_are_pooled():
    train = dsbuild.open(built(COINRUN), replay=True, ground_truth="mask")["train"]
    assert_pooled_as_read(train.select([0, 2]).windows(3, stride=2))


def test_changing_a_batch_changes_no_other():
    windows = dsbuild.open(built(STATIC))["train"].windows(3)
    expected = {place(window): window["frames"] for window in windows}
    for batch in windows.batches(4, epochs=2, threads=0):
        assert_equal(batch["frames"], [expected[where] for where in places([batch])[0]])
        batch["frames"][...] = 0
