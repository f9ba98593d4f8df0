"""Running an import again."""

import subprocess
import sys

import numpy as np
import pytest

import dsbuild
from tests.datasets import read_json, reproducible_bytes
from tests.importing.samples import all_episodes, episodes, noise, write_gen_dgrl

SHARDS = "--chunks-per-file=2"
KILLED_AT_THE_NINTH = """
import itertools, os, signal, dsbuild
from dsbuild.cli.main import main

def add(*args, _add=dsbuild.Writer.add, _calls=itertools.count(1), **kwargs):
    if next(_calls) == 9:
        os.kill(os.getpid(), signal.SIGKILL)
    _add(*args, **kwargs)

dsbuild.Writer.add = add
main()
"""
pytestmark = pytest.mark.filterwarnings("always")


@pytest.fixture
def paths(tmp_path):
    return [write_gen_dgrl(tmp_path / "theirs", index, index) for index in range(12)]


@pytest.mark.extras
def test_after_a_kill_it_gives_the_same_content(paths, cli, run_import, tmp_path):
    arguments = ["import", paths[0].parent, "--format=gen_dgrl", SHARDS, "-o"]
    killed = subprocess.run(
        [sys.executable, "-c", KILLED_AT_THE_NINTH, *arguments, tmp_path / "new"]
    )
    assert killed.returncode == -9 and not (tmp_path / "new/manifest.json").exists()
    assert "that it had finished" in run_import(paths[0].parent, "gen_dgrl", SHARDS)
    cli(*arguments, tmp_path / "whole")
    resumed, whole = (read_json(tmp_path / name / "manifest.json") for name in ("new", "whole"))
    assert resumed["content_sha256"] == whole["content_sha256"]


def test_it_goes_on_without_a_file_that_had_stopped_it(paths, run_import, tmp_path):
    write_gen_dgrl(folder := paths[0].parent, 8, 8, rewards=np.full((3, 1), np.nan))
    assert paths[8].name in run_import(folder, "gen_dgrl", SHARDS, status=1)
    assert not (tmp_path / "new/manifest.json").exists()
    assert "chunks_per_file" in run_import(folder, "gen_dgrl", "--chunks-per-file=3", status=2)
    paths[8].unlink()
    run_import(folder, "gen_dgrl", SHARDS)
    found = all_episodes(tmp_path / "new")
    assert sorted(e.level_seed for e in found) == [*range(8), 9, 10, 11]


def test_a_finished_import_stays_as_it_is(paths, run_import, tmp_path):
    run_import(folder := paths[0].parent, "gen_dgrl")
    before = reproducible_bytes(tmp_path / "new")
    run_import(folder, "gen_dgrl")
    assert "resize" in run_import(folder, "gen_dgrl", "--resize=4x4", status=2)
    write_gen_dgrl(folder, 5, 5, actions=np.zeros((3, 1), int))
    assert paths[5].name in run_import(folder, "gen_dgrl", status=2)
    assert reproducible_bytes(tmp_path / "new") == before


def test_new_files_are_added_to_their_levels_splits(paths, run_import, tmp_path):
    run_import(folder := paths[0].parent, "gen_dgrl")
    [held_out] = episodes(tmp_path / "new", "val")
    write_gen_dgrl(folder / "0", 12, held_out.level_seed)
    run_import(folder, "gen_dgrl")
    assert [e.rewards[0] for e in episodes(tmp_path / "new", "val")] == [held_out.level_seed, 12]
    assert len(all_episodes(tmp_path / "new")) == 13
    (tmp_path / "new/logs/import.json").write_text('{"train": [')
    assert "import.json" in run_import(folder, "gen_dgrl", status=2)


def test_it_adds_nothing_to_another_dataset(paths, run_import, tmp_path):
    with dsbuild.Writer(tmp_path / "new", num_actions=15) as writer:
        writer.add(noise(2), [0], [0])
    run_import(paths[0].parent, "gen_dgrl", status=2)
    assert len(episodes(tmp_path / "new")) == 1
