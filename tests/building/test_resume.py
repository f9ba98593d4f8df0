"""One test for each way in which a build can be stopped, and each state that it can leave."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import dsbuild
from dsbuild.building.builder import plan_build
from dsbuild.building.worker import run_worker
from dsbuild.format.folder import Folder
from tests.datasets import SMALL, flags, read_json, reproducible_bytes

ROOT = Path(__file__).parents[2]

# Plays like `runner`. While the file `hold` exists, its fourth episode notes its pid and waits.
POLICY = """
import os, pathlib, time
HERE = pathlib.Path(__file__).parent

class Policy:
    batch_size = 1
    def __init__(self, context): self.levels = []
    def start(self, episode):
        self.levels.append(episode.level_seed)
        # Six trial episodes, on three levels, come before a worker's own.
        is_fourth = len(self.levels) == 6 + 4 and len(set(self.levels)) > 3
        while is_fourth and (HERE / "hold").exists():
            (HERE / f"pid-{os.getpid()}").touch()
            time.sleep(0.05)
        return episode.rng
    def act(self, frames, rngs):
        return [7 + (rng.random() < 1 / 3) for rng in rngs]
"""


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")


def forget(folder, *patterns):
    for pattern in ("manifest.json", "metadata_worker_00.json", *patterns):
        for path in folder.glob(pattern):
            path.unlink()


def test_a_kill_at_each_step_of_publishing_then_resume_gives_the_same_bytes(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "tests.building.crash_at_every_step", tmp_path], cwd=ROOT, check=True
    )
    *killed, undisturbed = sorted(tmp_path.iterdir(), key=lambda path: int(path.name))
    expected = reproducible_bytes(undisturbed)
    assert len(killed) >= 4 * len(expected)
    for folder in killed:
        assert reproducible_bytes(folder) == expected
        assert not list(folder.glob(".tmp/*"))


@pytest.mark.parametrize(
    ("victim", "number", "status", "message"),
    [
        ("group", signal.SIGINT, 130, "stopped by SIGINT"),
        ("parent", signal.SIGTERM, 143, "Resume with `dsbuild build -o"),
        ("parent", signal.SIGKILL, -9, ""),
        ("worker", signal.SIGKILL, 1, "was killed by SIGKILL"),
    ],
    ids=["ctrl-c", "sigterm", "parent-killed", "worker-killed"],
)
def test_a_signal_stops_every_process_and_loses_nothing(tmp_path, victim, number, status, message):
    (tmp_path / "policy.py").write_text(POLICY)
    (tmp_path / "hold").touch()
    spec = SMALL | {"policy": f"{tmp_path}/policy.py:Policy"}
    command = [sys.executable, "-m", "dsbuild", "build", "-o", tmp_path / "out", "--jobs=2"]
    with subprocess.Popen(
        [*command, *flags(spec)],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as parent:
        try:
            wait_for(lambda: len(list(tmp_path.glob("pid-*"))) == 2)
            workers = [int(path.name[4:]) for path in tmp_path.glob("pid-*")]
            os.kill(
                {"group": -parent.pid, "parent": parent.pid, "worker": workers[0]}[victim], number
            )
            errors = parent.communicate(timeout=60)[1]
            wait_for(lambda: not any(map(is_running, workers)))
        finally:
            (tmp_path / "hold").unlink()
    assert parent.returncode == status
    assert message in errors and "Traceback" not in errors
    assert victim != "worker" or "error: worker " in errors
    finished = {path: path.stat().st_ino for path in tmp_path.glob("out/train/*")}
    assert finished and not (tmp_path / "out/manifest.json").exists()

    for name in ("out", "undisturbed"):
        dsbuild.build(spec, tmp_path / name, jobs=1)
    assert reproducible_bytes(tmp_path / "out") == reproducible_bytes(tmp_path / "undisturbed")
    assert all(path.stat().st_ino == inode for path, inode in finished.items())


def test_a_full_disk_is_reported_and_publishes_nothing_partial(cli, dataset, pristine):
    forget(dataset, "train/w00_*[23].*", "receipts/train/w00_*[23].*")
    before, limits = reproducible_bytes(dataset), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        result = cli("build", "-o", dataset)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert result.exit_code == 1 and "worker 0: can't write a shard" in result.stderr
    assert reproducible_bytes(dataset) == before and not list(dataset.glob(".tmp/*"))
    assert cli("build", "-o", dataset).exit_code == 0
    assert reproducible_bytes(dataset) == reproducible_bytes(pristine)


def test_a_shard_without_its_receipt_is_not_trusted(dataset, pristine):
    forget(dataset, "receipts/train/w00_data_000003.json")
    (dataset / "train/w00_data_000003.array_record").write_bytes(b"torn")
    dsbuild.build(None, dataset)
    assert reproducible_bytes(dataset) == reproducible_bytes(pristine)


def test_resuming_past_a_lost_shard_is_an_error(dataset):
    forget(dataset, "train/w00_data_000001.array_record")
    with pytest.raises(dsbuild.DataError, match=r"w00_data_000001\.array_record is missing"):
        dsbuild.build(None, dataset)


@pytest.fixture
def fickle(tmp_path):
    """The spec of a policy that never plays the same way twice."""
    (tmp_path / "policy.py").write_text(POLICY.replace("episode.rng", "__import__('random')"))
    one_episode = {"total_episodes_train": 1, "total_episodes_val": 0, "total_episodes_test": 0}
    return SMALL | one_episode | {"policy": f"{tmp_path}/policy.py:Policy", "num_workers": 1}


def test_an_episode_that_straddles_shards_resumes_without_asking_the_policy(tmp_path, fickle):
    folder, spec = tmp_path / "out", fickle | {"chunk_size": 4, "chunks_per_file": 2}
    dsbuild.build(spec, folder)
    expected = reproducible_bytes(folder)
    assert read_json(folder / "receipts/train/w00_data_000000.json")["cursor"]["chunk_index"]
    forget(folder, "train/*[1-9].*", "receipts/train/*[1-9].*")
    dsbuild.build(spec, folder)
    assert reproducible_bytes(folder) == expected


def test_a_twin_that_plays_differently_stops_and_overwrites_nothing(tmp_path, fickle):
    folder, published = tmp_path / "out", {}
    [plan] = plan_build(fickle, Folder.at(folder)).workload.plans

    def let_the_twin_finish(progress):
        if not published:
            dsbuild.build(fickle, folder)
            published.update(reproducible_bytes(folder))

    with pytest.raises(dsbuild.RunError, match="another run of this worker published a different"):
        run_worker(plan, 0, let_the_twin_finish)
    assert reproducible_bytes(folder) == published


def test_resuming_after_a_receipt_that_does_not_continue_is_an_error(dataset):
    """The second receipt is sound by itself, but from a run whose first shard ended elsewhere."""
    forget(dataset, "receipts/train/w00_*[2-9].*")
    path = dataset / "receipts/train/w00_data_000001.json"
    first = read_json(path.with_name("w00_data_000000.json"))
    first["shard"]["path"] = first["shard"]["path"].replace("000000", "000001")
    path.write_text(json.dumps(first | {"number": 1}))
    with pytest.raises(dsbuild.DataError, match="does not continue where the receipt before"):
        dsbuild.build(None, dataset)


def test_values_that_come_from_the_folder_are_named(cli, tmp_path, recwarn):
    short = {"total_episodes_train": 1, "total_episodes_val": 0, "total_episodes_test": 0}
    manifest = dsbuild.build(short | {"seed": 5, "num_workers": 1}, tmp_path, jobs=1)
    assert dsbuild.build(None, tmp_path) == dsbuild.build(manifest.spec, tmp_path) == manifest
    assert not recwarn.list
    with pytest.warns(UserWarning, match="spec.json: .*seed = 5"):
        assert dsbuild.build(dsbuild.Spec(), tmp_path) == manifest
    said = cli("build", "-o", tmp_path, *flags(short)).stderr
    assert f"taking from {tmp_path}/spec.json: seed = 5\n" in said
