"""Ranks under any launcher."""

import os

import pytest

import dsbuild
from dsbuild.building.builder import plan_build
from dsbuild.building.executors.interface import WorkerChoice
from dsbuild.building.executors.local import LocalExecutor
from dsbuild.format.folder import Folder
from tests.datasets import SMALL, flags, read_json, reproducible_bytes

FIVE = [*flags(SMALL | {"num_workers": 5, "max_episode_length": 3}), "--jobs=1"]
SRUN = {"SLURM_STEP_NUM_TASKS": "3", "SLURM_PROCID": "1"}


def finished(folder):
    return sorted(read_json(path)["worker_id"] for path in folder.glob("metadata_worker_*"))


@pytest.mark.parametrize(
    ("variables", "arguments", "expected"),
    [
        ({}, ["--node-rank=0", "--num-nodes=2"], [0, 2, 4]),
        ({}, ["--node-rank=1", "--num-nodes=2", "--worker-id=0,2-4"], [2, 4]),
        ({}, ["--node-rank=7", "--num-nodes=8"], []),
        (SRUN, [], [1, 4]),
        (SRUN | {"SLURM_PTY_PORT": "1", "SLURM_TASK_PID": str(os.getpid())}, [], [1, 4]),
        (SRUN | {"SLURM_PTY_PORT": "1", "SLURM_TASK_PID": str(os.getppid())}, [], [0, 1, 2, 3, 4]),
        (SRUN, ["--worker-id=3"], [3]),
        (SRUN, ["--node-rank=2", "--num-nodes=4"], [2]),
        ({"SLURM_NTASKS": "3", "SLURM_PROCID": "0"}, [], [0, 1, 2, 3, 4]),  # sbatch -n3, no srun
    ],
)
def test_a_rank_runs_every_nth_worker(cli, tmp_path, monkeypatch, variables, arguments, expected):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    result = cli("build", "-o", tmp_path, *FIVE, *arguments)
    assert result.exit_code == 0 and finished(tmp_path) == expected
    assert ("--num-nodes 3 from Slurm" in result.stderr) == (expected == [1, 4])
    assert (tmp_path / "manifest.json").exists() == (len(expected) == 5)


@pytest.mark.parametrize(("worker_ids", "expected"), [("12", [12]), ("1,3-4", [1, 3, 4])])
def test_worker_ids_as_text_are_read_like_the_flag(tmp_path, worker_ids, expected):
    dsbuild.build(SMALL | {"num_workers": 13}, tmp_path, worker_ids=worker_ids, jobs=1)
    assert finished(tmp_path) == expected


def test_too_few_ranks_leave_no_manifest_and_any_other_number_completes_it(cli, tmp_path, pristine):
    result = cli("build", "-o", tmp_path, *flags(SMALL), "--node-rank=0", "--num-nodes=3")
    assert "the manifest waits for worker 1" in result.stdout
    cli("build", "-o", tmp_path, "--node-rank=1", "--num-nodes=2")
    assert reproducible_bytes(tmp_path) == reproducible_bytes(pristine)


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["--node-rank=4", "--num-nodes=4"], "--node-rank 4 is out of range: with --num-nodes 4"),
        (["--node-rank=-1", "--num-nodes=4"], "--node-rank -1 is out of range"),
        (["--node-rank=0"], "give both"),
        (["--node-rank=0", "--num-nodes=2", "--executor=ray"], "only for --executor local"),
    ],
)
def test_a_bad_rank_fails_before_anything_is_written(cli, tmp_path, arguments, phrase):
    result = cli("build", "-o", tmp_path / "out", *arguments)
    assert result.exit_code == 2 and phrase in result.stderr
    assert not (tmp_path / "out").exists()


def test_ranks_on_different_machines_agree_on_the_worker_count(tmp_path, monkeypatch):
    def plan(rank, cpus):
        monkeypatch.setattr("dsbuild.building.executors.local.usable_cpus", lambda: cpus)
        return plan_build({}, Folder.at(tmp_path), LocalExecutor(), WorkerChoice(None, rank, 2))

    small, large = plan(0, cpus=3), plan(1, cpus=64)  # Both find the folder empty.
    assert [small.start().todo, large.start().todo] == [[0, 2, 4], [1, 3, 5]]
