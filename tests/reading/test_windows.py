from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

import dsbuild
from tests.datasets import read_records
from tests.reading.samples import (
    COINRUN,
    INDEXINGS,
    STATIC,
    adopt,
    built,
    each_game,
    each_indexing,
    each_tail,
    place,
    played,
    whole_episode,
)


@each_game
@each_indexing
@each_tail
@pytest.mark.parametrize("wanted", INDEXINGS)
def test_windows_within_records_are_all_that_a_record_holds_once_each(game, indexing, tail, wanted):
    folder = built(game, indexing=indexing, tail=tail)
    truth = [whole_episode(episode, wanted) for episode in played(game)]
    for length in (1, 5, game["chunk_size"]) if game is STATIC else (15,):
        train = dsbuild.open(folder)["train"]
        windows = list(train.windows(length, indexing=wanted, across_records=False))
        possible = {
            (record["episode_index"], record["start_step"] + row)
            for record in read_records(folder, "train")
            for row in range(record["valid_length"] - length + 1)
        }
        assert list(map(place, windows)) == sorted(possible)
        for window in windows:
            episode, start = place(window)
            for key, rows in truth[episode].items():
                assert (window[key].dtype, len(window[key])) == (rows.dtype, length)
                assert window[key].tobytes() == rows[start : start + length].tobytes(), key


@pytest.mark.filterwarnings("ignore:episodes with fewer")
def test_the_ending_of_every_episode_that_is_long_enough_is_in_a_window():
    totals = {"total_episodes_train": 12, "total_episodes_val": 0, "total_episodes_test": 0}
    folder = built(totals, policy="sticky", num_workers=1)
    last_records = {record["episode_index"]: record for record in read_records(folder, "train")}
    long = {n: r for n, r in last_records.items() if r["episode_length"] + 1 >= 64}
    assert any(record["valid_length"] < 64 for record in long.values())
    windows = dsbuild.open(folder)["train"].windows(64, keys=["is_last", "episode_index"])
    assert [int(w["episode_index"]) for w in windows if w["is_last"].any()] == sorted(long)


@each_indexing
@pytest.mark.parametrize("tail", ["keep", "overlap"])
@pytest.mark.parametrize("prefer", ["reward", "ending", "either"])
def test_preferred_windows_are_repeated_up_to_their_share(indexing, tail, prefer):
    def is_preferred(window):
        reward, ending = np.nan_to_num(window["rewards"]).any(), window["is_last"].any()
        return {"reward": reward, "ending": ending, "either": reward or ending}[prefer]

    train = dsbuild.open(built(STATIC, tail=tail))["train"]
    plain = list(train.windows(3, indexing=indexing))
    preferred = [place(window) for window in plain if is_preferred(window)]

    def places(share):
        return list(map(place, train.windows(3, indexing=indexing, prefer=prefer, share=share)))

    assert places(1) == preferred
    assert places(0.001) == list(map(place, plain))
    counts = Counter(places(0.8))
    repeats = [counts.pop(where) for where in preferred]
    assert list(counts.values()) == [1] * (len(plain) - len(preferred))
    assert sum(repeats) == 4 * len(counts)
    assert max(repeats) - min(repeats) <= 1


@pytest.mark.parametrize(
    ("split", "arguments", "message"),
    [
        ("train", {"length": 9, "across_records": False}, "(?s)has 8.*leave out across_records"),
        ("test", {"length": 2}, "is empty"),
        ("train", {"length": 0}, "at least 1"),
        ("train", {"length": 99}, "no episode .* the longest has"),
        ("train", {"length": 3, "frame_skip": 40}, "that spans 81"),
        ("train", {"length": 2, "stride": 0}, "stride should be"),
        ("train", {"length": 2, "frame_skip": -1}, "frame_skip should be"),
        ("train", {"length": 2, "outcome": "sucess"}, "did you mean success"),
        ("train", {"length": 2, "outcome": "cut"}, "no episode .* passes the filters"),
        ("train", {"length": 2, "policy": "three"}, "no policy 'three'"),
        ("train", {"length": 2, "keys": ["frame"]}, "did you mean frames"),
        ("train", {"length": 2, "keys": []}, "keys is empty"),
        ("train", {"length": 2.5}, "whole number"),
        ("train", {"length": 2, "indexing": "dreamer"}, "did you mean dreamer_t"),
        ("train", {"length": 2, "prefer": "rewards"}, "did you mean reward"),
        ("train", {"length": 2, "prefer": "reward", "share": 50}, "at most 1"),
    ],
)
def test_impossible_windows_are_an_error_at_once(split, arguments, message):
    with pytest.raises(dsbuild.UsageError, match=message):
        dsbuild.open(built(STATIC))[split].windows(**arguments)


