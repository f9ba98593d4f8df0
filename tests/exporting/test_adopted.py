"""Another tool's data goes into every format, as far as it has what the format needs."""

import json
import pickle
import shutil
from pathlib import Path

import av
import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import dsbuild
from dsbuild.exporting import lapo
from tests.checking.damage import write_shard
from tests.checking.other_tools import episodes_of, write_jasmine, write_workers
from tests.reading.samples import adopt

LENGTHS = (9, 1, 5)
"""Frames in each record. The second is an episode without a step."""
KEYS = {"video": (), "actions": ("actions",), "rewards": ("actions", "rewards")}


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    """For each of `KEYS`, a folder and its records' arrays."""
    folders = {name: tmp_path_factory.mktemp(name) for name in KEYS}
    return {name: (at, adopt(at, keys=KEYS[name], lengths=LENGTHS)) for name, at in folders.items()}


@pytest.fixture(scope="module")
def workers(pristine, tmp_path_factory):
    """Whole episodes with rewards, in records of 16 rows."""
    splits = {"train": episodes_of(pristine, "val")}
    dsbuild.merge(folder := write_workers(tmp_path_factory.mktemp("workers"), splits, workers=1))
    return folder


@pytest.mark.parametrize("kind", KEYS)
def test_videos_and_arrays_hold_what_the_records_do(kind, theirs, tmp_path):
    folder, clips = theirs[kind]
    videos, arrays = (dsbuild.export(folder, tmp_path / f, format=f) for f in ("mp4", "npy"))
    for number, clip in enumerate(clips):
        assert_array_equal(np.load(arrays / f"train/episode_{number}.npy"), clip["frames"])
        with av.open(videos / f"train/{number:05d}.mp4") as file:
            frames = [frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)]
        assert_array_equal(frames, clip["frames"])
        stored = {
            key: values.tolist()
            for key, values in np.load(videos / f"train/{number:05d}.npz").items()
        }
        assert stored == {key: clip[key][:-1].tolist() for key in KEYS[kind]} | {"level_seed": [-1]}


@pytest.mark.parametrize("kind", KEYS)
def test_tables_leave_out_the_columns_that_are_not_known(kind, theirs, tmp_path):
    folder, clips = theirs[kind]
    table = pq.read_table(dsbuild.export(folder, tmp_path / "a", format="parquet") / "train")
    file = h5py.File(dsbuild.export(folder, tmp_path / "b", format="hdf5") / "train.h5")
    assert table["step"].to_pylist() == [step for rows in LENGTHS for step in range(rows)]
    assert_array_equal(file["pixels"], np.concatenate([clip["frames"] for clip in clips]))
    steps = {"action", "reward", "terminated", "truncated"}
    assert steps & {*table.column_names} == steps & {*file} == {key[:-1] for key in KEYS[kind]}
    is_step = ~np.array(table["is_last"])
    for key in KEYS[kind]:
        expected = np.concatenate([clip[key][:-1] for clip in clips])
        assert_array_equal(np.array(table[key[:-1]])[is_step], expected)
        assert_array_equal(file[key[:-1]][:].ravel()[is_step], expected)
    card = (tmp_path / "a/README.md").read_text()
    assert ("The rewards are not known" in card) == (kind != "rewards")


@pytest.mark.filterwarnings("error:left out")
@pytest.mark.parametrize("format_name", ["gen_dgrl", "lapo", "minari"])
@pytest.mark.parametrize(("kind", "missing"), [("video", "actions"), ("actions", "rewards")])
def test_a_format_refuses_what_it_would_have_to_make_up(
    format_name, kind, missing, theirs, tmp_path
):
    with pytest.raises(dsbuild.UsageError, match=f"exporting to {format_name} needs .*{missing}"):
        dsbuild.export(theirs[kind][0], tmp_path / "out", format=format_name)


def test_an_episode_without_a_step_is_left_out_of_steps_with_a_warning(theirs, tmp_path):
    folder, clips = theirs["rewards"]
    with pytest.warns(UserWarning, match="left out: 1 episode of one frame"):
        out = dsbuild.export(folder, tmp_path / "out", format="gen_dgrl")
    first, last = sorted(out.rglob("*.npz"))
    assert (first.name[16:], last.name[16:]) == ("0_8_-1_1.00.npz", "2_4_-1_0.00.npz")
    assert_array_equal(np.load(last)["actions"][:, 0], clips[2]["actions"][:-1])


