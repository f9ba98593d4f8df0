"""Exports, read with the calls that their trainers make."""

import io
import math
from pathlib import Path

import cv2
import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from dsbuild.exporting import lapo, parquet
from tests.datasets import read_records
from tests.reading.samples import COINRUN, STATIC, built, each_game, played

TRUTH = COINRUN | {"ground_truth": "mask,state", "total_episodes_train": 2, "num_workers": 1}
TRUTH |= {"total_episodes_val": 0, "total_episodes_test": 0, "indexing": "action_t"}


def decode(images):
    return np.stack([Image.open(io.BytesIO(image["bytes"])) for image in images])


def watch(path, start=0):
    capture, frames = cv2.VideoCapture(str(path)), []
    capture.set(cv2.CAP_PROP_POS_FRAMES, start)
    while (read := capture.read())[0]:
        frames.append(cv2.cvtColor(read[1], cv2.COLOR_BGR2RGB))
    assert capture.get(cv2.CAP_PROP_FRAME_COUNT) == start + len(frames)
    return np.stack(frames)


@each_game
def test_parquet_has_a_row_for_each_frame(game, export, monkeypatch):
    monkeypatch.setattr(parquet, "GROUP_BYTES", 10_000)
    monkeypatch.setattr(parquet, "FILE_BYTES", 40_000)
    out = export(built(game, tail="overlap"), "parquet")
    assert len(list(out.glob("train/*.parquet"))) > 1 and (out / "README.md").exists()
    table = pq.read_table(out / "train")
    for episode in played(game):
        steps = len(episode.actions)
        rows, table = table[: steps + 1].to_pydict(), table[steps + 1 :]
        assert_array_equal(decode(rows.pop("observation")), episode.frames, strict=True)
        assert rows == {
            "action": [*episode.actions.tolist(), 15 if game is COINRUN else [0, 0]],
            "reward": [*episode.rewards.tolist(), 0],
            "is_last": [*[False] * steps, True],
            "terminated": [*[False] * (steps - 1), episode.terminated, False],
            "truncated": [*[False] * (steps - 1), not episode.terminated, False],
            "step": list(range(steps + 1)),
            **{
                k: [getattr(episode, k)] * (steps + 1)
                for k in ("episode_index", "level_seed", "policy")
            },
        }
    assert not len(table)


@each_game
def test_hdf5_has_flat_columns_with_offsets(game, export):
    with h5py.File(export(built(game, tail="pad"), "hdf5") / "train.h5", "r", swmr=True) as file:
        lengths, offsets = file["ep_len"][:], file["ep_offset"][:]
        assert (lengths.dtype, offsets.dtype) == (np.int32, np.int64)
        for length, offset, episode in zip(lengths, offsets, played(game), strict=True):
            rows = {
                k: file[k][offset : offset + length] for k in file.keys() - {"ep_len", "ep_offset"}
            }
            assert_array_equal(rows["pixels"], episode.frames, strict=True)
            assert_array_equal(rows["action"][:-1], episode.actions.reshape(length - 1, -1))
            assert rows["action"].dtype == np.float32 and np.isnan(rows["action"][-1]).all()
            assert_array_equal(rows["reward"], [*episode.rewards, 0])
            assert list(rows["terminated"]) == [*[False] * (length - 1), episode.terminated]
            assert list(rows["truncated"]) == [*[False] * (length - 1), not episode.terminated]
            assert list(rows["step_idx"]) == list(range(length))


def test_hdf5_numbers_episodes_by_their_place_in_the_file(export):
    with h5py.File(export(built(STATIC), "hdf5", "--min-length=15") / "train.h5") as file:
        assert list(file["ep_idx"][:][file["ep_offset"][:]]) == list(range(len(file["ep_len"])))


def test_gen_dgrl_names_each_file_after_its_level_and_return(export):
    paths = export(built(COINRUN), "gen_dgrl").glob("train/coinrun/*")
    by_index = sorted(paths, key=lambda path: int(path.stem.split("_")[1]))
    for path, episode in zip(by_index, played(COINRUN), strict=True):
        steps, arrays = len(episode.actions), dict(np.load(path))
        *_, length, level, total = path.stem.split("_")
        assert (int(length), int(level)) == (steps, episode.level_seed)
        assert total == ("10.00" if episode.outcome == "success" else "0.00")
        expected = {
            "observations": np.moveaxis(episode.frames, 3, 1),
            "actions": episode.actions[:, None].astype(np.int64),
            "rewards": episode.rewards[:, None].astype(np.float32),
            "dones": np.array([False] * (steps - 1) + [True]),
        }
        assert arrays.keys() == expected.keys()
        for key, value in expected.items():
            assert_array_equal(arrays[key], value, strict=True)


