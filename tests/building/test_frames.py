"""Totals and weights in frames."""

import json
import shutil
from collections import Counter

import pytest

import dsbuild
from dsbuild.building.pilot import in_episodes
from dsbuild.engines.procgen.engine import ProcgenEngine
from dsbuild.format.folder import Folder
from dsbuild.locations.members import Member
from dsbuild.play.evaluation import play_until
from tests.datasets import SMALL, flags, read_json, read_records, reproducible_bytes

pytestmark = pytest.mark.official_engine

IN_FRAMES = {key: value for key, value in SMALL.items() if key != "total_episodes_train"}
NO_HELD_OUT = {"total_episodes_val": 0, "total_episodes_test": 0, "num_workers": 1}


def frames_by(key, folder, splits=("train", "val", "test")):
    frames = Counter()
    for split in splits:
        for record in read_records(folder, split):
            frames[record[key]] += (record["episode_length"] + 1) * (record["chunk_index"] == 0)
    return frames


@pytest.mark.parametrize(
    ("text", "number"),
    [
        *[("10M", 10**7), ("400k", 400_000), ("1_000_000", 10**6), (" 1.1 m", 1_100_000)],
        *[("2,500,000", 2_500_000), ("1e6", 10**6), ("1B", 10**9), (1e6, 10**6), ("0", 0)],
    ],
)
def test_a_number_of_frames_is_read_as_people_write_it(text, number):
    spec = dsbuild.Spec(total_frames_val=text)
    assert spec.total_frames_val == number and dsbuild.Spec(**spec.model_dump()) == spec


@pytest.mark.parametrize("text", ["ten", "1,5M", "-1M", "1.5", "10MB", "", True, 10**15])
def test_anything_else_is_refused(text, tmp_path):
    with pytest.raises(dsbuild.UsageError, match="total_frames_train: should be"):
        dsbuild.build({"total_frames_train": text}, tmp_path)


def test_both_totals_of_a_split_are_refused_but_a_flag_replaces_the_recipes(cli, tmp_path):
    both = cli("build", "-o", tmp_path, "--total-frames-val=1k", "--total-episodes-val=50")
    assert both.exit_code == 2 and "total_episodes_val or total_frames_val, not both" in both.stderr
    (tmp_path / "r.toml").write_text('total_frames_train = "9M"\ntotal_episodes_val = 900')
    arguments = ["--total-episodes-train=2", "--total-frames-val=12", "--total-frames-test=0"]
    out = tmp_path / "out"
    cli("build", tmp_path / "r.toml", "-o", out, *arguments, "--max-episode-length=3", "--jobs=1")
    splits = read_json(out / "manifest.json")["splits"]
    assert [split["num_episodes"] for split in splits.values()] == [2, 3, 0]


def test_a_total_in_frames_is_frozen_as_episodes_and_resumes_without_a_pilot(
    cli, tmp_path, pristine, monkeypatch
):
    frames = frames_by("policy", pristine, ["train"]).total()
    command = ["build", "-o", tmp_path, *flags(IN_FRAMES), f"--total-frames-train={frames}"]
    cli(*command, "--worker-id=0")
    frozen = read_json(tmp_path / "spec.json")
    assert frozen["spec"]["total_episodes_train"] == SMALL["total_episodes_train"]
    assert frozen["total_frames"] == {"train": frames}

    monkeypatch.setattr("dsbuild.building.pilot.play_until", None)
    assert cli(*command).exit_code == 0
    built, direct = reproducible_bytes(tmp_path), reproducible_bytes(pristine)
    assert all(built[name] == direct[name] for name in direct if name.endswith("record"))
    larger = cli(*command, "--total-frames-train=1M")
    assert f"dsbuild extend {tmp_path} --total-frames-train=1000000" in larger.stderr


@pytest.mark.parametrize("policy", ["sticky,epsilon=0.3", "expert", "ppo"])
def test_a_pilot_plays_the_builds_episodes_and_draws_only_for_a_policy_that_looks(
    policy, tmp_path, monkeypatch
):
    spec = NO_HELD_OUT | {"policy": policy, "total_episodes_train": 3, "n_envs": 2}
    spec |= {"max_episode_length": 90, "tail": "drop", "chunk_size": 16, "resize": "8x8"}
    stored = dsbuild.build(spec, tmp_path, jobs=1).splits["train"].num_frames
    if policy != "ppo":
        monkeypatch.setattr(ProcgenEngine, "step", None)
    lengths = []
    play_until(
        dsbuild.Spec(**spec), "train", lambda _, n: lengths.append(n) or len(lengths) == 3, 1
    )
    assert sum(lengths) == stored


def test_a_pilot_gives_the_same_in_any_number_of_processes(tmp_path):
    spec = dsbuild.Spec(
        env="bigfish", policy=["random=3", "sticky"], weight_by="frames", max_episode_length=60
    )
    specs = {Member(Folder.at(tmp_path)): spec}
    assert in_episodes(specs, jobs=2) == in_episodes(specs, jobs=1)


def test_weights_by_frames_are_shares_of_frames_whatever_the_total(cli, tmp_path):
    spec = NO_HELD_OUT | {"policy": ["runner=3", "sticky"], "weight_by": "frames"}
    spec |= {"max_episode_length": 60, "resize": "4x4", "total_frames_train": "6k"}
    result = cli("build", "-o", tmp_path, *flags(spec), "--jobs=1")
    frames = frames_by("policy", tmp_path)
    assert frames["runner"] / frames.total() == pytest.approx(0.75, abs=0.03)
    assert frames.total() == pytest.approx(6000, rel=0.1)
    assert f"by policy: runner {frames['runner']:,} (7" in result.stdout
    assert cli("build", "-o", tmp_path, *flags(spec)).exit_code == 0

    other = dsbuild.Spec(**spec | {"total_frames_train": 100})
    [smaller] = in_episodes({Member(Folder.at(tmp_path / "other")): other}, jobs=1).values()
    weights = [policy["weight"] for policy in read_json(tmp_path / "spec.json")["spec"]["policy"]]
    assert [policy.weight for policy in smaller.policy] == weights != [0.75, 0.25]


def test_frames_that_are_never_stored_can_not_be_counted(tmp_path, monkeypatch):
    monkeypatch.setattr("dsbuild.building.pilot._MAX_EMPTY_EPISODES", 5)
    spec = {"policy": "runner", "env": "coinrun", "keep_outcome": "failure", "tail": "drop"}
    with pytest.raises(dsbuild.UsageError, match="tail drop left no frame"):
        dsbuild.build(spec | {"chunk_size": 1000, "total_frames_train": 9}, tmp_path, jobs=1)


def test_info_counts_frames_by_policy_and_outcome(cli, pristine, dataset, monkeypatch):
    outcomes = frames_by("outcome", pristine)
    counts = json.loads(cli("info", pristine, "--json").stdout)["frames"]
    assert counts["exact"] and counts["by_policy"] == {"runner": outcomes.total()}
    assert +Counter(counts["by_outcome"]) == outcomes
    assert f"cut {outcomes['cut']:,} (" in cli("info", pristine).stdout
    monkeypatch.setattr("dsbuild.cli.summary._MAX_RECEIPTS", 5)
    assert "about" not in cli("info", pristine).stdout
    shutil.rmtree(dataset / "index")
    assert "by policy: runner about " in cli("info", dataset).stdout
