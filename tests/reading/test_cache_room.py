"""When room is short, the cache removes its own unused entries, and nothing else."""

import fcntl
import os
import pickle
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import dsbuild
from dsbuild.reading.sources import cache_folder
from tests.datasets import files_in
from tests.reading.samples import STATIC, built, played

MB = 1 << 20


@pytest.fixture
def disk(tmp_path, monkeypatch):
    """`disk(free)` makes the temporary folder a disk that has so many bytes free just now."""

    def used():
        with lock:  # No file goes while they are counted.
            return sum(512 * f.lstat().st_blocks for f in tmp_path.rglob("*") if f.is_file())

    def unlink(path, **options):
        with lock:
            real_unlink(path, **options)

    def leave(free):
        size = used() + free
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=size - used()))

    lock, real_unlink = threading.Lock(), os.unlink
    monkeypatch.setattr(os, "unlink", unlink)
    return leave


def put(file, size=MB, used_at=0):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(os.urandom(size))
    for path in (file, file.parent):
        os.utime(path, (used_at, used_at))
    return file


def old_entry(cache, number, size=MB):
    """Decoded rows as every release has stored them. A lower number was used longer ago."""
    put(cache / f"train_{number:032x}/states", 1, number)
    return put(cache / f"train_{number:032x}/0.bin", size, number).parent


def fill(cache, split="train", **changes):
    return dsbuild.open(built(STATIC, **changes), cache=cache)[split].windows(2)


def test_only_what_went_unused_the_longest_goes(tmp_path, disk):
    entries = [old_entry(tmp_path, number) for number in (3, 1, 2)]
    disk(0)
    fill(tmp_path)
    assert [entry.exists() for entry in entries] == [True, False, True]


@pytest.mark.parametrize("is_open", [False, True], ids=["opened again", "still being read"])
def test_reading_an_entry_counts_as_using_it(tmp_path, disk, monkeypatch, is_open):
    windows = fill(tmp_path)
    [entry] = tmp_path.iterdir()
    other = old_entry(tmp_path, 5)
    for path in (entry, *entry.iterdir()):
        os.utime(path, (1, 1))
    monkeypatch.setattr(cache_folder, "_SECONDS_BETWEEN_STAMPS", 0)
    windows[0] if is_open else fill(tmp_path)
    del windows
    disk(0)
    fill(tmp_path, seed=5)
    assert entry.exists() and not other.exists()


def test_a_dataset_that_was_dropped_gives_way(tmp_path, disk):
    fill(tmp_path)[0]
    [entry] = tmp_path.iterdir()
    disk(50_000)
    fill(tmp_path, seed=5)
    assert not entry.exists()


def test_copies_of_remote_files_go_too(tmp_path, disk):
    part = "columns/z/0123456789abcdef/train_00000000_00000009.bin"
    copies = [put(tmp_path / name, 40_000) for name in (part, f"receipts/{'a' * 64}.json")]
    size = sum(len(episode.frames) for episode in played(STATIC)) * (9 * 14 * 3 + 8)
    disk(size - 60_000)
    fill(tmp_path)
    assert not any(copy.exists() for copy in copies)


def test_nothing_goes_if_that_would_not_be_enough(tmp_path, disk):
    entry = old_entry(tmp_path, 1, 4096)
    disk(0)
    with pytest.raises(dsbuild.RunError, match="Make room there"):
        fill(tmp_path)
    assert sorted(files_in(entry)) == ["0.bin", "states"]


def test_the_users_files_stay(tmp_path, disk):
    cache, elsewhere = tmp_path / "cache", tmp_path / "elsewhere"
    linked = old_entry(elsewhere, 1)
    put(elsewhere / f"{'a' * 64}.json")
    for name in ("0.bin", "train_run/0.bin", f"train_{2:032x}/weights.bin"):
        put(cache / name)
    (cache / linked.name).symlink_to(linked)
    (cache / "receipts").symlink_to(elsewhere)
    (cache / f"train_{2:032x}/0.bin").symlink_to(linked / "0.bin")
    os.link(put(tmp_path / "kept"), cache / f"train_{2:032x}/1.bin")
    wide = lambda episode: np.ones((episode.length + 1, 1000))  # noqa: E731
    dsbuild.derive(built(STATIC), "z", wide, columns=cache / "columns")
    notes = put(old_entry(cache, 3) / "notes.txt")
    theirs = {*tmp_path.rglob("*")} - {notes.with_name("0.bin"), notes.with_name("states")}
    disk(0)
    fill(cache)
    assert theirs <= {*tmp_path.rglob("*")} and list(notes.parent.iterdir()) == [notes]


