"""Folders that release 2.1.0 adopted read as they did, and have episodes like any other dataset.

Commit 7422fa2 itself wrote the manifests in `fixtures/adopted_2_1`, and the digests in reads.json.
Never regenerate those files. Each has the same seven episodes, in records of up to five rows.
"""

import itertools
import shutil
from pathlib import Path

import numpy as np
import pytest

import dsbuild
from tests.checking.damage import flip, read_shard
from tests.datasets import files_in, read_json
from tests.release_1.test_release_1 import digest

FIXTURES = Path(__file__).parents[1] / "fixtures/adopted_2_1"
SHARD = "train/data_0000.array_record"
each_folder = pytest.mark.parametrize(
    "name", ["dummy_rows", "rewards_on_arrival", "video", "vector_actions"]
)


def reads(folder):
    train = dsbuild.open(folder)["train"]
    found = {repr(train): digest(train)[:16]}
    indexings = ["dreamer_t+1", "action_t", "action_t_reward_t-1"]
    options = [{"length": 2}, {"length": 2, "stride": 2}, {"length": 1, "frame_skip": 2}]
    options += [{"length": 2, "prefer": "reward"}] * ("rewards" in train[0])
    for indexing, more in itertools.product(indexings, options):
        windows = train.windows(indexing=indexing, **more)
        found[repr(windows)] = digest(windows)[:16]
    return found


@each_folder
def test_it_reads_the_same_and_is_not_written_to(name, tmp_path):
    folder = shutil.copytree(FIXTURES / name, tmp_path / name)
    assert reads(folder) == read_json(FIXTURES / "reads.json")[name]
    assert dsbuild.validate(folder, depth="records").ok
    assert dsbuild.merge(folder) == dsbuild.open(folder).manifest
    assert files_in(folder) == files_in(FIXTURES / name)


@each_folder
def test_each_record_is_an_episode_even_where_nothing_can_be_cached(name, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    train, records = dsbuild.open(FIXTURES / name)["train"], read_shard(FIXTURES / name / SHARD)
    lengths = train.table()["length"]
    assert lengths.tolist() == [record["sequence_length"] - 1 for record in records]
    episodes = train.select(lengths == 4).episodes()
    assert [episode.frames.tobytes() for episode in episodes] == [
        record["raw_video"] for record in records if record["sequence_length"] == 5
    ]
    assert len(train.windows(8, pad="end")) == np.sum(lengths + 1)


def test_receipts_in_the_users_cache_are_checked_and_spare_the_shards(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    folder = shutil.copytree(FIXTURES / "dummy_rows", tmp_path / "data")
    returns = dsbuild.open(folder)["train"].table()["total_reward"].tolist()
    assert returns == [record["rewards"][1:].sum() for record in read_shard(folder / SHARD)]
    [receipt] = (tmp_path / "cache").rglob("*.json")
    receipt.write_bytes(receipt.read_bytes().replace(b'"total_reward":', b'"total_reward":1'))
    assert dsbuild.open(folder)["train"].table()["total_reward"].tolist() == returns

    flip(folder / SHARD, 100_000)  # in the padding, where only the file's hash can tell
    assert dsbuild.open(folder)["train"].table()["total_reward"].tolist() == returns
    receipt.unlink()
    with pytest.raises(dsbuild.DataError, match="has changed since it was adopted"):
        dsbuild.open(folder)["train"].table()
