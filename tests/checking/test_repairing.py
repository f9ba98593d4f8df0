import contextlib
import errno
import itertools
import os
import shutil
from pathlib import Path

import pytest

import dsbuild
from dsbuild.writing import repairing, shards
from dsbuild.writing.shards import staged_shard
from tests.checking.damage import (
    OTHER_SHARD,
    RECEIPT,
    SHARD,
    edit_json,
    flip,
    follow_fixes,
    forge,
    found,
    reseal,
    snapshot,
    write_shard,
)
from tests.datasets import SMALL, read_json, reproducible_bytes


def strip(folder):
    for split in ("train", "val", "test"):
        shutil.rmtree(folder / split)


@pytest.fixture
def newer_array_record(monkeypatch):
    """It compresses the same records to other bytes."""
    monkeypatch.setattr(repairing, "staged_shard", lambda *a: staged_shard(*a[:2], "zstd:2"))


@pytest.mark.parametrize("jobs", [1, pytest.param(2, marks=pytest.mark.extras)])
def test_a_dataset_shipped_without_shards_is_rebuilt_exactly(cli, dataset, pristine, jobs):
    strip(dataset)
    shutil.rmtree(dataset / ".tmp")
    result = cli("repair", dataset, "--jobs", jobs)
    assert f"rebuilt {len(list(pristine.glob('*/*.array_record')))} shards\n" in result.stdout
    assert reproducible_bytes(dataset) == reproducible_bytes(pristine)
    assert dsbuild.validate(dataset).findings == ()


def test_the_policy_is_not_needed(tmp_path):
    policy = shutil.copy("policies/example.py", tmp_path / "mine.py")
    dsbuild.build(SMALL | {"policy": f"{policy}:Hopper"}, tmp_path / "data", jobs=1)
    before = reproducible_bytes(tmp_path / "data")
    Path(policy).unlink()
    strip(tmp_path / "data")
    dsbuild.repair(tmp_path / "data")
    assert reproducible_bytes(tmp_path / "data") == before


def test_a_sound_dataset_is_left_alone(cli, dataset):
    before = snapshot(dataset)
    assert "nothing to repair" in cli("repair", dataset, "--depth=records").stdout
    assert snapshot(dataset) == before


def test_another_compression_changes_the_root_hash_but_not_the_content(
    dataset, pristine, newer_array_record
):
    (dataset / SHARD).unlink()
    done = dsbuild.repair(dataset)
    index = [f"index/train_{table}.bin" for table in ("labels", "episodes", "rewarded", "contents")]
    assert done.republished == [RECEIPT, "metadata_worker_00.json", "manifest.json", *index]
    old, new = (read_json(folder / "manifest.json") for folder in (pristine, dataset))
    assert old["root_sha256"] != new["root_sha256"]
    assert old["content_sha256"] == new["content_sha256"]
    assert found(dataset, "records") == set()


def test_a_repair_interrupted_at_any_step_is_resumed_and_loses_nothing(
    pristine, tmp_path, monkeypatch, newer_array_record
):
    def interrupt(patch, step):
        calls = itertools.count()
        for name in ("fsync", "link", "replace"):

            def call(*args, real=getattr(os, name), **kwargs):  # noqa: B008
                if next(calls) == step:
                    raise KeyboardInterrupt
                return real(*args, **kwargs)

            patch.setattr(os, name, call)

    results = []
    for step in itertools.count():
        folder = shutil.copytree(pristine, tmp_path / str(step))
        (folder / SHARD).write_bytes(b"somebody's only copy")
        with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
            interrupt(patch, step)
            dsbuild.repair(folder)
            break
        if found(folder):
            follow_fixes(folder)
        assert b"somebody's only copy" in [p.read_bytes() for p in folder.glob(".tmp/replaced/*")]
        results.append(reproducible_bytes(folder))
    assert len(results) > 12
    assert all(result == reproducible_bytes(folder) for result in results)


