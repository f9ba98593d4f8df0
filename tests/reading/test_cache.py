"""The cache gives what the dataset gives, whatever has happened to its folder."""

import contextlib
import multiprocessing
import os
import pickle
import shutil
import signal
import threading
from collections import Counter
from hashlib import sha256
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dsbuild
from dsbuild.reading.sources import cache as cache_module
from dsbuild.reading.sources.cache import Cache
from tests.datasets import files_in, read_records
from tests.reading.samples import COINRUN, STATIC, adopt, built, each_tail, played

pytestmark = pytest.mark.filterwarnings("ignore:.*give no window")

FIXTURES = Path(__file__).parents[1] / "fixtures"


def assert_same_windows(cached, plain, length=3, **options):
    ours, theirs = (d["train"].windows(length, **options) for d in (cached, plain))
    assert len(ours) == len(theirs) > 0
    for position in range(0, len(ours), 5):
        window, expected = ours[position], theirs[position]
        assert window.keys() == expected.keys()
        for key in expected:
            assert_array_equal(window[key], expected[key], strict=True)


def assert_true_frames(dataset, game=STATIC):
    for episode, truth in zip(dataset["train"].episodes(), played(game), strict=True):
        assert_array_equal(episode.frames, truth.frames)


def filled(path, cache, **options):
    dataset = dsbuild.open(path, cache=cache, **options)
    dataset["train"].windows(2)[0]
    return dataset


@pytest.fixture
def decoded(monkeypatch):
    """The episodes that are decoded into a cache from now on."""
    episodes, fill = [], Cache._fill_records

    def counting(self, entry, records, *lock):
        episodes.extend(set(self._receipts.index.episodes_of_chunks(records)))
        fill(self, entry, records, *lock)

    monkeypatch.setattr(Cache, "_fill_records", counting)
    return episodes


@each_tail
def test_windows_are_the_same_with_and_without_it(tail, tmp_path, monkeypatch):
    monkeypatch.setattr(cache_module, "_DECODED_BYTES", 15_000)  # Pieces end within episodes.
    folder = built(STATIC, tail=tail)
    cached, plain = dsbuild.open(folder, cache=tmp_path), dsbuild.open(folder)
    monkeypatch.delattr(Cache, "_fill_again")  # That would hide rows that were filled wrongly.
    assert_same_windows(cached, plain)
    assert_same_windows(cached, plain, frame_skip=2, indexing="action_t")


def test_it_serves_another_tools_records(tmp_path):
    adopt(folder := tmp_path / "data", keys=("actions", "rewards"))
    cached, plain = dsbuild.open(folder, cache=tmp_path / "cache"), dsbuild.open(folder)
    assert_same_windows(cached, plain)
    assert_same_windows(cached, plain, indexing="action_t")
    assert files_in(tmp_path / "cache")


@pytest.mark.official_engine
def test_each_drawing_has_its_own(tmp_path):
    folder = built(COINRUN, total_episodes_train=2, max_episode_length=6)
    for drawing in [
        {},
        {"env_options": {"use_backgrounds": False}},
        {"antialias": True},
        {"render_size": 96, "ground_truth": "mask,instances"},
    ]:
        plain = dsbuild.open(folder, replay=True, **drawing)
        assert_same_windows(dsbuild.open(folder, cache=tmp_path, replay=True, **drawing), plain)
    assert len(list(tmp_path.glob("train_*"))) == 4


def test_a_full_cache_needs_no_shard(tmp_path, decoded, capsys):
    folder = shutil.copytree(built(STATIC), tmp_path / "data")
    filled(folder, tmp_path / "cache")
    chunks = len([*read_records(folder, "train")])
    assert f"caching train: {chunks}/{chunks} chunks" in capsys.readouterr().err
    shutil.rmtree(folder / "train")
    assert_true_frames(filled(folder, tmp_path / "cache"))
    assert sorted(decoded) == list(range(14))


def test_only_what_is_used_is_filled(tmp_path, decoded):
    train = dsbuild.open(built(STATIC), cache=tmp_path)["train"]
    train.windows(2, keys=["actions"])[0]
    assert decoded == []
    train.select([3, 8]).windows(2)[0]
    assert sorted(decoded) == [3, 8]
    train.windows(2)[0]
    assert sorted(decoded) == list(range(14))


def test_an_extension_adds_only_its_episodes(tmp_path, decoded):
    folder = shutil.copytree(built(STATIC), tmp_path / "data")
    filled(folder, tmp_path / "cache")
    dsbuild.extend(folder, total_episodes_train=17, env=STATIC["env"], jobs=1)
    cached = filled(folder, tmp_path / "cache")
    assert sorted(decoded) == list(range(17))
    assert_same_windows(cached, dsbuild.open(folder))


def test_another_dataset_in_the_same_place_gets_its_own(tmp_path):
    folder = shutil.copytree(built(STATIC), tmp_path / "data")
    filled(folder, tmp_path / "cache")
    shutil.rmtree(folder)
    shutil.copytree(built(STATIC, seed=5), folder)
    assert_true_frames(filled(folder, tmp_path / "cache"), STATIC | {"seed": 5})


def flip_a_bit(file):
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)


