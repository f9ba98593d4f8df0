"""Files as gen_dgrl, LAPO and the Hub have them."""

import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dsbuild
from tests.importing.samples import (
    DODGEBALL,
    all_episodes,
    episodes,
    noise,
    write_gen_dgrl,
    write_hub,
)

pytestmark = pytest.mark.filterwarnings("always")


def observations(level):
    [path] = DODGEBALL.glob(f"*_{level}_0.00.npz")
    return np.load(path)["observations"].transpose(0, 2, 3, 1)


def test_no_episode_ends_on_the_next_level(run_import, tmp_path):
    run_import(DODGEBALL, "gen_dgrl")
    found = all_episodes(tmp_path / "new")
    assert {e.level_seed: e.terminated for e in found} == {145: True, 8: True, 53: True}
    for episode in found:
        frames = observations(episode.level_seed)
        assert_array_equal(episode.frames, [*frames[:-1], frames[-2]])
    manifest = dsbuild.open(tmp_path / "new").manifest
    assert (manifest.terminal_frame, manifest.num_actions) == ("repeated", 15)


@pytest.mark.official_engine
def test_an_episode_that_does_not_replay_is_kept_and_counted(run_import, tmp_path):
    printed = run_import(DODGEBALL, "gen_dgrl", "--env=dodgeball", "--distribution-mode=easy")
    assert "1 of 3 episodes did not replay" in printed
    assert "1 of 3" in run_import(DODGEBALL, "gen_dgrl")  # The folder supplies the flags.
    for episode in all_episodes(tmp_path / "new"):
        frames = observations(episode.level_seed)
        assert_array_equal(episode.frames[:-1], frames[:-1])
        assert (episode.frames[-1] != frames[-1]).any()
        assert (episode.frames[-1] == frames[-2]).all() == (episode.level_seed == 8)


@pytest.mark.official_engine
def test_episodes_that_replay_get_masks(run_import, tmp_path):
    ignore = shutil.ignore_patterns("*_8_*")
    shutil.copytree(DODGEBALL, tmp_path / "theirs/dodgeball", ignore=ignore)
    write_gen_dgrl(tmp_path / "theirs/maze", 0, 0)
    assert "warning" not in run_import(tmp_path / "theirs", "gen_dgrl", "--env=dodgeball")
    dataset = dsbuild.open(tmp_path / "new", replay=True, ground_truth="mask")
    assert [e.mask.shape for e in dataset["train"].episodes()] == [(5, 64, 64), (3, 64, 64)]


@pytest.mark.parametrize(("levels", "sizes"), [(2, [2, 0, 0]), (3, [1, 1, 1]), (44, [40, 2, 2])])
def test_levels_are_divided_as_in_a_default_build(levels, sizes, run_import, tmp_path):
    for index in range(levels + 2):
        write_gen_dgrl(tmp_path / "theirs", index, index % levels, steps=1)
    run_import(tmp_path / "theirs", "gen_dgrl")
    splits = [episodes(tmp_path / "new", split) for split in ("train", "val", "test")]
    assert [len({e.level_seed for e in found}) for found in splits] == sizes
    assert sum(map(len, splits)) == levels + 2


def test_a_level_in_two_named_splits_is_refused_before_any_is_stored(run_import, tmp_path):
    paths = [write_gen_dgrl(tmp_path / "theirs" / split, 0, 7) for split in ("train", "test")]
    printed = run_import(tmp_path / "theirs", "gen_dgrl", status=1)
    assert "level 7" in printed and all(str(path) in printed for path in paths)
    assert not (tmp_path / "new/spec.json").exists()


def test_a_misspelled_game_is_refused(run_import):
    assert "dodgeball" in run_import(DODGEBALL, "gen_dgrl", "--env=dogeball", status=2)


def test_another_environment_does_not_get_procgens_actions(run_import, tmp_path):
    run_import(write_gen_dgrl(tmp_path / "theirs", 0, 0), "gen_dgrl")
    manifest = dsbuild.open(tmp_path / "new").manifest
    assert manifest.num_actions == 3 and not manifest.action_names


def stream_of(lengths):
    """Levels of one colour each, in which a dot moves. The last step of each has a reward."""
    frames = np.concatenate(
        [np.full((n, 8, 8, 3), 50 * i, np.uint8) for i, n in enumerate(lengths)]
    )
    steps = np.arange(len(frames))
    frames[steps, 0, steps % 8] = 255
    is_last = np.isin(steps + 1, np.cumsum(lengths))
    return frames, steps % 15, is_last.astype(np.float32), is_last


