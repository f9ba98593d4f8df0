"""The scripts, read and run by bash alone. tests/cluster has Slurm run them."""

import os
import shutil
import subprocess
import sys

import pytest

from dsbuild.building.executors.slurm.settings import SlurmSettings
from tests.datasets import SMALL, flags, read_json, reproducible_bytes

BASH = shutil.which("bash")


@pytest.fixture
def slurm(cli, tmp_path, monkeypatch):
    """`dsbuild build --executor slurm`, where no Slurm can be found."""
    monkeypatch.setenv("PATH", str(tmp_path / "nothing"))
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: cli("build", "--executor=slurm", *arguments)


@pytest.fixture
def run_task(tmp_path, monkeypatch):
    """Runs a script with a stand-in for Python, and returns the arguments of `dsbuild`."""
    python = tmp_path / "a python"
    python.write_text('#!/bin/sh\nshift 3\nprintf "%s\\0" "$@"\n')
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))

    def run(script, task):
        env = os.environ | {"SLURM_ARRAY_TASK_ID": str(task)}
        output = subprocess.check_output([BASH], input=script, env=env, text=True, cwd="/")
        return output.split("\0")[:-1]

    return run


def directives(script):
    first = script.split("#!/bin/bash")[1]
    return {line.removeprefix("#SBATCH ") for line in first.splitlines() if "#SBATCH" in line}


def test_flags_override_the_recipes_table(slurm, tmp_path):
    (tmp_path / "recipe.toml").write_text(
        """num_workers = 64
        [slurm]
        partition = ["a", "b"]
        account = 1234
        time = 04:00:00
        cpus-per-task = 8
        mem = "8G"
        qos = "low"
        exclusive = true
        hold = false
        max_running = 2
        setup = ["module load one", "module load two"]"""
    )
    changes = ["--mem=16G", "--sbatch-option=--qos=high", "--sbatch-option=spread-job"]
    script = slurm("recipe.toml", "-o", "out", "--dry-run", *changes).stdout
    assert directives(script) >= {
        *("--partition=a,b", "--account=1234", "--time=04:00:00", "--cpus-per-task=8"),
        *("--mem=16G", "--qos=high", "--exclusive", "--spread-job", "--array=0-7%2"),
    }
    assert script.count("#SBATCH --nodes=1\n#SBATCH --ntasks=1\n") == 2
    assert "--hold" not in script and script.count("module load one\nmodule load two\n") == 2
    assert not (tmp_path / "out").exists()


def test_the_tasks_build_the_dataset_wherever_it_lies(cli, slurm, run_task, tmp_path, pristine):
    name = """it's "50%" $(touch oops) `touch oops` {0}"""
    script = slurm("-o", name, *flags(SMALL), "--dry-run").stdout
    for task in (0, 1):
        assert cli(*run_task(script, task)).exit_code == 0
    assert reproducible_bytes(tmp_path / name) == reproducible_bytes(pristine)
    assert {path.name for path in tmp_path.iterdir()} == {name, "a python"}


def test_the_script_carries_the_whole_spec(cli, slurm, run_task, tmp_path):
    (tmp_path / "my $policy.py").write_text(
        "from dsbuild.play.policies.loading import BUILTINS\nmake = BUILTINS['runner'].factory"
    )
    spec = SMALL | {
        "policy": ["my $policy.py:make=2,label=it's mine", "sticky,epsilon=0.25"],
        "env_option": "use_backgrounds=false",
        "keep_outcome": ["cut", "success"],
        "resize": "32x48",
        "epsilon": 1e-07,
        "max_episode_length": 3,
    }
    cli(*run_task(slurm("-o", "there", *flags(spec), "--dry-run").stdout, 0))
    cli("build", "-o", "here", *flags(spec), "--worker-id=0")
    assert read_json(tmp_path / "there/spec.json") == read_json(tmp_path / "here/spec.json")


def test_only_unfinished_workers_are_in_the_array(cli, slurm, run_task, tmp_path):
    cli("build", "-o", "out", *flags(SMALL | {"num_workers": 6}), "--worker-id=0,3", "--jobs=1")
    script = slurm("-o", "out", "--dry-run", "--max-tasks=2").stdout
    result = cli(*run_task(script, 1), "--jobs=1")
    assert "the manifest waits for workers 1, 4" in result.stdout


def test_an_array_never_outgrows_slurms_default_limit(slurm):
    assert "--array=0-999" in directives(
        slurm("-o", "out", "--num-workers=5000", "--dry-run").stdout
    )


def test_a_finished_dataset_needs_no_slurm(slurm, pristine):
    assert "content_sha256" in slurm("-o", pristine).stdout
    assert "Nothing to submit" in slurm("-o", pristine, "--dry-run").stdout


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ([], "is not on the PATH"),
        (["-o", "two\nlines"], "line break"),
        (["-o", "back\\slash"], "without a backslash"),
        (["--account=a\n#SBATCH --uid=0"], "line break"),
        (["--partition="], "is empty"),
        (["--cpus-per-task=0"], "should be at least 1"),
        (["--sbatch-option=a b=c"], "not the long name"),
        (["--sbatch-option=-N=2"], "not the long name"),
        (["--sbatch-option=out=x.log"], "--output can't be set"),
        (["--sbatch-option=array=0-3"], "max_tasks"),
        (["--sbatch-option=chunk_size=8"], "move it above [slurm]"),
        (["--executor=local", "--dry-run"], "only for --executor slurm"),
        (["--ray-address=auto"], "only for --executor ray"),
    ],
)
def test_bad_settings_write_nothing(slurm, tmp_path, arguments, phrase):
    result = slurm("-o", "out", *arguments)
    assert result.exit_code == 2 and phrase in result.stderr
    assert not list(tmp_path.iterdir())


def test_options_that_resemble_our_own_are_passed_on():
    names = ["time-min", "mem-per-cpu", "cpus-per-gpu", "nodelist", "nice", "wait-all-nodes"]
    options = dict.fromkeys(names, "1")
    assert SlurmSettings.parse(options).sbatch_options == options
