"""A file's ranges are read rightly, or not at all, whichever way the system allows."""

import os
import pickle
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from dsbuild.system import shared_file
from dsbuild.system.shared_file import SharedFile

DATA = np.random.default_rng(0).bytes(1 << 20)
FEW, MANY = [(70_000, 200_000), (5, 1)], [(n * 397, 1 + n % 7) for n in range(2500)]


@pytest.fixture(params=["offered", "forbidden", "missing"])
def path(request, tmp_path, monkeypatch):
    """A file, on systems that differ in the call that copies many ranges."""
    libc = SimpleNamespace(mmap=shared_file._LIBC.mmap, munmap=shared_file._LIBC.munmap)
    if request.param == "forbidden":
        libc.process_vm_writev = lambda *_: -1
    if request.param != "offered":
        monkeypatch.setattr(shared_file, "_LIBC", libc)
    (tmp_path / "file").write_bytes(DATA)
    return tmp_path / "file"


def read(file, ranges):
    out = np.empty(sum(size for _, size in ranges), np.uint8)
    # A first request may be read ahead from the disk, which is another way than the second's.
    done = sum(file.read((np.array([(0, 1)]), np.empty(1, np.uint8)), (np.array(ranges), out)))
    return out.tobytes() if done == 1 + len(out) else None


@pytest.mark.parametrize("ranges", [FEW, MANY], ids=["few", "many"])
def test_ranges_are_read_until_the_file_is_cut_short(path, ranges):
    file = SharedFile(path, len(DATA))
    expected = b"".join(DATA[start : start + size] for start, size in ranges)
    assert read(file, ranges) == read(pickle.loads(pickle.dumps(file)), ranges) == expected
    os.truncate(path, 100_000)
    assert read(file, ranges) is None
    path.write_bytes(DATA)
    assert read(file, ranges) == expected


def test_only_so_many_files_stay_open(path, monkeypatch):
    monkeypatch.setattr(shared_file, "_MAX_OPEN", 3)
    monkeypatch.setattr(shared_file, "_opened", type(shared_file._opened)())
    before, files = (
        len([*Path("/dev/fd").iterdir()]),
        [SharedFile(path, len(DATA)) for _ in range(20)],
    )
    assert all(read(file, MANY[:20]) for file in files * 2)
    assert len([*Path("/dev/fd").iterdir()]) <= before + 3