def swap_two_rows_with_their_checksums(file):
    data, size = np.fromfile(file, np.uint8), 9 * 14 * 3
    rows, checksums = np.split(data, [len(data) // (size + 8) * size])
    for part in (rows.reshape(-1, size), checksums.reshape(-1, 8)):
        part[[0, 1]] = part[[1, 0]]
    data.tofile(file)


@pytest.mark.parametrize("is_open", [False, True], ids=["closed", "open"])
@pytest.mark.parametrize(
    "damage",
    [
        flip_a_bit,
        swap_two_rows_with_their_checksums,
        lambda file: os.truncate(file, 100),
        lambda file: file.write_bytes(bytes(file.stat().st_size)),
        lambda file: file.unlink(),
        lambda file: shutil.rmtree(file.parent.parent),
    ],
)
def test_damage_never_reaches_a_reader(damage, is_open, tmp_path):
    dataset = filled(built(STATIC), cache := tmp_path / "cache")
    [file] = cache.glob("*/0.bin")
    sound = file.read_bytes()
    damage(file)
    assert_true_frames(dataset if is_open else dsbuild.open(built(STATIC), cache=cache))
    assert not file.exists() or file.read_bytes() == sound


def test_a_worker_process_gets_by_after_the_folder_was_deleted(tmp_path):
    windows = filled(built(STATIC), tmp_path / "cache")["train"].windows(2)
    expected, sent = windows[7]["frames"], pickle.dumps(windows)
    shutil.rmtree(tmp_path / "cache")
    assert_array_equal(pickle.loads(sent)[7]["frames"], expected)


def test_too_little_room_is_said_before_anything_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2_000_000))
    size = sum(len(episode.frames) for episode in played(COINRUN)) * (64 * 64 * 3 + 8)
    with pytest.raises(dsbuild.RunError, match=f"needs {size / 1e6:.1f} MB more .* 2.0 MB free"):
        filled(built(COINRUN), tmp_path / "cache")
    assert not list(tmp_path.glob("cache/train_*"))


def test_a_file_in_place_of_the_folder_is_refused(tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(dsbuild.UsageError, match="notes is a file"):
        filled(built(STATIC), tmp_path / "notes")


def fingerprint(folder):
    """A hash of its files' names and bytes, which are pinned as release 3.0 made them."""
    return sha256(repr(sorted(files_in(folder).items())).encode()).hexdigest()[:16]


def test_a_release_that_stores_the_same_rows_finds_them(tmp_path):
    """If this fails, raise `_LAYOUT`, so that two releases don't overwrite each other's rows."""
    filled(FIXTURES / "release_2/tails/keep", tmp_path)
    filled(FIXTURES / "release_1/adopted", tmp_path)
    assert fingerprint(tmp_path) == "1f6f90a72f195a25"


@pytest.mark.official_engine
def test_a_release_that_draws_the_same_rows_finds_them(tmp_path):
    """If this fails, raise `_DRAWING`, or else caches keep what earlier releases drew."""
    drawing = {"render_size": 96, "ground_truth": "mask,state,instances"}
    dataset = dsbuild.open(FIXTURES / "format_1", cache=tmp_path, replay=True, **drawing)
    dataset["train"].select([0]).windows(2)
    assert fingerprint(tmp_path) == "3c5e99460a711a15"


@pytest.mark.official_engine
def test_another_engine_or_scaler_draws_its_own(tmp_path, monkeypatch):
    folder = built(COINRUN, total_episodes_train=2, max_episode_length=6)
    filled(folder, tmp_path, replay=True, resize="32x32")
    monkeypatch.setattr("cv2.__version__", "99")
    filled(folder, tmp_path, replay=True, resize="32x32")
    monkeypatch.setattr("dsbuild.engines.procgen.engine.versions", lambda _: {"procgen": "99"})
    with pytest.warns(UserWarning, match="may play differently"):
        filled(folder, tmp_path, replay=True, resize="32x32")
    assert len(list(tmp_path.iterdir())) == 3


def test_a_kill_loses_only_the_episode_under_way(tmp_path, decoded, monkeypatch):
    monkeypatch.setattr(cache_module, "_CLAIM_BYTES", 1)
    monkeypatch.setattr(cache_module, "usable_cpus", lambda: 1)

    def killed_at_the_sixth():
        fill = Cache._fill_records
        Cache._fill_records = lambda *a: signal.raise_signal(9) if len(decoded) == 5 else fill(*a)
        filled(folder, tmp_path)

    folder = built(STATIC)
    child = multiprocessing.get_context("fork").Process(target=killed_at_the_sixth)
    child.start()
    child.join()
    assert child.exitcode == -9
    assert_true_frames(filled(folder, tmp_path))
    assert sorted(decoded) == list(range(5, 14))


def test_a_rank_that_starts_meanwhile_shares_the_work(tmp_path, decoded, monkeypatch):
    monkeypatch.setattr(cache_module, "_CLAIM_BYTES", 20_000)
    monkeypatch.setattr(cache_module, "usable_cpus", lambda: 1)
    fill, others = Cache._fill_records, [lambda: filled(built(STATIC), tmp_path)]

    def interrupted(*arguments):
        fill(*arguments)
        if others:
            others.pop()()

    monkeypatch.setattr(Cache, "_fill_records", interrupted)
    assert_true_frames(filled(built(STATIC), tmp_path))
    assert Counter(decoded) == Counter(range(14))


def test_a_large_split_is_filled_by_several_processes(tmp_path, decoded, monkeypatch):
    for name in ("_BYTES_WORTH_PROCESSES", "_BYTES_FOR_A_PROCESS", "_CLAIM_BYTES"):
        monkeypatch.setattr(cache_module, name, 1)
    monkeypatch.setattr(cache_module, "usable_cpus", lambda: 2)
    assert_true_frames(filled(built(COINRUN), tmp_path), COINRUN)
    assert decoded == []


def test_one_thread_reads_a_cache(tmp_path):
    windows = filled(built(STATIC), tmp_path)["train"].windows(2)
    before = set(threading.enumerate())
    with contextlib.closing(windows.batches(4)) as batches:
        for _ in range(40):
            next(batches)
        assert len(set(threading.enumerate()) - before) == 1
