"""An exported dataset has the current format, whichever its source has."""

import shutil
from pathlib import Path

import pytest

import dsbuild
from tests.datasets import read_json, reproducible_bytes

# Release 2.0 exported this, with keys of format 2 under version 1. Never regenerate it.
MISLABELLED = Path(__file__).parents[1] / "fixtures/export_in_frames_2_0"
TINY = {
    "env": "maze",
    "distribution_mode": "easy",
    "policy": ["random", "sticky"],
    "total_episodes_val": 0,
    "total_episodes_test": 0,
    "max_episode_length": 3,
    "num_workers": 1,
}
IN_EPISODES = TINY | {"total_episodes_train": 3}

pytestmark = pytest.mark.filterwarnings("ignore:.*(no reward at all|cut 100%)")


def versions(folder):
    names = ["spec.json", "manifest.json", "metadata_worker_00.json"]
    paths = [*(folder / name for name in names), *folder.glob("receipts/*/*.json")]
    return {read_json(path)["schema_version"] for path in paths}


@pytest.mark.parametrize(
    "spec", [TINY | {"total_frames_train": 12}, IN_EPISODES | {"weight_by": "frames"}]
)
def test_every_file_is_that_of_a_direct_build(spec, tmp_path):
    changes = {"chunk_size": 2}
    dsbuild.build(spec, tmp_path / "source", jobs=1)
    dsbuild.build(spec | changes, direct := tmp_path / "direct", jobs=1)
    out = tmp_path / "out"
    dsbuild.export(tmp_path / "source", out, format="array_record", jobs=1, **changes)
    assert versions(out) == {4}
    assert (out / "spec.json").read_bytes() == (direct / "spec.json").read_bytes()
    assert reproducible_bytes(out) == reproducible_bytes(direct)


def test_what_2_0_mislabelled_opens_validates_and_extends(cli, tmp_path):
    folder = shutil.copytree(MISLABELLED, tmp_path / "old")
    assert versions(folder) == {1}
    assert {"total_frames", "frame_weights"} <= read_json(folder / "spec.json").keys()
    frames = [episode.frames.tobytes() for episode in dsbuild.open(folder)["train"].episodes()]
    assert len(frames) == 3 and dsbuild.validate(folder, depth="replay", jobs=1).ok

    result = cli("extend", folder, "--total-episodes-train=5", "--num-workers=1", "--jobs=1")
    assert result.exit_code == 0, result.output
    grown = [episode.frames.tobytes() for episode in dsbuild.open(folder)["train"].episodes()]
    assert len(grown) == 5 and grown[:3] == frames
    assert dsbuild.validate(folder, depth="replay", jobs=1).ok


def test_exporting_what_2_0_mislabelled_corrects_it(export):
    out = export(MISLABELLED, "array_record", "--jobs=1")
    assert versions(out) == {4}
    old, new = (read_json(folder / "manifest.json") for folder in (MISLABELLED, out))
    assert new["content_sha256"] == old["content_sha256"]
