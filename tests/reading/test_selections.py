"""A split's table, and the splits that are selected from it."""

import csv
import io
import pickle
import shutil
import warnings

import numpy as np
import pytest

import dsbuild
from tests.reading.samples import STATIC, adopt, built, place, played


@pytest.fixture
def train():
    return dsbuild.open(built(STATIC))["train"]


@pytest.mark.parametrize("lost", ["index/train_labels.bin", "index", "train"])
def test_the_table_says_what_the_records_say_and_needs_no_shard(tmp_path, lost):
    folder = shutil.copytree(built(STATIC), tmp_path / "data")
    train = dsbuild.open(folder)["train"]
    (folder / lost).rename(tmp_path / "lost")
    table, episodes = train.table(), played(STATIC)
    for key in ("episode_index", "level_seed", "policy", "outcome", "terminated"):
        assert table.pop(key).tolist() == [getattr(episode, key) for episode in episodes]
    assert table.pop("length").tolist() == [len(episode.actions) for episode in episodes]
    assert table.pop("total_reward") == pytest.approx([e.rewards.sum() for e in episodes])
    assert table.pop("dataset").tolist() == [str(folder)] * len(episodes)
    assert not table


def test_an_index_without_labels_is_whole_and_one_with_damaged_labels_is_not(tmp_path):
    folder = shutil.copytree(built(STATIC), tmp_path / "data")
    (folder / "index/train_labels.bin").write_bytes(b"damaged")
    assert "stale-index" in [finding.code for finding in dsbuild.validate(folder).findings]
    (folder / "index/train_labels.bin").unlink()
    assert "stale-index" not in [finding.code for finding in dsbuild.validate(folder).findings]


def test_info_prints_the_tables_as_csv(cli, train):
    rows = list(csv.DictReader(io.StringIO(cli("info", built(STATIC), "--episodes").stdout)))
    assert [row["split"] for row in rows] == ["train"] * 14 + ["val"] * 2
    assert [float(row["total_reward"]) for row in rows[:14]] == list(train.table()["total_reward"])


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (np.arange(14) % 5 == 1, [1, 6, 11]),
        ([9, 2, -1], [9, 2, 13]),
        (slice(10, None, 2), [10, 12]),
    ],
)
def test_a_selection_is_a_split_of_those_episodes(train, rows, expected):
    chosen = pickle.loads(pickle.dumps(train.select(rows)))
    assert chosen.table()["episode_index"].tolist() == expected
    assert [episode.index for episode in chosen.episodes()] == expected
    chunks = list(train)
    own = [chunk for index in expected for chunk in chunks if chunk["episode_index"] == index]
    np.testing.assert_equal(list(chosen), own)
    windows = [w for w in train.windows(2, stride=3) if w["episode_index"] in expected]
    np.testing.assert_equal(list(chosen.windows(2, stride=3)), windows)
    assert chosen.select([1]).table()["episode_index"].tolist() == [expected[1]]


def test_a_selection_spans_the_datasets_of_a_mixture():
    train = dsbuild.open([built(STATIC), built(STATIC, seed=5)])["train"].select([15, 3])
    assert [(e.dataset_index, e.index) for e in train.episodes()] == [(1, 1), (0, 3)]
    windows = train.windows(1, keys=["dataset_index", "episode_index"])
    assert {(int(w["dataset_index"]), int(w["episode_index"])) for w in windows} == {(0, 3), (1, 1)}
    assert place(train[0]) == (1, 0)


def test_the_episodes_of_two_selections_differ_in_the_text_that_grain_saves(train):
    assert repr(train.select([1, 2]).episodes()) != repr(train.select([3, 4]).episodes())


def test_a_state_of_another_selection_is_refused(train):
    first, second = (train.select([at]).windows(1, stride=99).batches(1) for at in (0, 1))
    with pytest.raises(dsbuild.UsageError, match="selection"):
        second.set_state(first.get_state())


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([True, False], "the mask has 2 values"),
        ([0, 1] * 7, "make them booleans"),
        ([14], "no row 14"),
        *((rows, "takes a boolean mask") for rows in (3, [0.5], "1", [[1]], {1: 2}, slice(0.5))),
    ],
)
def test_rows_are_never_misread(train, rows, message):
    with pytest.raises(dsbuild.UsageError, match=message):
        train.select(rows)


