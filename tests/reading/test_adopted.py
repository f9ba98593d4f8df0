"""Adopted data is ordinary data: it has episodes, and lacks only what its records lack."""

import json
import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

import dsbuild
from dsbuild.format.folder import Folder
from tests.checking.damage import write_shard
from tests.checking.other_tools import ending_on_the_next_level, episodes_of, write_workers
from tests.reading.samples import STATIC, adopt, built

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def played(pristine):
    return episodes_of(pristine, "train")


def adopted(folder, episodes, **options):
    dsbuild.merge(write_workers(folder, {"train": episodes}, workers=1, **options))
    return dsbuild.open(folder)["train"]


def test_records_that_share_a_frame_are_one_episode_across_shards(played, tmp_path):
    train = adopted(tmp_path, played, size=7)
    assert_equal([(e.frames, e.actions, e.rewards) for e in train.episodes()], played)
    table = train.table()
    assert table["total_reward"].tolist() == [rewards.sum() for *_, rewards in played]
    assert (set(table["level_seed"]), set(table["outcome"])) == ({-1}, {"unknown"})

    longest = int(table["length"].argmax())
    windows = train.select([longest]).windows(20, keys=["frames", "actions", "step"])
    frames, actions, _ = played[longest]
    assert len(windows) == len(frames) - 19
    assert_equal(
        windows[3], {"frames": frames[3:23], "actions": actions[2:22], "step": range(3, 23)}
    )


def test_an_episode_that_ends_on_the_next_ones_first_frame_is_not_joined_to_it(played, tmp_path):
    full = [(f[:16], a[:15], r[:15]) for f, a, r in played if len(a) >= 15]
    train = adopted(tmp_path, ending_on_the_next_level(full), size=16)
    assert train.table()["length"].tolist() == [15] * len(full)


def test_a_record_without_proof_is_an_episode_that_keeps_its_last_step(tmp_path):
    clips = adopt(tmp_path, keys=("actions", "rewards"), lengths=(8, 8, 1, 5))
    train = dsbuild.open(tmp_path)["train"]
    assert train.table()["length"].tolist() == [7, 7, 0, 4]
    assert train.table()["total_reward"].tolist() == [1, 1, 0, 0]  # It follows the last frame.
    assert_equal([e.actions for e in train.episodes()], [clip["actions"][:-1] for clip in clips])

    window = train.select([3]).windows(7, pad="end")[0]
    assert window["valid"].tolist() == [True] * 5 + [False] * 2
    assert_array_equal(window["actions"][:5], clips[3]["actions"])


def test_video_has_episodes_and_nothing_is_made_up(tmp_path):
    clips = adopt(tmp_path, keys=())
    train = dsbuild.open(tmp_path)["train"]
    episode = train.episodes()[2]
    assert_array_equal(episode.frames, clips[2]["frames"])
    assert not hasattr(episode, "actions") and math.isnan(episode.total_reward)
    assert np.isnan(train.table()["total_reward"]).all()
    for key in ("actions", "is_terminal", "level_seed", "return_to_go"):
        with pytest.raises(dsbuild.UsageError, match=key):
            train.windows(2, keys=[key])
    with pytest.raises(dsbuild.UsageError, match="nothing records the levels"):
        episode.branch(0, [1])


def test_a_mixture_with_adopted_data_has_one_table(tmp_path, pristine, played):
    adopted(tmp_path, played[:2])
    train = dsbuild.open([pristine, tmp_path])["train"]
    theirs = train.select(train.table()["outcome"] == "unknown")
    assert_equal([e.frames for e in theirs.episodes()], [frames for frames, *_ in played[:2]])
    assert train.action_names == list(dsbuild.open(pristine).manifest.action_names)
    assert dsbuild.open(tmp_path)["train"].action_names == []


@pytest.mark.parametrize(
    ("actions", "problem"),
    [
        ([0, 14, 3], None),
        ([30, 44, 31], "15 discrete: it has the action 30"),
        ([0, 1, 15], "it has the action 15"),
        ([0.5, 1.0, 0.5], r"its own are float32 of shape \(1,\)"),
    ],
)
def test_actions_of_an_unknown_space_mix_only_if_they_fit(tmp_path, pristine, actions, problem):
    record = {"raw_video": bytes(3 * 64 * 64 * 3), "sequence_length": 3, "actions": actions}
    write_shard(tmp_path / "train/clip.array_record", [record])
    dsbuild.merge(tmp_path)
    if problem is None:
        assert dsbuild.open([pristine, tmp_path])["train"][-1]["actions"].tolist() == actions
    else:
        with pytest.raises(dsbuild.UsageError, match=problem):
            dsbuild.open([pristine, tmp_path])


def test_an_empty_shard_changes_no_episode(tmp_path):
    write_shard(tmp_path / "train/a.array_record", [])
    record = {"raw_video": bytes(range(24)), "sequence_length": 2}
    write_shard(tmp_path / "train/b.array_record", [record])
    (tmp_path / "metadata.json").write_text(json.dumps({"frame_shape": [1, 4, 3]}))
    assert len(dsbuild.merge(tmp_path).splits["train"].files) == 2
    [episode] = dsbuild.open(tmp_path)["train"].episodes()
    assert (episode.frames.shape, episode.frames.tobytes()) == ((2, 1, 4, 3), record["raw_video"])
    assert dsbuild.validate(tmp_path, depth="records").ok


@pytest.mark.parametrize(
    ("indexing", "made_up"),
    [("action_t", set()), ("action_t_reward_t-1", {"rewards"}), ("dreamer_t+1", set())],
)
def test_an_export_knows_which_steps_it_made_up(tmp_path, indexing, made_up):
    adopt(theirs := tmp_path / "theirs", keys=("actions", "rewards"))
    ours = dsbuild.export(theirs, tmp_path / "ours", format="array_record", indexing=indexing)
    assert Folder.at(ours).frozen_spec().made_up_steps == made_up


def test_a_manifest_loads_from_a_string():
    folder = built(STATIC)
    assert dsbuild.Manifest.load(f"{folder}/manifest.json") == dsbuild.open(folder).manifest
