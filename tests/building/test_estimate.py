import itertools
import time

import pytest

import dsbuild
from dsbuild.building.builder import plan_build
from dsbuild.building.estimate import estimate
from dsbuild.format.folder import Folder
from tests.datasets import SMALL, flags

TRAIN_ONLY = SMALL | {"total_episodes_val": 0, "total_episodes_test": 0}


def test_a_sample_of_everything_predicts_the_build(tmp_path):
    spec = TRAIN_ONLY | {"total_episodes_train": 20, "chunks_per_file": 10}
    guess = estimate(plan_build(spec, Folder.at(tmp_path)), seconds=1e6)
    assert not list(tmp_path.iterdir())
    manifest = dsbuild.build(spec, tmp_path, jobs=1)
    sizes = [path.stat().st_size for path in tmp_path.rglob("*") if path.is_file()]
    assert (guess.frames, guess.margin) == (manifest.splits["train"].num_frames, 0)
    assert guess.files == pytest.approx(len(sizes), abs=2)
    assert guess.size_bytes == pytest.approx(sum(sizes), rel=0.2)
    dsbuild.open(tmp_path, cache=(cache := tmp_path / "cache"))["train"].windows(2)
    cached = sum(path.stat().st_size for path in cache.rglob("*") if path.is_file())
    assert guess.cache_bytes == pytest.approx(cached, rel=0.001)


def test_waiting_for_a_busy_machine_is_not_counted(tmp_path, monkeypatch):
    spec = TRAIN_ONLY | {"total_episodes_train": 1, "max_episode_length": 3}
    build, hours = plan_build(spec, Folder.at(tmp_path)), itertools.count(step=3600)
    monkeypatch.setattr(time, "monotonic", lambda: next(hours))
    assert 0 < estimate(build).cpu_seconds < 3600


def test_a_sample_is_scaled_to_the_whole_dataset(tmp_path):
    """No level ends within 3 steps, so each episode is 4 frames and one chunk."""
    spec = TRAIN_ONLY | {"total_episodes_train": 10**6, "max_episode_length": 3}
    guess = estimate(plan_build(spec, Folder.at(tmp_path)), seconds=0)
    assert (guess.sampled_episodes, guess.frames, guess.shards) == (1, 4 * 10**6, 10**6 / 4)


def test_a_total_in_frames_is_taken_at_its_word(tmp_path):
    spec = {"policy": "runner", "max_episode_length": 30, "total_frames_train": 2000}
    spec |= {"total_episodes_val": 0, "total_episodes_test": 0}
    guess = estimate(plan_build(spec, Folder.at(tmp_path)), seconds=0)
    assert (guess.frames, guess.margin) == (2000, 0)


def test_a_dataset_without_training_levels_is_estimated_from_its_own_split(tmp_path):
    spec = TRAIN_ONLY | {"total_episodes_train": 0, "total_episodes_test": 2, "levels_test": "0-"}
    build = plan_build(spec | {"max_episode_length": 3}, Folder.at(tmp_path))
    assert estimate(build).frames == 8


def test_a_finished_datasets_code_runs_only_if_it_is_named(cli, tmp_path):
    code, ran, folder = tmp_path / "mine.py", tmp_path / "ran", tmp_path / "data"
    code.write_text(
        "import pathlib\nfrom dsbuild.play.policies.loading import BUILTINS\n"
        f"def make(context):\n    pathlib.Path({str(ran)!r}).touch()\n"
        "    return BUILTINS['runner'].factory(context)"
    )
    spec = TRAIN_ONLY | {"total_episodes_train": 1, "max_episode_length": 3}
    dsbuild.build(spec | {"policy": f"{code}:make"}, folder, jobs=1)
    ran.unlink()
    refused = cli("build", "-o", folder, "--estimate")
    assert not ran.exists() and "only code that you name" in refused.stderr
    assert (
        "frames    4\n" in cli("build", "-o", folder, "--estimate", f"--policy={code}:make").stdout
    )


def test_the_command_needs_no_folder_and_writes_to_none(cli, tmp_path):
    spec = flags(TRAIN_ONLY | {"total_episodes_train": 1, "max_episode_length": 3})
    for output in ([], ["-o", tmp_path / "out"]):
        result = cli("build", "--estimate", *spec, *output)
        assert result.exit_code == 0 and "frames    4\n" in result.stdout
    assert not list(tmp_path.iterdir())
    assert cli("build", *spec).exit_code == 2
