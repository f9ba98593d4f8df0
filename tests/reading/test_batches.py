import json
import subprocess
import sys
from collections import Counter
from itertools import islice

import pytest
from numpy.testing import assert_equal

import dsbuild
from tests.reading.samples import STATIC, adopt, built, place, places


@pytest.fixture(scope="module")
def windows():
    return dsbuild.open(built(STATIC, chunk_size=16))["train"].windows(3)


@pytest.mark.parametrize("windows_per_record", [1, 8])
def test_an_epoch_of_any_windows_from_a_mixture_has_each_once(windows_per_record):
    def flat(rows):
        return tuple(value.tobytes() for value in rows)

    folders = [built(STATIC), built(STATIC, indexing="action_t", tail="overlap")]
    options = {"stride": 2, "frame_skip": 3, "prefer": "reward"}
    keys = ["frames", "actions", "rewards", "start_step", "dataset_index"]
    windows = dsbuild.open(folders, weights=[5, 2])["train"].windows(4, keys=keys, **options)
    batches = windows.batches(1, epochs=1, windows_per_record=windows_per_record)
    assert Counter(flat(b.values()) for b in batches) == Counter(flat(w.values()) for w in windows)


@pytest.mark.parametrize("windows_per_record", [1, 3, 8, 1000])
def test_an_epoch_has_each_window_once(windows, windows_per_record):
    batches = windows.batches(1, epochs=2, windows_per_record=windows_per_record)
    seen = [{key: value[0] for key, value in batch.items()} for batch in batches]
    first, second = seen[: len(windows)], seen[len(windows) :]
    for epoch in (first, second):
        ordered = sorted(epoch, key=lambda window: (window["episode_index"], window["start_step"]))
        assert_equal(ordered, list(windows))
    assert [w["start_step"] for w in first] != [w["start_step"] for w in second]


def test_hosts_share_out_the_batches_of_a_single_host(windows):
    hosts = [places(windows.batches(3, epochs=1, host_index=n, host_count=3)) for n in range(3)]
    together = [a + b + c for a, b, c in zip(*hosts, strict=True)]
    assert together == places(windows.batches(9, epochs=1))
    assert len({place for batch in together for place in batch}) == len(windows) // 9 * 9


def test_only_the_seed_decides_the_order(windows):
    def order(**settings):
        return places(islice(windows.batches(4, **settings), 70))

    assert order(seed=1) == order(seed=1, threads=0) == order(seed=1, threads=5) != order(seed=2)


@pytest.mark.parametrize("stop", [0, 5, 8, 61])
def test_a_saved_state_resumes_at_the_next_batch(windows, stop):
    first, second = windows.batches(4, epochs=3), windows.batches(4, epochs=3, threads=1)
    list(islice(first, stop))
    next(second)
    second.set_state(json.loads(json.dumps(first.get_state())))
    assert places(second) == places(first) != []


def test_worker_processes_give_the_same_batches_and_state(windows):
    here, there = windows.batches(4, epochs=1), windows.batches(4, epochs=1, processes=2)
    list(islice(here, 11))
    there.set_state(here.get_state())
    assert_equal(list(there), list(here))


def test_a_script_needs_no_main_guard_for_worker_processes(tmp_path):
    windows = f"dsbuild.open({str(built(STATIC))!r})['train'].windows(3)"
    script = f"import dsbuild\nprint(next({windows}.batches(4, processes=2))['frames'].shape)"
    (tmp_path / "script.py").write_text(script)
    assert (
        subprocess.check_output([sys.executable, tmp_path / "script.py"]) == b"(4, 3, 9, 14, 3)\n"
    )


def test_a_worker_process_names_the_damaged_shard(dataset):
    (shard := dataset / "val/w00_data_000000.array_record").unlink()
    with pytest.raises(dsbuild.DataError, match=f"{shard.name} is missing"):
        list(dsbuild.open(dataset)["val"].windows(2).batches(4, epochs=1, processes=1))


def unshuffled(windows, size, hosts):
    options = {"shuffle": False, "host_count": hosts, "threads": 0}
    return [places(windows.batches(size, host_index=n, **options)) for n in range(hosts)]


@pytest.mark.parametrize("hosts", [1, 2, 3, 5])
@pytest.mark.parametrize("size", [2, 3, 7, 1000])
def test_an_unshuffled_pass_has_every_window_once_and_as_many_batches_on_each_host(hosts, size):
    windows = dsbuild.open(built(STATIC))["train"].windows(10, keys=["start_step", "episode_index"])
    steps = list(zip(*unshuffled(windows, size, hosts), strict=True))
    assert [w for step in steps for batch in step for w in batch] == list(map(place, windows))
    assert all(1 <= len(batch) <= size for step in steps for batch in step)
    assert all(len(batch) == size for step in steps[:-2] for batch in step)