def test_offline_rl_gets_every_step_but_no_level_or_environment(
    workers, pristine, tmp_path, monkeypatch
):
    actions = np.concatenate([actions for _, actions, _ in episodes_of(pristine, "val")])
    monkeypatch.setitem(lapo.FILE_ROWS, "train", len(actions))
    out = dsbuild.export(workers, tmp_path / "a", format="lapo")
    assert_array_equal(np.load(out / "train/0.npz")["ta"], actions)
    data = dsbuild.export(workers, tmp_path / "b", format="minari") / "train-v0/data"
    episodes = list(h5py.File(data / "main_data.hdf5").values())
    assert_array_equal(np.concatenate([episode["actions"] for episode in episodes]), actions)
    assert not any("seed" in episode.attrs for episode in episodes)
    assert "env_spec" not in json.loads((data / "metadata.json").read_text())


@pytest.mark.parametrize("options", [{"format": "mp4"}, {"indexing": "dreamer_t+1"}])
def test_a_reward_beyond_a_records_last_frame_is_not_lost_in_silence(options, tmp_path):
    adopt(tmp_path / "theirs", keys=KEYS["rewards"], lengths=(8, 9))
    with pytest.warns(UserWarning, match="left out: 1 reward whose step leads"):
        dsbuild.export(
            tmp_path / "theirs", tmp_path / "out", **{"format": "array_record", "jobs": 1} | options
        )


def test_a_mixture_keeps_what_all_its_datasets_have(theirs, tmp_path):
    with pytest.warns(UserWarning, match="left out: rewards, which"):
        out = dsbuild.export(
            [theirs["rewards"][0], theirs["actions"][0]], tmp_path / "a", format="mp4"
        )
    assert [sorted(np.load(path)) for path in out.glob("train/*.npz")] == [
        ["actions", "level_seed"]
    ] * 6


def steps(episodes):
    return [(e.frames.tobytes(), {k: v.tolist() for k, v in e.steps.items()}) for e in episodes]


@pytest.mark.parametrize("kind", [*KEYS, "jasmine", "workers", "release 1"])
def test_it_becomes_a_listed_dataset_with_the_same_episodes(
    kind, theirs, workers, pristine, tmp_path
):
    folder = theirs[kind][0] if kind in KEYS else workers
    if kind == "jasmine":
        dsbuild.merge(
            folder := write_jasmine(tmp_path / "a", {"train": episodes_of(pristine, "val")})
        )
    elif kind == "release 1":
        folder = shutil.copytree(
            Path(__file__).parents[1] / "fixtures/release_1/adopted", tmp_path / "a"
        )
    old = dsbuild.open(folder)
    new = dsbuild.open(dsbuild.export(folder, tmp_path / "out", format="array_record", jobs=1))
    assert dsbuild.validate(new.path, depth="records").ok
    assert not new.manifest.adopted
    assert [s.content_sha256 for s in new.manifest.provenance.sources] == [old.manifest.root_sha256]
    assert steps(new["train"].episodes()) == steps(old["train"].episodes())
    for key in old["train"].episodes()[0].steps:  # also in the row of the last frame
        for ours, other in zip(new["train"], old["train"], strict=True):
            assert_array_equal(ours[key], other[key])


def test_built_and_adopted_episodes_merge_into_what_both_have(workers, pristine, tmp_path):
    mixture = dsbuild.open([pristine, workers])["train"].select([0, -1])
    with pytest.warns(UserWarning, match="left out: .*levels"):
        new = dsbuild.open(dsbuild.export(mixture, tmp_path / "out", format="array_record", jobs=1))
    assert dsbuild.validate(new.path, depth="records").ok
    assert steps(new["train"].episodes()) == steps(mixture.episodes())
    assert new["train"].table()["level_seed"].tolist() == [-1, -1]


@pytest.mark.filterwarnings("ignore")
def test_several_whole_numbers_as_an_action_are_charted_kept_exact_and_not_taken_for_one(tmp_path):
    actions = np.array([[0, 1], [-(2**24) - 1, 1], [0, 0], [0, 0]])
    record = {"raw_video": bytes(4 * 64 * 64 * 3), "sequence_length": 4, "actions": actions}
    record["rewards"] = np.zeros(4, np.float32)
    write_shard(tmp_path / "theirs/train/data_0000.array_record", [pickle.dumps(record)])
    dsbuild.merge(folder := tmp_path / "theirs")

    second = dsbuild.report(folder, tmp_path / "a.html").read_text().split("dimension 1</h2>")[1]
    assert 'title="0 to 0.02: 1 steps"' in second and 'title="0.98 to 1: 2 steps"' in second
    file = h5py.File(dsbuild.export(folder, tmp_path / "b", format="hdf5") / "train.h5")
    assert file["action"][:3].tolist() == actions[:3].tolist()
    with pytest.raises(dsbuild.UsageError, match="LAPO takes only"):
        dsbuild.export(folder, tmp_path / "c", format="lapo")
