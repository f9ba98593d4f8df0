"""Huge requests work in little memory, or are refused at once."""

import subprocess
import sys
import tracemalloc
from functools import partial
from itertools import islice

import pytest

import dsbuild
from dsbuild.reading.loaders import pool
from dsbuild.system.cpus import control_groups
from tests.reading.samples import STATIC, built, places

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="It limits the address space.")

_LIMITED = """
import resource, grain, dsbuild
in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + (2 << 30),) * 2)
train = dsbuild.open({folders!r}, weights={weights!r})["train"]
batches = train.windows(2, **{windows!r}).batches(**{batches!r})
print([len(next(batches)["actions"]) for _ in range(2)])
"""


@pytest.mark.extras
@pytest.mark.parametrize(
    ("weights", "windows", "batches"),
    [
        (None, {"prefer": "ending", "share": 0.999999}, {"batch_size": 32}),
        (None, {"prefer": "ending", "share": 1 - 1e-11}, {"batch_size": 32}),
        ([1, 1e9], {"prefer": "reward", "share": 0.9}, {"batch_size": 32}),
        (None, {"keys": ["actions"]}, {"batch_size": 2**20}),
        (None, {}, {"batch_size": 2**16, "windows_per_record": 10_000}),
    ],
    ids=str,
)
def test_huge_numbers_need_little_memory(weights, windows, batches):
    folders = [str(built(STATIC)), str(built(STATIC, seed=5))]
    script = _LIMITED.format(folders=folders, weights=weights, windows=windows, batches=batches)
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed == f"{[batches['batch_size']] * 2}\n"


@pytest.fixture
def limit_group(tmp_path, monkeypatch):
    """Puts the process into a stand-in for a job's control group, with one file of a limit."""

    def limit(file, text, groups="0::/job/step\n"):
        for name, content in {"proc/self/cgroup": groups, f"sys/fs/cgroup/{file}": text}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(str(content))
        monkeypatch.setattr(pool, "control_groups", partial(control_groups, root=tmp_path))

    return limit


@pytest.fixture
def windows():
    return dsbuild.open(built(STATIC))["train"].windows(10)


@pytest.mark.parametrize(
    "name", ["batches", pytest.param("torch_loader", marks=pytest.mark.extras)]
)
@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_batches_that_no_machine_can_hold_are_refused_at_once(name):
    train = dsbuild.open(built(STATIC))["train"]
    windows = train.windows(100_000, pad="start", prefer="ending", share=0.999999)
    with pytest.raises(dsbuild.UsageError, match=r"(?s)1,048,576 windows need .*Lower batch_size"):
        getattr(windows, name)(2**20)


@pytest.mark.parametrize(
    ("file", "groups"),
    [
        ("job/step/memory.max", "0::/job/step\n"),
        ("job/memory.max", "0::/job/step\n"),
        ("memory/memory.limit_in_bytes", "5:cpu,cpuacct:/\n4:memory:/docker/abc\n"),
    ],
)
def test_a_containers_limit_counts(windows, limit_group, file, groups):
    limit_group(file, 200_000_000, groups)
    with pytest.raises(dsbuild.UsageError, match=r"this process may have 0\.2 GB"):
        windows.batches(2**16)


def test_a_group_without_a_limit_refuses_nothing(windows, limit_group):
    limit_group("job/memory.max", "max")
    assert len(next(windows.batches(4))["frames"]) == 4


def test_an_unshuffled_batch_counts_only_the_windows_that_there_are(windows, limit_group):
    limit_group("job/memory.max", 200_000_000)
    [batch] = windows.batches(2**20, shuffle=False)
    assert len(batch["frames"]) == len(windows)


@pytest.fixture
def large_frames():
    """Windows of which 64 MB hold only a few groups."""
    folder = built(STATIC, env_options={"height": 256, "width": 256}, total_episodes_train=40)
    return dsbuild.open(folder)["train"].windows(2)


def test_a_small_container_gets_a_small_pool(large_frames, limit_group):
    def peak():
        tracemalloc.start()
        try:
            for _ in large_frames.batches(2, epochs=1, windows_per_record=4, threads=0):
                pass
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak() > 100 << 20
    limit_group("job/memory.max", 128 << 20)
    assert peak() < 48 << 20


@pytest.mark.parametrize("size", [4, 5])
def test_ranks_with_different_memory_still_share_out_an_epoch(large_frames, limit_group, size):
    def epoch(rank):
        options = {"epochs": 1, "windows_per_record": 2, "host_index": rank, "host_count": 2}
        return [
            window for batch in places(large_frames.batches(size, **options)) for window in batch
        ]

    roomy = epoch(0), epoch(1)
    limit_group("job/memory.max", 64 << 20)
    tight = epoch(1)
    assert tight != roomy[1]
    assert len({*roomy[0], *tight}) == len(large_frames) // (2 * size) * 2 * size


def test_a_run_keeps_its_order_when_it_resumes_with_less_memory(large_frames, limit_group):
    first = large_frames.batches(4, epochs=1)
    next(first)
    limit_group("job/memory.max", 128 << 20)
    second = large_frames.batches(4, epochs=1)
    assert second.get_state()["groups_per_slot"] < first.get_state()["groups_per_slot"]
    second.set_state(first.get_state())
    assert places(islice(second, 9)) == places(islice(first, 9))