def test_a_host_whose_last_batch_would_be_empty_gets_a_window_of_the_batch_before(windows):
    total = len(windows)
    sizes = [[*map(len, own)] for own in unshuffled(windows, 2, (total - 1) // 2)]
    assert {len(own) for own in sizes} == {2} and {own[-1] for own in sizes} == {1}
    assert sum(map(sum, sizes)) == total


def test_a_host_that_can_get_no_window_has_an_empty_batch_and_a_warning(windows):
    hosts = {"host_index": len(windows), "host_count": len(windows) + 1}
    with pytest.warns(UserWarning, match="last batch is empty"):
        [batch] = windows.batches(1, shuffle=False, **hosts)
    assert batch["frames"].shape == (0, 3, 9, 14, 3)


def test_an_unshuffled_pass_resumes_and_repeats(windows):
    first, second = (windows.batches(50, shuffle=False, epochs=2) for _ in range(2))
    next(first)
    second.set_state(first.get_state())
    assert places(second) == (places(windows.batches(50, shuffle=False)) * 2)[1:]
    with pytest.raises(dsbuild.UsageError, match="shuffle: False there, True here"):
        windows.batches(50).set_state(first.get_state())


def test_a_pass_that_was_under_way_on_other_hosts_starts_again(windows):
    first, second = (windows.batches(9, shuffle=False, epochs=2, host_count=n) for n in (2, 1))
    list(islice(first, -(-len(windows) // 18) + 2))
    second.set_state(first.get_state())
    assert places(second) == places(windows.batches(9, shuffle=False))


@pytest.mark.parametrize("hosts", [1, 3])
def test_padded_batches_are_full_and_their_valid_windows_are_the_split(windows, hosts):
    options = {"shuffle": False, "host_count": hosts, "pad_batches": True, "threads": 0}
    parts = [list(windows.batches(7, host_index=n, **options)) for n in range(hosts)]
    assert {len(values) for own in parts for batch in own for values in batch.values()} == {7}
    batches = [batch for step in zip(*parts, strict=True) for batch in step]
    real = [{key: b[key][n] for key in b} for b in batches for n in range(7) if b["valid"][n].any()]
    assert_equal(real, list(windows))


def test_padding_needs_the_key_that_marks_it():
    windows = dsbuild.open(built(STATIC))["train"].windows(2, keys=["actions"])
    with pytest.raises(dsbuild.UsageError, match="`valid`: add that to `keys`"):
        windows.batches(4, shuffle=False, pad_batches=True)


def test_the_state_of_other_batches_is_refused(windows):
    with pytest.raises(dsbuild.UsageError, match="seed: 1 there, 2 here"):
        windows.batches(4, seed=2).set_state(windows.batches(4, seed=1).get_state())


@pytest.mark.parametrize("options", [{"stride": 2}, {"frame_skip": 2}, {"policy": "one"}])
def test_the_state_of_other_windows_is_refused_even_if_they_are_as_many(options):
    train = dsbuild.open(built(STATIC, policy="random,label=one", max_episode_length=1))["train"]
    length = 2 if "stride" in options else 1
    plain, other = train.windows(length), train.windows(length, **options)
    assert len(plain) == len(other)
    with pytest.raises(dsbuild.UsageError, match="that state is of other batches"):
        other.batches(2).set_state(plain.batches(2).get_state())


@pytest.mark.parametrize("was_across", [False, True])
def test_a_state_that_differs_only_in_crossing_records_is_refused_with_the_cure(was_across):
    train = dsbuild.open(built(STATIC))["train"]
    state = train.windows(3, across_records=was_across).batches(2).get_state()
    with pytest.raises(dsbuild.UsageError, match=f"To resume it, pass across_records={was_across}"):
        train.windows(3, across_records=not was_across).batches(2).set_state(state)
    with pytest.raises(dsbuild.UsageError) as error:
        train.windows(4, across_records=not was_across).batches(2).set_state(state)
    assert "To resume it" not in str(error.value)


def test_a_state_of_windows_within_records_loads_if_no_window_crosses_one():
    train = dsbuild.open(built(STATIC))["train"]  # Neighbouring records share a frame.
    first, second = (train.windows(2, across_records=a).batches(4, epochs=1) for a in (False, True))
    list(islice(first, 5))
    second.set_state(first.get_state())
    assert places(second) == places(train.windows(2).batches(4, epochs=1))[5:]
    assert len(places(first)) == len(train.windows(2)) // 4 - 5


def test_as_many_repeated_windows_are_not_taken_for_the_same_windows():
    one_record_each = built(STATIC, chunk_size=1001, seed=1)
    train = dsbuild.open([one_record_each, built(STATIC)], weights=[1, 9])["train"]
    within, across = (train.windows(3, across_records=a) for a in (False, True))
    assert len(within) == len(across)
    with pytest.raises(dsbuild.UsageError, match="pass across_records=False"):
        across.batches(2).set_state(within.batches(2).get_state())


def test_windows_that_need_no_record_get_a_perfect_shuffle():
    windows = dsbuild.open(built(STATIC))["train"].windows(3, keys=["episode_index", "start_step"])
    perfect = windows.batches(4, epochs=1, windows_per_record=1)
    assert places(windows.batches(4, epochs=1)) == places(perfect)


def test_adopted_windows_are_batched(tmp_path):
    adopt(tmp_path)
    batch = next(dsbuild.open(tmp_path)["train"].windows(6).batches(5))
    assert {key: value.shape[:2] for key, value in batch.items()} == dict.fromkeys(
        ["frames", "actions", "valid"], (5, 6)
    )


def test_a_mixture_never_loses_its_actions_or_rewards_without_a_word(tmp_path):
    adopt(full := tmp_path / "full", keys=("actions", "rewards"))
    adopt(unrewarded := tmp_path / "unrewarded", lengths=(9, 9))
    adopt(video := tmp_path / "video", keys=(), lengths=(8, 8))
    with pytest.warns(UserWarning, match="unrewarded has no rewards"):
        windows = dsbuild.open([full, unrewarded])["train"].windows(2)
    assert list(windows[0]) == ["frames", "actions", "valid"]
    train = dsbuild.open([unrewarded, video])["train"]
    with pytest.raises(dsbuild.UsageError, match=r"(?s)video has no actions.*`keys=\['frames'"):
        train.windows(2)
    assert list(next(train.windows(2, keys=["frames"]).batches(3))) == ["frames"]
    assert "actions" in dsbuild.open([unrewarded, video], weights=[1, 0])["train"].windows(2)[0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"batch_size": 0}, "at least 1"),
        ({"batch_size": 10_000, "epochs": 1}, "don't fill a batch"),
        ({"batch_size": 2, "host_index": 2, "host_count": 2}, "below host_count"),
        ({"batch_size": 10**9}, "batch_size should be at most"),
        ({"batch_size": 2, "windows_per_record": 10**6}, "at most 10,?000"),
        ({"batch_size": 2, "threads": 10**6}, "threads should be at most"),
        ({"batch_size": 2, "processes": 10**6}, "processes should be at most"),
        ({"batch_size": 2, "shuffle": "false"}, "shuffle should be bool"),
    ],
)
def test_impossible_batches_are_an_error_at_once(windows, settings, message):
    with pytest.raises(dsbuild.UsageError, match=message):
        windows.batches(**settings)


def test_without_grain_the_error_names_the_extra(windows, monkeypatch):
    monkeypatch.setitem(sys.modules, "grain", None)
    with pytest.raises(dsbuild.UsageError, match=r"pip install .*\[grain\]"):
        windows.batches(2)


def test_a_cache_makes_the_default_shuffle_perfect(tmp_path):
    plain, cached = (
        dsbuild.open(built(STATIC), cache=c)["train"].windows(3) for c in (None, tmp_path)
    )
    assert_equal(
        list(cached.batches(4, epochs=1)), list(plain.batches(4, epochs=1, windows_per_record=1))
    )


@pytest.mark.parametrize("starts_cached", [False, True])
def test_a_run_keeps_its_order_when_it_gains_or_loses_a_cache(tmp_path, starts_cached):
    caches = (tmp_path, None) if starts_cached else (None, tmp_path)
    first, second = (
        dsbuild.open(built(STATIC), cache=c)["train"].windows(3).batches(4, epochs=1)
        for c in caches
    )
    list(islice(first, 5))
    second.set_state(first.get_state())
    assert places(second) == places(first)
    assert second.get_state() == first.get_state()


def test_a_state_knows_its_selection():
    train = dsbuild.open(built(STATIC, max_episode_length=1))["train"]
    first, second = (train.select([n, 5]).windows(1).batches(2) for n in (0, 1))
    with pytest.raises(dsbuild.UsageError, match="that state is of other batches"):
        second.set_state(first.get_state())