def test_a_split_never_evicts_another_of_its_dataset(tmp_path, disk):
    fill(tmp_path)
    before = files_in(tmp_path)
    disk(0)
    with pytest.raises(dsbuild.RunError, match="caching the val split"):
        fill(tmp_path, "val")
    assert files_in(tmp_path) == before


@pytest.mark.parametrize("is_sent", [False, True], ids=["here", "in a worker"])
def test_a_dataset_never_evicts_another_that_is_open(tmp_path, disk, is_sent):
    fill(tmp_path)
    before, other = files_in(tmp_path), dsbuild.open(built(STATIC), cache=tmp_path)["train"]
    other = pickle.loads(pickle.dumps(other)) if is_sent else other
    disk(50_000)
    with pytest.raises(dsbuild.RunError, match="Make room there"):
        fill(tmp_path, seed=5)
    assert files_in(tmp_path) == before


def test_what_another_job_reads_stays_until_that_ends(tmp_path, disk):
    job = "import dsbuild, sys; w = dsbuild.open(sys.argv[1], cache='.')['train'].windows(2)"
    command = [sys.executable, "-uc", f"{job}; print(); input()", built(STATIC)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as other:
        other.stdout.readline()
        disk(50_000)
        with pytest.raises(dsbuild.RunError, match="Make room there"):
            fill(tmp_path, seed=5)
        other.kill()
    fill(tmp_path, seed=5)


def test_it_needs_no_locks(tmp_path, disk, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", lambda *_: os.close(-1))
    entry = old_entry(tmp_path, 1)
    disk(0)
    fill(tmp_path)
    assert not entry.exists()


def test_ranks_that_start_together_make_room_once(tmp_path, disk):
    entries, _ = [old_entry(tmp_path, number) for number in range(4)], built(STATIC)
    disk(0)
    with ThreadPoolExecutor(4) as ranks:
        list(ranks.map(fill, [tmp_path] * 4))
    assert [entry.exists() for entry in entries] == [False, True, True, True]


ON_A_SMALL_DISK = """
import contextlib, os, pathlib, sys
import dsbuild
from dsbuild.reading.sources.cache import Cache

def take_all_room():
    with contextlib.suppress(OSError), open("disk/ballast", "ab", buffering=0) as file:
        while True:
            file.write(bytes(1 << 20))

def assert_true_batches(windows):
    plain = dsbuild.open(sys.argv[1])["train"].windows(2)
    batches = (w.batches(64, epochs=1, windows_per_record=1) for w in (windows, plain))
    assert all((a["frames"] == b["frames"]).all() for a, b in zip(*batches, strict=True))

def cached():
    return dsbuild.open(sys.argv[1], cache="disk")["train"].windows(2)

decode, Cache._decode = Cache._decode, lambda *a: (take_all_room(), decode(*a))[1]
try:
    cached()
except dsbuild.RunError as error:
    print(error)
Cache._decode = decode

(old := pathlib.Path("disk", "val_" + "0" * 32)).mkdir()
os.rename("disk/ballast", old / "0.bin")
assert_true_batches(windows := cached())
assert not old.exists()

[file] = pathlib.Path("disk").glob("*/0.bin")
size = file.stat().st_size
os.truncate(file, 0)
os.truncate(file, size)  # To read a hole through a map takes a page, and there is none.
take_all_room()
assert_true_batches(windows)
"""


def test_a_disk_that_fills_up_gives_an_error_at_the_start_or_else_true_batches(tmp_path):
    (tmp_path / "disk").mkdir()
    mounted = ["unshare", "-m", "sh", "-c", 'mount -t tmpfs -o size=1m none disk && "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.call([*mounted, "true"], cwd=tmp_path):
        pytest.skip("needs the right to mount a tmpfs")
    command = [*mounted, sys.executable, "-c", ON_A_SMALL_DISK, built(STATIC)]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "which has 0.0 MB free" in result.stdout
    assert "What it lacks is decoded each time" in result.stderr
