"""`Writer`, on episodes of a game that dsbuild can play."""

import numpy as np
import pytest

import dsbuild

pytestmark = pytest.mark.official_engine
MAZE = {"env": "maze", "distribution_mode": "easy", "chunk_size": 8}
HARD = {"distribution_mode": "hard"}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built") / "data"
    totals = {"total_episodes_train": 4, "total_episodes_val": 0, "total_episodes_test": 2}
    dsbuild.build(MAZE | totals | {"policy": "expert", "num_workers": 1}, folder, jobs=1)
    return dsbuild.open(folder)


def add(writer, episode, split="train", **changes):
    given = {"frames": episode.frames, "actions": episode.actions, "rewards": episode.rewards}
    given |= {"level_seed": episode.level_seed, "policy": "expert", "terminated": True}
    writer.add(**given | changes, split=split)


def test_checked_episodes_are_those_of_a_build(built, tmp_path):
    folder, (first, second, third, fourth) = tmp_path / "data", built["train"].episodes()
    with dsbuild.Writer(folder, env="maze", chunk_size=8) as writer:  # It finds the mode.
        with pytest.raises(dsbuild.UsageError, match="give the `distribution_mode`"):
            add(writer, first, level_seed=first.level_seed + 1)
        add(writer, first, frames=[*first.frames[:-1], second.frames[0]])
        add(writer, second, frames=[*second.frames[:-1], None], terminated=None)
        add(writer, third, rewards=None)
    with dsbuild.Writer(folder) as writer:
        add(writer, fourth)
        for episode in built["test"].episodes():
            add(writer, episode, "test")
    assert writer.close().content_sha256 == built.manifest.content_sha256

    look = {"replay": True, "render_size": 96, "ground_truth": "mask"}
    ours, theirs = (dsbuild.open(f, **look)["train"].episodes()[1] for f in (folder, built.path))
    assert np.array_equal(ours.mask, theirs.mask)
    assert np.array_equal(ours.branch(0, [1, 7]).frames, theirs.branch(0, [1, 7]).frames)
    next(folder.glob("train/*")).unlink()
    assert len(dsbuild.repair(folder, jobs=1).rebuilt) == 1
    assert dsbuild.validate(folder, depth="replay", jobs=1).ok


def test_a_part_of_an_episode_is_cut_and_may_be_resized(built, tmp_path):
    episode = max(built["train"].episodes(), key=lambda episode: episode.length)
    steps = {key: values[:2] for key, values in episode.steps.items()}
    with dsbuild.Writer(tmp_path, **MAZE, resize="32x32") as writer:
        add(writer, episode, frames=episode.frames[:3], **steps, terminated=False)
    assert dsbuild.open(tmp_path)["train"].episodes()[0].outcome == "cut"
    assert dsbuild.validate(tmp_path, depth="replay", jobs=1).ok


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda e: {"level_seed": e.level_seed + 1}, "shows another frame 0"),
        (lambda e: {"rewards": e.rewards / 10}, "gives another reward"),
        (lambda e: {"level_seed": None}, "has no level"),
    ],
)
def test_an_episode_that_does_not_replay_is_kept_and_counted(built, tmp_path, change, cause):
    first, second, third, _ = built["train"].episodes()
    with dsbuild.Writer(tmp_path, **MAZE) as writer:
        add(writer, first)
    with pytest.warns(UserWarning) as said, dsbuild.Writer(tmp_path, **MAZE) as writer:
        add(writer, second, **change(second))
        add(writer, third, frames=[*third.frames[:-1], None])
    assert cause in str(said[0].message)
    assert "1 of 3 episodes did not replay in maze (easy)" in str(said[1].message)

    stored = dsbuild.open(tmp_path)["train"].episodes()
    for ours, theirs in zip(stored, (first, second, third), strict=True):
        assert np.array_equal(ours.frames, theirs.frames)
    assert dsbuild.validate(tmp_path, depth="records", jobs=1).ok
    with pytest.raises(dsbuild.UsageError, match="can't be played again"):
        dsbuild.open(tmp_path, replay=True)["train"]


def test_a_mixture_holds_out_the_levels_of_written_episodes(built, tmp_path):
    with dsbuild.Writer(tmp_path, **MAZE) as writer:
        add(writer, built["test"].episodes()[0])
    with pytest.warns(UserWarning, match="leaves out 1 episode"):
        assert len(dsbuild.open([built.path, tmp_path])["train"].episodes()) == 4


def test_levels_are_held_out_from_a_dataset_that_only_names_the_game(built, tmp_path):
    episode = built["test"].episodes()[0]
    with pytest.warns(UserWarning), dsbuild.Writer(tmp_path / "a", **MAZE | HARD) as writer:
        add(writer, episode, "test")
    with dsbuild.Writer(tmp_path / "b", env="external:maze", num_actions=15) as writer:
        add(writer, episode)
    with pytest.warns(UserWarning, match="leaves out 1 episode"):
        assert not len(dsbuild.open([tmp_path / "a", tmp_path / "b"])["train"].episodes())
