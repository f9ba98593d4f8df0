"""Filling a cache from a URL takes about as few requests as `pull`, and only what is needed."""

import shutil
from collections import Counter
from types import SimpleNamespace

import pytest
from numpy.testing import assert_array_equal

import dsbuild
from dsbuild.reading.sources import cache, split_shards
from tests.reading.samples import STATIC, adopt, built, each_tail


@pytest.fixture
def web(new_place):
    return new_place("http")


def for_shards(place):
    """How many requests there have been for each shard, by its name."""
    paths = [request.path for request in place.server.requests]
    return Counter(path.split("/")[-1] for path in paths if path.endswith(".array_record"))


def assert_same_frames(windows, folder):
    plain = dsbuild.open(folder)["train"].windows(1)
    for ours, theirs in zip(windows, plain, strict=True):
        assert_array_equal(ours["frames"], theirs["frames"])


@pytest.mark.parametrize("scheme", ["s3", "http"])
@each_tail
def test_a_shard_is_one_request(scheme, tail, new_place, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_CLAIM_BYTES", 1)  # It is decoded in many steps.
    place, folder = new_place(scheme), built(STATIC, tail=tail)
    windows = dsbuild.open(place.fill(folder), cache=tmp_path)["train"].windows(1)
    assert_same_frames(windows, folder)
    assert for_shards(place) == Counter(shard.name for shard in (folder / "train").iterdir())


def test_another_tools_shard_is_downloaded_once(web, tmp_path):
    adopt(folder := tmp_path / "data", keys=("actions",))
    windows = dsbuild.open(web.fill(folder), cache=tmp_path / "cache")["train"].windows(1)
    assert_same_frames(windows, folder)
    assert set(for_shards(web).values()) == {1}


def test_a_large_shard_is_fetched_in_pieces(web, tmp_path, monkeypatch):
    folder = built(STATIC, chunks_per_file=100, num_workers=1)
    [shard] = (folder / "train").iterdir()
    monkeypatch.setattr(split_shards, "_DOWNLOAD_BYTES", shard.stat().st_size // 2)
    assert_same_frames(dsbuild.open(web.fill(folder), cache=tmp_path)["train"].windows(1), folder)
    ranges = [r.headers.get("range") for r in web.server.requests if shard.name in r.path]
    spans = {tuple(map(int, text.removeprefix("bytes=").split("-"))) for text in ranges if text}
    assert len(spans) == 4  # two for its index
    assert max(last - first for first, last in spans) <= 0.6 * shard.stat().st_size


def test_a_few_episodes_fetch_only_their_records(web, tmp_path):
    folder = built(STATIC, chunks_per_file=100, num_workers=1)
    [shard] = (folder / "train").iterdir()
    dsbuild.open(web.fill(folder), cache=tmp_path)["train"].select([1, 12]).windows(1)
    ranges = [r.headers.get("range") for r in web.server.requests if shard.name in r.path]
    spans = {tuple(map(int, text.removeprefix("bytes=").split("-"))) for text in ranges if text}
    assert len(spans) == 4  # two for its index
    assert all(first > 0 for first, _ in spans)


@pytest.mark.parametrize("change", [lambda data: data[:-1], lambda data: data + b"x"])
def test_a_shard_of_another_size_is_reported(web, tmp_path, change):
    url, name = web.fill(built(STATIC)), "train/w00_data_000000.array_record"
    web.put(name, change(web.files()[name]))
    with pytest.raises(dsbuild.DataError, match=f"{name} has .* bytes, not"):
        dsbuild.open(url, cache=tmp_path)["train"].windows(1)


@pytest.mark.official_engine
def test_replay_fetches_no_shard(web, pristine, tmp_path):
    dsbuild.open(web.fill(pristine), replay=True, cache=tmp_path)["val"].windows(1)
    assert not for_shards(web)


def test_a_copy_of_a_column_gets_room_and_then_keeps_it(web, dataset, tmp_path, monkeypatch):
    dsbuild.derive(dataset, "z", lambda episode: episode.frames)
    url, folder = web.fill(dataset), tmp_path / "cache"
    (old := folder / f"val_{0:032x}").mkdir(parents=True)
    (old / "0.bin").write_bytes(b"x" * (4 << 20))
    free = lambda: 0 if old.exists() else 4 << 20  # noqa: E731
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free()))
    dsbuild.open(url, cache=folder)["val"].windows(1, keys=["z", "actions"])[0]
    copies = [*folder.glob("columns/z/*/*"), *folder.glob("receipts/*.json")]
    old.mkdir()
    with pytest.raises(dsbuild.RunError, match="Make room there"):
        dsbuild.open(url, cache=folder)["val"].select([0]).windows(1, keys=["frames"])
    assert len(copies) > 1 and all(copy.exists() for copy in copies)