def test_a_full_disk_is_a_clear_error_and_loses_nothing(cli, dataset, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    flip(dataset / SHARD, 1000)
    before = reproducible_bytes(dataset)
    monkeypatch.setattr(shards, "shard_writer", full)
    result = cli("repair", dataset)
    assert result.exit_code == 1
    assert "No space left on device" in result.stderr and "Nothing is lost" in result.stderr
    assert reproducible_bytes(dataset) == before


def test_what_is_replaced_is_kept(dataset, stranger):
    shutil.copy(stranger / OTHER_SHARD, dataset / OTHER_SHARD)
    [kept] = dsbuild.repair(dataset).kept
    assert (dataset / kept).read_bytes() == (stranger / OTHER_SHARD).read_bytes()


def test_a_shard_that_cannot_be_rebuilt_stays_and_the_others_are_mended(dataset, pristine):
    edit_json(dataset / RECEIPT, lambda receipt: receipt["digests"].reverse())
    reseal(dataset)
    flip(dataset / SHARD, -1000)
    damaged = (dataset / SHARD).read_bytes()
    (dataset / OTHER_SHARD).unlink()
    with pytest.raises(dsbuild.DataError, match=r"(?s)rebuilt 1 shard .* played again"):
        dsbuild.repair(dataset)
    assert (dataset / SHARD).read_bytes() == damaged
    assert (dataset / OTHER_SHARD).read_bytes() == (pristine / OTHER_SHARD).read_bytes()


def test_a_stray_shard_and_a_shard_without_its_receipt_stay(dataset):
    write_shard(dataset / "val/mine.array_record", [b"precious"])
    (dataset / RECEIPT).unlink()
    flip(dataset / SHARD, -1000)
    before = snapshot(dataset)
    with pytest.raises(dsbuild.DataError, match=r"mine\.array_record"):
        dsbuild.repair(dataset)
    assert snapshot(dataset) == before


def test_a_forged_shard_is_not_blessed_by_a_new_manifest(dataset, pristine):
    forge(dataset, SHARD, list.reverse)
    shutil.copy(pristine / "manifest.json", dataset)
    assert dsbuild.repair(dataset).rebuilt == [SHARD]
    assert reproducible_bytes(dataset)[SHARD] == (pristine / SHARD).read_bytes()
    assert found(dataset, "records") == set()


def test_the_content_hash_is_never_changed(dataset):
    edit_json(dataset / "manifest.json", lambda m: m.update(content_sha256="0" * 64))
    with pytest.raises(dsbuild.DataError, match="content_sha256"):
        dsbuild.repair(dataset)
    assert read_json(dataset / "manifest.json")["content_sha256"] == "0" * 64


def test_an_unfinished_build_is_repaired_and_can_then_go_on(dataset, pristine):
    later = dataset.glob("receipts/*/w01_*")
    for path in [*later, dataset / SHARD, dataset / "manifest.json", *dataset.glob("*_01.json")]:
        path.unlink()
    with pytest.warns(match="worker 1 has not finished"):
        assert dsbuild.repair(dataset).rebuilt == [SHARD]
    dsbuild.build(None, dataset, jobs=1)
    assert reproducible_bytes(dataset) == reproducible_bytes(pristine)


def test_a_linked_shard_is_replaced_and_its_target_untouched(dataset, tmp_path):
    (tmp_path / "blob").write_text("not ours")
    (dataset / SHARD).unlink()
    (dataset / SHARD).symlink_to(tmp_path / "blob")
    dsbuild.repair(dataset)
    assert (tmp_path / "blob").read_text() == "not ours"
    assert found(dataset) == set()


@pytest.mark.parametrize("name", ["train", ".tmp"])
def test_nothing_is_written_through_a_link_that_leads_out(dataset, tmp_path, name):
    (dataset / SHARD).unlink()
    (dataset / name).rename(tmp_path / "outside")
    (dataset / name).symlink_to(tmp_path / "outside")
    before = snapshot(tmp_path / "outside")
    with pytest.raises(dsbuild.UsageError, match="leads out of the dataset"):
        dsbuild.repair(dataset)
    assert snapshot(tmp_path / "outside") == before
