"""No way of reading returns bytes other than those that the manifest describes."""

import shutil

import numpy as np
import pytest

import dsbuild
from dsbuild.system.local_storage import LocalStorage
from tests.checking.damage import edit_json, flip, forge, read_shard, write_shard
from tests.checking.other_tools import episodes_of, write_jasmine
from tests.datasets import SMALL

SHARD = "train/w00_data_000000.array_record"
READS = {
    "chunk": lambda train: train[0],
    "window": lambda train: train.windows(2)[0],
    "batch": lambda train: list(train.windows(16).batches(1, epochs=1, threads=0)),
    "episode": lambda train: train.episodes()[0].frames,
}


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_a_shard_of_another_split_with_the_same_size_is_refused(tmp_path, read):
    dsbuild.build(SMALL | {"chunks_per_file": 1, "num_workers": 1}, tmp_path, jobs=1)
    other = tmp_path / SHARD.replace("train", "val")
    assert other.stat().st_size == (tmp_path / SHARD).stat().st_size
    shutil.copy(other, tmp_path / SHARD)
    with pytest.raises(dsbuild.DataError, match=r"record 0 of .* is not the record that its"):
        read(dsbuild.open(tmp_path)["train"])


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_a_receipt_that_the_manifest_does_not_list_is_refused(dataset, read):
    receipt = dataset / "receipts/train/w00_data_000000.json"
    edit_json(receipt, lambda fields: fields["episodes"][0].update(level_seed=1))
    with pytest.raises(dsbuild.DataError, match="is not the receipt that the manifest lists"):
        read(dsbuild.open(dataset)["train"])


@pytest.mark.parametrize("key", ["raw_video", "actions", "rewards", "level_seed"])
def test_a_well_formed_record_with_one_wrong_value_is_refused(dataset, key):
    def change(items):
        value = items[0][key]
        items[0][key] = value[::-1] if key == "raw_video" else value + 1

    forge(dataset, SHARD, change)
    with pytest.raises(dsbuild.DataError, match="is not the record that its receipt describes"):
        dsbuild.open(dataset)["train"][0]


@pytest.mark.parametrize("adopted", [False, True], ids=["built", "adopted"])
def test_one_flipped_pixel_is_noticed_even_without_compression(tmp_path, adopted):
    dsbuild.build(SMALL | {"compression": "uncompressed"}, folder := tmp_path / "ours", jobs=1)
    shard = folder / SHARD
    if adopted:
        folder = write_jasmine(tmp_path / "theirs", {"train": episodes_of(folder, "train")})
        shard = folder / "train/data_0000.array_record"
        write_shard(shard, read_shard(shard), "group_size:1,uncompressed")
        dsbuild.merge(folder)
    flip(shard, 1000)
    with pytest.raises(dsbuild.DataError, match="dsbuild validate"):
        dsbuild.open(folder)["train"][0]


def test_reading_goes_on_after_a_repair(dataset, pristine):
    train = dsbuild.open(dataset)["train"]
    flip(dataset / SHARD, 1000)
    with pytest.raises(dsbuild.DataError):
        train[0]
    dsbuild.repair(dataset)
    np.testing.assert_equal(train[0], dsbuild.open(pristine)["train"][0])


def test_a_shard_in_another_layout_is_read_by_the_library(dataset, pristine, monkeypatch):
    monkeypatch.setattr("tests.checking.damage.write_shard.__defaults__", ("group_size:3",))
    forge(dataset, SHARD, lambda items: None)
    np.testing.assert_equal(dsbuild.open(dataset)["train"][1], dsbuild.open(pristine)["train"][1])


def test_a_record_costs_one_read_once_its_shard_is_known(pristine, monkeypatch):
    train, reads = dsbuild.open(pristine)["train"], []
    train[0]
    real = LocalStorage.read
    monkeypatch.setattr(LocalStorage, "read", lambda *given: reads.append(given) or real(*given))
    train[2]
    [(_, name, start, stop)] = reads
    assert name == SHARD and 0 < start < stop < (pristine / SHARD).stat().st_size / 2


def test_an_adopted_record_of_another_length_is_refused(tmp_path, pristine):
    write_jasmine(tmp_path, {"train": episodes_of(pristine, "train")[:1]}, size=4)
    dsbuild.merge(tmp_path)
    items = read_shard(shard := tmp_path / "train/data_0000.array_record")
    items[0] = {"raw_video": items[0]["raw_video"][: 64 * 64 * 3], "sequence_length": 1}
    write_shard(shard, items)
    with pytest.raises(dsbuild.DataError, match="not the record that its receipt describes"):
        dsbuild.open(tmp_path)["train"][0]