def test_an_empty_selection_has_no_windows(train):
    assert (len(train.select([])), len(train.select([]).episodes())) == (0, 0)
    with pytest.raises(dsbuild.UsageError, match="is selected"):
        train.select([]).windows(2)


def test_datasets_that_share_episodes_get_a_warning_unless_one_is_left_out():
    both = [built(STATIC), built(STATIC, chunk_size=1001, indexing="action_t")]
    with pytest.warns(match=r"share at least 16 episodes.*`seed`.*extend"):
        dsbuild.open(both)
    with warnings.catch_warnings(action="error"):
        dsbuild.open(both, weights=[1, 0])
        dsbuild.open([built(STATIC), built(STATIC, seed=5)])


def on_levels(train, val, test):
    """A dataset that plays each of its two levels a split once."""
    totals = {f"total_episodes_{split}": 2 for split in ("train", "val", "test")}
    return built(STATIC | totals, levels_train=train, levels_val=val, levels_test=test)


def test_a_mixture_never_trains_on_a_level_that_one_of_its_datasets_holds_out():
    folders = [on_levels("0,1", "2,3", "4,5"), on_levels("3,6", "5,7", "0,8")]
    with pytest.warns() as told:
        mixed = dsbuild.open(folders)
    assert [str(warning.message).partition(", whose")[0] for warning in told] == [
        f"this mixture's train split leaves out 1 episode of {folders[0]}, "
        f"1 episode of {folders[1]}",
        f"this mixture's val split leaves out 1 episode of {folders[1]}",
    ]
    for name, levels in {"train": {1, 6}, "val": {2, 3, 7}, "test": {0, 4, 5, 8}}.items():
        split = mixed[name]
        assert {int(w["level_seed"]) for w in split.windows(1, keys="level_seed")} == levels
        assert {episode.level_seed for episode in split.episodes()} == levels
        assert sum(chunk["is_last"].any() for chunk in split) == len(levels)


def test_a_dataset_without_weight_holds_out_nothing():
    folders = [on_levels("0,1", "2,3", "4,5"), on_levels("3,6", "5,7", "0,8")]
    with warnings.catch_warnings(action="error"):
        train = dsbuild.open(folders, weights=[1, 0])["train"]
    assert {int(w["level_seed"]) for w in train.windows(1, keys="level_seed")} == {0, 1}


def test_another_tools_records_stay_in_a_mixture_that_leaves_out_levels(tmp_path):
    clips = adopt(tmp_path, keys=())
    small = {"resize": "16x16", "max_episode_length": 1, "total_episodes_train": 2}
    small |= {"total_episodes_val": 1, "total_episodes_test": 0}
    folders = [
        built(STATIC | small, levels_train=train, levels_val=val)
        for train, val in [("0,1", "2"), ("2,3", "4")]
    ]
    with pytest.warns(match="leaves out 1 episode"):
        train = dsbuild.open([*folders, tmp_path])["train"]
    lengths = [2, 2, 2, *(len(clip["frames"]) for clip in clips)]
    assert [len(chunk["frames"]) for chunk in train] == lengths
    assert len(train.windows(1, indexing="action_t", keys=["frames"])) == sum(lengths)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": {0: 1, 1: 3}}, "weights"),
        ({"weights": [1e308, 1e308]}, "from 0 to 1e300"),
        ({"replay": "false"}, "replay"),
        ({"cache": True}, "cache"),
        ({"cache": ""}, "cache"),
        ({"columns": "one"}, "for each of 2 paths"),
    ],
)
def test_arguments_of_open_are_never_misread(options, message):
    with pytest.raises(dsbuild.UsageError, match=message):
        dsbuild.open([built(STATIC), built(STATIC, seed=5)], **options)