def test_preferring_what_no_window_holds_is_an_error():
    train = dsbuild.open(built(COINRUN, max_episode_length=3))["train"]
    with pytest.raises(dsbuild.UsageError, match=r"no window .* holds a reward"):
        train.windows(2, prefer="reward")


def test_adopted_windows_convert_without_inventing_an_action(tmp_path):
    clips = adopt(tmp_path)
    train = dsbuild.open(tmp_path)["train"]
    for indexing, shift in [("action_t", 0), ("dreamer_t+1", 1)]:
        expected = [
            (clip["frames"][row + shift : row + shift + 5], clip["actions"][row : row + 5])
            for clip in clips
            for row in range(len(clip["frames"]) - 4 - shift)
        ]
        windows = train.windows(5, indexing=indexing)
        assert_equal([(window["frames"], window["actions"]) for window in windows], expected)
    with pytest.raises(dsbuild.UsageError, match="has no rewards"):
        train.windows(5, prefer="reward")


def test_a_window_that_is_longer_than_every_adopted_record_is_an_error(tmp_path):
    adopt(tmp_path)
    with pytest.raises(dsbuild.UsageError, match=r"no episode .* the longest has 12"):
        dsbuild.open(tmp_path)["train"].windows(13)


def test_in_a_mixture_only_adopted_windows_stay_within_records(tmp_path):
    clips = adopt(tmp_path, keys=())
    train = dsbuild.open([built(STATIC, resize="16x16"), tmp_path])["train"]
    windows = train.windows(5, indexing="dreamer_t+1", keys=["dataset_index"])
    assert Counter(int(window["dataset_index"]) for window in windows) == {
        0: sum(max(len(episode.frames) - 4, 0) for episode in played(STATIC)),
        1: sum(len(clip["frames"]) - 5 for clip in clips),  # The indexing costs each a row.
    }


def test_adopted_rewards_move_to_the_row_of_arrival(tmp_path):
    clips = adopt(tmp_path, keys=("actions", "rewards"))
    windows = dsbuild.open(tmp_path)["train"].windows(2, indexing="action_t_reward_t-1")
    expected = [
        (clip["frames"][row:][:2], clip["actions"][row:][:2], clip["rewards"][row - 1 :][:2])
        for clip in clips
        for row in range(1, len(clip["frames"]) - 1)
    ]
    assert_equal([(w["frames"], w["actions"], w["rewards"]) for w in windows], expected)


def test_adopted_rewards_can_be_preferred(tmp_path):
    adopt(tmp_path, keys=("actions", "rewards"))
    windows = dsbuild.open(tmp_path)["train"].windows(2, prefer="reward", share=1)
    assert_array_equal([window["rewards"] for window in windows], [[0, 1], [1, 0]] * 3)


@pytest.mark.parametrize(("indexing", "first"), [("action_t", 0), ("dreamer_t+1", 2)])
def test_adopted_windows_skip_frames_without_inventing_an_action(tmp_path, indexing, first):
    [clip] = adopt(tmp_path, lengths=[12])
    windows = dsbuild.open(tmp_path)["train"].windows(3, frame_skip=2, indexing=indexing)
    expected = [
        (clip["frames"][row + first :: 2][:3], clip["actions"][row : row + 6].reshape(3, 2))
        for row in range(6)
    ]
    assert_equal([(window["frames"], window["actions"]) for window in windows], expected)


def test_unknown_endings_cannot_be_preferred(tmp_path):
    adopt(tmp_path)
    with pytest.raises(dsbuild.UsageError, match="doesn't say where or how the game ended"):
        dsbuild.open(tmp_path)["train"].windows(2, prefer="ending")


def test_an_export_of_adopted_data_in_another_indexing_gives_no_made_up_step(tmp_path):
    clips = adopt(tmp_path / "theirs", keys=("actions", "rewards"))
    indexing = "action_t_reward_t-1"  # A first frame's reward was not stored.
    dsbuild.export(tmp_path / "theirs", tmp_path / "ours", format="array_record", indexing=indexing)
    windows = dsbuild.open(tmp_path / "ours")["train"].windows(1, keys="rewards")
    expected = [reward for clip in clips for reward in clip["rewards"][:-1]]
    assert [window["rewards"][0] for window in windows] == expected
