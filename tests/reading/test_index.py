"""The stored index spares a reader the receipts, and a reader does without it."""

import shutil

import pytest

import dsbuild
from dsbuild.format.folder import Folder
from dsbuild.reading.sources import receipts
from tests.datasets import files_in
from tests.reading.samples import STATIC, built, place


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return shutil.copytree(built(STATIC), tmp_path / "data")


@pytest.fixture
def receipts_read(monkeypatch):
    calls, read = [], Folder.receipt
    monkeypatch.setattr(Folder, "receipt", lambda *args: calls.append(1) or read(*args))
    return calls


def windows(folder):
    train = dsbuild.open(folder)["train"]
    return train.windows(4, policy="one", prefer="either")


def places(folder):
    return list(map(place, windows(folder)))


def test_choosing_windows_reads_no_receipt_and_a_window_only_its_own(folder, receipts_read):
    chosen = windows(folder)
    assert not receipts_read
    chosen[0]
    assert len(receipts_read) == 1


@pytest.mark.parametrize("name", ["train_episodes.bin", "train_rewarded.bin"])
@pytest.mark.parametrize("damage", ["missing", "cut short", "flipped", "of another dataset"])
def test_a_wrong_index_changes_no_window_and_merge_replaces_it(folder, name, damage):
    path, expected = folder / "index" / name, places(folder)
    sound = path.read_bytes()
    path.unlink()
    wrong = {
        "cut short": sound[:-1],
        "flipped": sound[:20] + bytes([sound[20] ^ 1]) + sound[21:],
        "of another dataset": (built(STATIC, seed=5) / "index" / name).read_bytes(),
    }
    if damage in wrong:
        path.write_bytes(wrong[damage])
    assert places(folder) == expected
    dsbuild.merge(folder)
    assert path.read_bytes() == sound


def test_an_index_is_made_once_and_kept_outside_the_dataset(folder, receipts_read, monkeypatch):
    monkeypatch.setattr(receipts, "_RECEIPTS_WORTH_CACHING", 1)
    shutil.rmtree(folder / "index")
    before, count = files_in(folder), len(windows(folder))
    assert receipts_read
    receipts_read.clear()
    assert (len(windows(folder)), receipts_read) == (count, [])
    assert files_in(folder) == before


def test_a_dataset_opens_where_nothing_can_be_written(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(receipts, "_RECEIPTS_WORTH_CACHING", 1)
    shutil.rmtree(folder / "index")
    (tmp_path / "cache").write_text("Even root can make no folder below a file.")
    assert places(folder) == places(built(STATIC))
