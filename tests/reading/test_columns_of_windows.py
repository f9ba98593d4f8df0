"""Each key of a window comes from where it is cheapest, with padding and returns on request."""

import shutil
import warnings

import numpy as np
import pytest

import dsbuild
from dsbuild.format import records
from tests.reading.samples import STATIC, built, each_indexing, each_tail, played, whole_episode


@pytest.fixture
def train():
    return dsbuild.open(built(STATIC))["train"]


def all_of(windows):
    return windows.__getitems__(range(len(windows)))


def test_windows_without_frames_open_no_shard(tmp_path, train):
    folder = shutil.copytree(built(STATIC), tmp_path / "data")
    keys = ["actions", "rewards", "is_terminal", "level_seed", "policy_index", "return_to_go"]
    windows = dsbuild.open(folder)["train"].windows(2, keys=keys)
    shutil.rmtree(folder / "train")
    np.testing.assert_equal(all_of(windows), all_of(train.windows(2, keys=keys)))


@each_tail
@pytest.mark.parametrize("indexing", ["dreamer_t+1", "action_t_reward_t-1"])
def test_a_batchs_pixels_are_proven_without_unpickling(tail, indexing, monkeypatch):
    windows = dsbuild.open(built(STATIC, tail=tail, indexing=indexing))["train"].windows(3)
    episodes = played(STATIC)
    monkeypatch.setattr(records, "unpickle", None)
    for window in all_of(windows):
        frames = episodes[window["episode_index"]].frames[window["start_step"] :][:3]
        np.testing.assert_equal(window["frames"], frames)


@each_indexing
@pytest.mark.parametrize("pad", ["start", "end"])
def test_padding_gives_a_window_at_every_frame(train, indexing, pad):
    expected, sides = [], (4, 0) if pad == "start" else (0, 4)
    for episode in played(STATIC):
        rows = whole_episode(episode, indexing) | {"step": np.arange(len(episode.frames))}
        reward = np.nan if indexing == "dreamer_t+1" else 0
        for key, values in rows.items():
            widths, filler = [sides] + [(0, 0)] * (values.ndim - 1), key == "rewards" and reward
            how = {"mode": "edge"} if key in ("frames", "step") else {"constant_values": filler}
            rows[key] = np.pad(values, widths, **how)
        expected += [
            {key: values[at : at + 5] for key, values in rows.items()}
            | {"start_step": at - sides[0]}
            for at in range(len(episode.frames))
        ]
    windows = train.windows(5, pad=pad, indexing=indexing, keys=list(expected[0]))
    np.testing.assert_equal(all_of(windows), expected)


@pytest.mark.parametrize(("pad", "each"), [("start", lambda n: 1), ("end", lambda n: min(n, 5))])
def test_padded_windows_can_prefer_endings(train, pad, each):
    windows = all_of(train.windows(5, pad=pad, prefer="ending", share=1, keys=["is_last"]))
    assert len(windows) == sum(each(len(episode.frames)) for episode in played(STATIC))
    assert all(window["is_last"].any() for window in windows)


@pytest.mark.parametrize("discount", [1.0, 0.9, 0])
def test_the_return_to_go_counts_from_the_rows_frame_in_any_indexing(train, discount):
    keys, episodes = ["return_to_go", "step", "episode_index"], played(STATIC)
    for window in all_of(train.windows(3, frame_skip=2, pad="start", keys=keys, discount=discount)):
        later = [episodes[window["episode_index"]].rewards[step:] for step in window["step"]]
        expected = [rewards @ discount ** np.arange(len(rewards)) for rewards in later]
        assert window["return_to_go"] == pytest.approx(expected, abs=1e-5)


def test_short_episodes_get_a_warning_that_padding_ends(train):
    short = sum(len(episode.frames) < 20 for episode in played(STATIC))
    with pytest.warns(match=rf'fewer than 20 frames give no window: {short} of 14 .*pad="start"'):
        train.windows(20)
    with warnings.catch_warnings(action="error"):
        train.windows(20, pad="end")
        train.windows(2)


def test_an_episode_has_its_columns_and_its_game(train):
    episode = train.episodes()[3]
    np.testing.assert_equal(dict(episode.columns), {"frames": played(STATIC)[3].frames})
    assert (episode.game, train.class_names) == (STATIC["env"], [[]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stride": 2**63}, "stride should be at most"),
        ({"frame_skip": 10**9}, "frame_skip should be at most"),
        ({"length": 10**6, "frame_skip": 10**6, "pad": "end"}, "may take 1 GiB"),
        ({"pad": True}, "pad should be"),
        ({"indexing": ""}, "no indexing"),
        ({"across_records": "no"}, "across_records"),
        ({"discount": 0.9}, "add that to `keys`"),
        ({"discount": 1.5, "keys": ["return_to_go"]}, "from 0 to 1"),
        ({"prefer": "ending", "share": 1 - 1e-15}, "1 leaves only the preferred"),
    ],
)
def test_arguments_of_windows_have_limits(train, options, message):
    with pytest.raises(dsbuild.UsageError, match=message):
        train.windows(**{"length": 2} | options)
