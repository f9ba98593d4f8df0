"""Every pixel of an export, as the format's own library reads it back."""

import struct

import google_crc32c
import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dsbuild
from dsbuild.exporting import jafar
from tests.datasets import flags, read_json, reproducible_bytes
from tests.reading.samples import COINRUN, STATIC, built, each_game, played


@each_game
def test_npy_lists_a_file_of_frames_for_each_episode(game, export):
    out = export(built(game, tail="overlap"), "npy")
    for split in ("train", "val"):
        listing = np.load(out / split / "metadata.npy", allow_pickle=True)
        for entry, episode in zip(listing, played(game, split), strict=True):
            assert entry.keys() == {"path", "length"}
            assert entry["length"] == len(episode.frames)
            assert_array_equal(np.load(entry["path"]), episode.frames, strict=True)


def test_splits_and_lengths_can_be_chosen(export):
    out = export(built(STATIC), "npy", "--split", "train", "--min-length", 15)
    long_enough = [e.episode_index for e in played(STATIC) if len(e.actions) >= 15]
    expected = {"train/metadata.npy", *(f"train/episode_{n}.npy" for n in long_enough)}
    assert {str(path.relative_to(out)) for path in out.glob("*/*")} == expected


def test_tfrecords_are_framed_and_end_in_their_pixels(export, monkeypatch):
    monkeypatch.setattr(jafar, "FILE_BYTES", 20_000)
    files = sorted(export(built(STATIC), "tfrecord").glob("train/*.tfrecord"))
    data = b"".join(path.read_bytes() for path in files)
    for episode in played(STATIC):
        [size] = struct.unpack_from("<Q", data)
        example, [masked] = data[12 : 12 + size], struct.unpack_from("<I", data, 12 + size)
        rotated = (masked - 0xA282EAD8) % 2**32
        assert (rotated >> 17 | rotated << 15) % 2**32 == google_crc32c.value(example)
        assert example.endswith(episode.frames.tobytes())
        data = data[16 + size :]
    assert len(files) > 1 and not data


@pytest.mark.extras
@each_game
def test_tensorflow_reads_the_tfrecords(game, export):
    tf = pytest.importorskip("tensorflow")
    files = sorted(map(str, export(built(game, tail="pad"), "tfrecord").glob("train/*.tfrecord")))
    sides = ["sequence_length", "height", "width", "channels"]
    features = {name: tf.io.FixedLenFeature([], tf.int64) for name in sides}
    features["raw_video"] = tf.io.FixedLenFeature([], tf.string)
    for record, episode in zip(tf.data.TFRecordDataset(files), played(game), strict=True):
        example = tf.io.parse_single_example(record, features)
        pixels = tf.io.decode_raw(example["raw_video"], tf.uint8).numpy()
        assert_array_equal(pixels.reshape([int(example[name]) for name in sides]), episode.frames)


def test_minari_tells_terminations_from_truncations(export):
    episodes = played(STATIC)
    endings = {(episode.outcome, episode.terminated) for episode in episodes}
    assert endings >= {("success", True), ("success", False), ("timeout", False)}
    with h5py.File(export(built(STATIC), "minari") / "train-v0/data/main_data.hdf5") as file:
        groups = [file[f"episode_{number}"] for number in range(len(file))]
        for group, episode in zip(groups, episodes, strict=True):
            before = [False] * (len(episode.actions) - 1)
            assert list(group["terminations"]) == [*before, episode.terminated]
            assert list(group["truncations"]) == [*before, not episode.terminated]
            assert_array_equal(group["observations"], episode.frames)


@pytest.mark.extras
@each_game
@pytest.mark.parametrize("namespace", ["", "out/"])
def test_minari_loads_its_datasets(game, namespace, export, monkeypatch, tmp_path):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path if namespace else tmp_path / "out"))
    export(built(game, tail="overlap"), "minari")
    assert f"{namespace}train-v0" in minari.list_local_datasets()
    dataset = minari.load_dataset(f"{namespace}train-v0")
    assert dataset.total_steps == sum(len(episode.actions) for episode in played(game))
    for loaded, episode in zip(dataset.iterate_episodes(), played(game), strict=True):
        assert_array_equal(loaded.observations, episode.frames, strict=True)
        assert_array_equal(loaded.actions, episode.actions, strict=True)
        assert_array_equal(loaded.rewards, episode.rewards)
        assert loaded.terminations.sum() == loaded.terminations[-1] == episode.terminated
        assert loaded.truncations.sum() == loaded.truncations[-1] == (not episode.terminated)
        assert loaded.observations[0] in dataset.observation_space
        assert loaded.actions[0] in dataset.action_space


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {"indexing": "action_t_reward_t-1"}),
        ({"indexing": "action_t_reward_t-1"}, {"indexing": "action_t"}),
        ({}, {"chunk_size": 21, "indexing": "action_t", "tail": "overlap"}),
        ({"tail": "overlap"}, {"chunk_size": 3, "tail": "pad", "compression": "snappy"}),
        ({"tail": "pad", "indexing": "action_t"}, {"chunk_size": 20, "tail": "drop"}),
    ],
)
def test_array_record_has_the_bytes_of_a_direct_build(before, after, export):
    out = export(built(STATIC, **before), "array_record", "--jobs=1", *flags(after))
    assert reproducible_bytes(out) == reproducible_bytes(built(STATIC, **before | after))


def test_array_record_in_parallel_replays_and_keeps_its_rejections(export):
    game = COINRUN | {"min_episode_length": 45}
    out = export(built(game), "array_record", "--chunk-size=24", "--jobs=2")
    manifest = read_json(out / "manifest.json")
    assert manifest == read_json(built(game, chunk_size=24) / "manifest.json")
    assert manifest["splits"]["train"]["rejected_episodes"]
    assert dsbuild.validate(out, depth="replay", jobs=1).ok


def test_any_deterministic_environment_is_drawn_again_if_its_module_is_allowed(cli, tmp_path):
    dsbuild.push(built(STATIC), light := tmp_path / "light", light=True)
    arguments = "export", light, "--format=npy", "--split=val", "--replay", "-o", tmp_path / "out"
    assert "--allow-import" in cli(*arguments).stderr
    allowed = "--allow-import=tests.reading.samples"
    assert cli(*arguments, allowed).exit_code == 0
    assert_array_equal(np.load(tmp_path / "out/val/episode_1.npy"), played(STATIC, "val")[1].frames)
    for command, name in [("preview", "a.png"), ("report", "a.html")]:
        assert cli(command, light, "-o", tmp_path / name, allowed).exit_code == 0
    assert "pixels" in cli("info", light, "--stats", allowed).stdout
