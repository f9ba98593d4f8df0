import json
import pickle
from collections import Counter

import pytest
from numpy.testing import assert_equal

import dsbuild
from tests.checking.damage import write_shard
from tests.reading.samples import COINRUN, STATIC, adopt, built, place, played, whole_episode

OTHER = STATIC | {"seed": 1, "total_episodes_train": 5, "total_episodes_val": 0}
OTHER |= {"policy": ["random,label=three", "random,label=two"]}
KEYS = ["dataset_index", "episode_index", "start_step"]


@pytest.fixture(scope="module")
def folders():
    return [built(STATIC), built(OTHER, chunk_size=3, indexing="action_t", tail="pad")]


def counts(windows):
    """For each dataset, how often each of its windows comes."""
    found = [Counter(), Counter()]
    for window in windows:
        found[window["dataset_index"]][place(window)] += 1
    return found


def test_every_window_counts_once_whatever_the_chunks_and_the_indexing(folders):
    train = dsbuild.open(folders)["train"]
    keys = ["frames", "actions", "rewards", "is_last", "dataset_index", "policy_index"]
    expected = [
        (
            {key: rows[key][start : start + 6] for key in keys[:4]},
            str(folder),
            episode.policy,
        )
        for game, folder in zip([STATIC, OTHER], folders, strict=True)
        for episode in played(game)
        for rows in [whole_episode(episode, "dreamer_t+1")]
        for start in range(len(episode.frames) - 5)
    ]
    found = [
        (w, train.dataset_names[w.pop("dataset_index")], train.policy_names[w.pop("policy_index")])
        for w in train.windows(6, keys=keys)
    ]
    assert_equal(found, expected)
    assert train.policy_names == ["one", "two", "three"]


@pytest.mark.parametrize("weights", [[3, 1], [0.1, 0.9], [1, 1]], ids=str)
def test_weights_are_fractions_of_the_windows_and_none_is_left_out(folders, weights):
    plain = counts(dsbuild.open(folders)["train"].windows(2, keys=KEYS))
    windows = dsbuild.open(folders, weights=weights)["train"].windows(2, keys=KEYS)
    for own, every, weight in zip(counts(windows), plain, weights, strict=True):
        assert own.total() == pytest.approx(len(windows) * weight / sum(weights), abs=1)
        assert own.keys() == every.keys() and max(own.values()) - min(own.values()) <= 1


def test_weights_hold_after_filters_and_preferences(folders):
    train = dsbuild.open(folders, weights=[1, 2])["train"]
    first, second = counts(train.windows(2, keys=KEYS, policy="two", prefer="ending"))
    assert second.total() == pytest.approx(2 * first.total(), abs=1)


def test_a_dataset_without_windows_cannot_fill_its_fraction(folders):
    assert not counts(dsbuild.open(folders)["train"].windows(5, keys=KEYS, across_records=False))[1]
    assert not counts(dsbuild.open(folders, weights=[1, 0])["val"].windows(2, keys=KEYS))[1]
    with pytest.raises(dsbuild.UsageError, match="give it the weight 0"):
        dsbuild.open(folders, weights=[1, 1])["train"].windows(5, across_records=False)


def test_a_dataset_without_a_val_split_leaves_its_weight_to_the_others(folders):
    weighted, alone = dsbuild.open(folders, weights=[1, 3]), dsbuild.open(folders[0])
    assert len(weighted["val"].windows(2)) == len(alone["val"].windows(2)) > 0


def test_chunks_and_episodes_are_those_of_each_dataset_in_turn(folders):
    mixed = pickle.loads(pickle.dumps(dsbuild.open(folders, weights=[1, 9])["train"]))
    assert_equal(list(mixed), [chunk for f in folders for chunk in dsbuild.open(f)["train"]])
    expected = [e.frames for game in (STATIC, OTHER) for e in played(game) if e.policy == "two"]
    assert_equal([episode.frames for episode in mixed.episodes(policy="two")], expected)


def test_a_state_belongs_to_its_weights(folders):
    def batches(*weights):
        return dsbuild.open(folders, weights=weights)["train"].windows(2).batches(4)

    next(first := batches(3, 1))
    (resumed := batches(0.75, 0.25)).set_state(json.loads(json.dumps(first.get_state())))
    assert_equal(next(resumed), next(first))
    with pytest.raises(dsbuild.UsageError, match="other batches"):
        batches(1, 3).set_state(first.get_state())


def test_a_collection_is_the_mixture_of_its_games(tmp_path, cli):
    sizes = {"total_episodes_train": 2, "total_episodes_val": 0, "total_episodes_test": 0}
    spec = sizes | {"env": ["maze", "coinrun"], "max_episode_length": 3, "num_workers": 1}
    dsbuild.build(spec, tmp_path, jobs=1)
    train = dsbuild.open(tmp_path, weights=[3, 1])["train"]
    assert train.dataset_names == ["coinrun", "maze"]
    first, second = counts(train.windows(1, keys=KEYS))
    assert first.total() == 3 * second.total()
    stats = json.loads(cli("info", tmp_path, "--stats", "--json").stdout)["stats"]
    assert stats["num_frames"] == len(first) + len(second)


def test_another_tools_dataset_mixes_with_the_keys_that_both_have(tmp_path):
    adopt(tmp_path / "a", keys=("actions", "rewards"))
    adopt(tmp_path / "b", lengths=[7])
    windows = dsbuild.open([tmp_path / "a", tmp_path / "b"])["train"].windows(6)
    assert [list(window) for window in windows] == [["frames", "actions", "valid"]] * (21 + 2)


@pytest.mark.parametrize(
    ("changes", "trait", "values"),
    [
        ({}, "frames", ["9x14", "64x64"]),
        ({"resize": "64x64"}, "actions", ["continuous", "15 discrete"]),
    ],
)
def test_unlike_datasets_are_an_error_that_shows_both(pristine, changes, trait, values):
    first = built(STATIC, **changes)
    with pytest.raises(dsbuild.UsageError, match=f"different {trait}") as error:
        dsbuild.open([first, pristine])
    assert f"{first}: {values[0]}" in str(error.value)
    assert f"{pristine}: {values[1]}" in str(error.value)


@pytest.mark.parametrize(
    "weights", [[1], [1, 2, 3], [0, 0], [-1, 2], [1, float("nan")], "31", 3], ids=str
)
def test_impossible_weights_are_an_error(folders, weights):
    with pytest.raises(dsbuild.UsageError, match="weight"):
        dsbuild.open(folders, weights=weights)


def test_actions_must_fit_the_space_of_a_dataset_that_has_none_in_that_split(tmp_path):
    record = {"raw_video": bytes(3 * 64 * 64 * 3), "sequence_length": 3, "actions": [0, 30, 1]}
    write_shard(tmp_path / "train/clip.array_record", [record | {"actions": [0, 1, 2]}])
    write_shard(tmp_path / "val/clip.array_record", [record])
    dsbuild.merge(tmp_path)
    with pytest.raises(dsbuild.UsageError, match="15 discrete: it has the action 30"):
        dsbuild.open([built(COINRUN, total_episodes_val=0), tmp_path])