def assert_holds(folder, lengths, split="train"):
    frames, actions, rewards, _ = stream_of(lengths)
    found = episodes(folder, split)
    assert [e.length for e in found] == lengths
    assert_array_equal(np.concatenate([e.frames[:-1] for e in found]), frames)
    assert_array_equal(np.concatenate([e.actions for e in found]), actions)
    assert_array_equal(np.concatenate([e.rewards for e in found]), rewards)
    assert all((e.frames[-1] == e.frames[-2]).all() for e in found)
    return found


@pytest.mark.parametrize("delay", [0, 1], ids=["on the last step", "as in CleanRL"])
def test_lapos_episodes_end_where_their_levels_do(delay, run_import, tmp_path):
    obs, ta, rewards, done = stream_of(lengths := [3, 6, 3, 3, 3])
    done = np.roll(done, delay) & (np.arange(18) > 0)
    (folder := tmp_path / "theirs/test").mkdir(parents=True)
    for number, rows in enumerate([slice(6), slice(6, 12), slice(12, 18)], 9):
        arrays = {"obs": obs, "ta": ta, "rewards": rewards, "done": done, "values": rewards}
        np.savez(folder / f"chunk_{number}.npz", **{key: one[rows] for key, one in arrays.items()})
    (folder / "chunk_9.txt").touch()
    assert "`done`" not in run_import(tmp_path / "theirs", "lapo")
    found = assert_holds(tmp_path / "new", lengths, "test")
    assert [e.terminated for e in found] == [*[True] * 4, not delay]


def test_lapos_files_are_not_joined_across_two_levels_of_the_same_colours(run_import, tmp_path):
    obs, ta, rewards, done = stream_of([4])
    obs[:, 4:6] = 200
    for number, frames in enumerate([obs, obs[:, ::-1]]):
        np.savez(tmp_path / f"{number}.npz", obs=frames, ta=ta, rewards=rewards, done=done * 0)
    run_import(tmp_path, "lapo")
    assert [(e.length, e.outcome) for e in episodes(tmp_path / "new")] == [(4, "cut")] * 2


def test_it_says_so_if_lapos_frames_do_not_show_where_episodes_end(run_import, tmp_path):
    _, ta, rewards, done = stream_of([3, 4])
    np.savez(tmp_path / "0.npz", obs=noise(7), ta=ta, rewards=rewards, done=done)
    assert "0.npz don't show whether `done`" in run_import(tmp_path / "0.npz", "lapo")
    assert [e.length for e in episodes(tmp_path / "new")] == [3, 4]


def test_separate_recordings_in_parquet_are_not_joined(run_import, tmp_path):
    *steps, _ = stream_of([2, 2])
    for seed, rows in enumerate([slice(2), slice(2, 4)]):
        columns = *(one[rows] for one in steps), [False] * 2, [False] * 2
        write_hub(tmp_path / f"theirs/seed_{seed}.parquet", *columns)
    run_import(tmp_path / "theirs", "parquet")
    assert_holds(tmp_path / "new", [2, 2])


def test_the_hubs_episodes_go_on_from_file_to_file(run_import, tmp_path):
    *steps, _ = stream_of(lengths := [3, 6, 1, 2])
    columns = *steps, np.isin(np.arange(12), [2, 9]), np.arange(12) == 8
    files = {"train-00000-of-00002": slice(5), "train-00001-of-00002": slice(5, 12)}
    for name, rows in (files | {"test-00000-of-00001": slice(3)}).items():
        write_hub(tmp_path / f"hub/maze/{name}.parquet", *(one[rows] for one in columns))
    run_import(tmp_path / "hub", "parquet")
    found = assert_holds(tmp_path / "new", lengths)
    assert [e.terminated for e in found] == [True, False, True, False]
    assert_holds(tmp_path / "new", [3], "test")
    assert not episodes(tmp_path / "new", "val")


class Explosive:
    def __reduce__(self):
        return pytest.fail, ("a pickle was run",)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"actions": np.array([Explosive()] * 3)}, "allow_pickle"),
        ({"observations": np.array([Explosive()] * 4)}, "allow_pickle"),
        ({"observations": noise(4).transpose(0, 3, 1, 2) / 255}, "whole numbers from 0 to 255"),
        ({"observations": noise(3).transpose(0, 3, 1, 2)}, "has 3 rows, and should have 4"),
        ({"dones": np.ones(3, bool)}, "more than one episode"),
        ({"rewards": np.zeros(2)}, "rewards has the shape"),
    ],
)
def test_a_wrong_file_is_named(changes, cause, run_import, tmp_path):
    write_gen_dgrl(tmp_path / "theirs", 0, 0)
    path = write_gen_dgrl(tmp_path / "theirs", 1, 1, **changes)
    printed = run_import(tmp_path / "theirs", "gen_dgrl", status=1)
    assert str(path) in printed and cause in printed
    assert not (tmp_path / "new/manifest.json").exists()