@pytest.mark.filterwarnings("always")
@pytest.mark.parametrize("size", [100, 1500])
def test_lapo_has_every_step_and_fills_its_last_file_with_the_first(
    size, cli, tmp_path, monkeypatch
):
    assert (lapo.FILE_ROWS["train"], lapo.FILE_ROWS["test"]) == (32_768, 4_096)
    monkeypatch.setitem(lapo.FILE_ROWS, "train", size)
    result = cli("export", built(COINRUN), "--format=lapo", "--split=train", "-o", tmp_path / "out")
    paths = sorted((tmp_path / "out/train").iterdir(), key=lambda path: int(path.stem))
    files, episodes = [np.load(path) for path in paths], played(COINRUN)
    expected = {
        "obs": [e.frames[:-1] for e in episodes],
        "ta": [e.actions for e in episodes],
        "rewards": [e.rewards for e in episodes],
        "done": [np.arange(len(e.actions))[::-1] == 0 for e in episodes],
        "ep_returns": [np.full_like(e.rewards, e.rewards.sum()) for e in episodes],
    }
    steps = sum(len(e.actions) for e in episodes)
    assert len(files) == math.ceil(steps / size)
    rows = np.arange(len(files) * size).reshape(-1, size) % steps
    for key, parts in expected.items():
        assert_array_equal([file[key] for file in files], np.concatenate(parts)[rows], strict=True)
    values = [e.rewards[-1] * 0.999 ** np.arange(len(e.rewards))[::-1] for e in episodes]
    assert_allclose([file["values"] for file in files], np.concatenate(values)[rows], 1e-6)
    assert f"with {rows.size - steps:,} repeated steps" in result.stderr


def test_lapo_refuses_what_its_loader_cannot_hold(cli, tmp_path):
    result = cli("export", built(STATIC), "--format=lapo", "-o", tmp_path / "out")
    assert result.exit_code == 2 and "64x64" in result.stderr and not list(tmp_path.iterdir())


@each_game
def test_mp4_is_lossless_also_after_a_seek(game, export):
    out = export(built(game), "mp4", "--split=val")
    for episode in played(game, "val"):
        path, middle = out / f"val/{episode.episode_index:05d}.mp4", len(episode.frames) * 2 // 3
        assert_array_equal(watch(path), episode.frames, strict=True)
        assert_array_equal(watch(path, middle), episode.frames[middle:])
        beside = np.load(path.with_suffix(".npz"))
        assert_array_equal(beside["actions"], episode.actions, strict=True)
        assert_array_equal(beside["rewards"], episode.rewards, strict=True)


@each_game
def test_mp4_is_lossy_only_when_asked(game, export, cli, tmp_path):
    frames = watch(export(built(game), "mp4", "--split=val", "--crf=10") / "val/00000.mp4")
    assert 0 < np.abs(frames.astype(int) - played(game, "val")[0].frames).mean() < 16
    assert (
        "only mp4"
        in cli("export", built(game), "--format=npy", "--crf=1", "-o", tmp_path / "x").stderr
    )


def read_truth(out: Path, format_name, key):
    if format_name == "parquet":
        values = pq.read_table(out / "train")[key].to_pylist()
        return decode(values) if key == "mask" else np.array(values)
    if format_name == "hdf5":
        with h5py.File(out / "train.h5") as file:
            return file[key][:]
    if format_name == "minari":
        with h5py.File(out / "train-v0/data/main_data.hdf5") as file:
            return np.concatenate([episode["infos"][key] for episode in file.values()])
    return np.concatenate([np.load(path)[key] for path in sorted(out.rglob("*.npz"))])


@pytest.mark.official_engine
@pytest.mark.parametrize("format_name", ["parquet", "hdf5", "minari", "gen_dgrl", "lapo", "mp4"])
def test_masks_and_states_are_carried(format_name, export, monkeypatch):
    monkeypatch.setitem(lapo.FILE_ROWS, "train", 20)
    out = export(built(TRUTH), format_name)
    records = list(read_records(built(TRUTH), "train"))
    rows = slice(20 if format_name == "lapo" else None)
    for key in ("mask", "agent", "entities", "num_entities"):
        expected = np.concatenate([record[key] for record in records])
        assert_array_equal(read_truth(out, format_name, key)[rows], expected[rows])
