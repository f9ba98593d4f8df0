import numpy as np
import pytest

import dsbuild
from dsbuild.spec import Spec
from dsbuild.spec.episode import SPLITS
from dsbuild.spec.levels import level_of, level_seed
from dsbuild.spec.recipe import overridden
from tests.datasets import read_records


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        ("0-199", "0-199"),
        (" 250 - ", "250-"),
        ("0\u2013199", "0-199"),
        ("40-49, 17,3,45-50,18", "3,17-18,40-50"),
        ("5-2147483646", "5-"),
        (range(200, 250), "200-249"),
        ([7, "1-3"], "1-3,7"),
        (np.array([4, 5]), "4-5"),
    ],
)
def test_levels_are_stored_in_one_spelling(given, stored):
    assert Spec.parse({"levels_val": given}).levels_val == stored


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"levels_train": ""}, "written like 0-199"),
        ({"levels_train": "-5"}, "written like 0-199"),
        ({"levels_train": "0..9"}, "not '0..9'"),
        ({"levels_train": 200}, '"0-199" is that many'),
        ({"levels_train": range(0, 2**30, 2)}, "written like 0-199"),
        ({"levels_train": "9-3"}, "9-3 runs backwards"),
        ({"levels_train": "2147483647"}, "the last level is 2147483646"),
        ({"levels_train": "0-200", "levels_test": "200-"}, "train and test would share the .* 200"),
        ({"num_levels_train": 9, "levels_val": "5-20"}, "train and val would share the .* 5-8"),
        ({"num_levels_train": 9, "levels_train": "0-8"}, "not both"),
        ({"levels_train": "0-"}, "no level is left for val"),
    ],
)
def test_bad_levels_are_refused(fields, message):
    with pytest.raises(dsbuild.UsageError, match=message):
        Spec.parse(fields)


@pytest.mark.parametrize(
    ("fields", "levels"),
    [
        ({"levels_val": "0-9"}, ["10-1073741823", "0-9", "1610612736-"]),
        ({"levels_train": "0-199", "levels_test": "250-"}, ["0-199", "200-249", "250-"]),
        ({"levels_test": "300-"}, ["0-199", "200-299", "300-"]),
        ({"num_levels_train": 200, "levels_test": "250-"}, ["0-199", "200-249", "250-"]),
    ],
)
def test_a_split_that_names_no_levels_keeps_clear_of_those_that_do(fields, levels):
    assert [str(Spec.parse(fields).levels(split)) for split in SPLITS] == levels


def test_a_split_that_nothing_touches_plays_its_usual_levels():
    spec = Spec(levels_val="0-9", seed=4)
    assert level_of(spec, "test", 3, 0) == level_seed(4, "test", 3, 0)


@pytest.mark.parametrize("levels", [[7], [3, 17, *range(40, 50)], range(64), range(210)])
def test_every_pass_visits_each_level_once_and_retries_stay_among_them(levels):
    spec, count = Spec(levels_train=levels), len(levels)
    for start in range(0, 3 * count, count):
        played = [level_of(spec, "train", start + index, 0) for index in range(count)]
        assert sorted(played) == list(levels)
    assert {level_of(spec, "train", 0, attempt) for attempt in range(1, 15 * count)} == {*levels}


def test_the_seed_decides_which_levels_of_a_wide_range_are_played():
    one, other = (
        {level_of(Spec(levels_test="250-", seed=seed), "test", index, 0) for index in range(500)}
        for seed in (0, 1)
    )
    assert len(one | other) == 1000
    assert min(one | other) >= 250


def test_the_two_ways_to_name_train_levels_replace_each_other():
    assert overridden({"levels_train": "0-9"}, {"num_levels_train": 5}) == {"num_levels_train": 5}


def test_named_levels_are_built_extended_and_validated(tmp_path):
    spec = {"levels_train": "3,17,40-42", "levels_val": "200-249", "levels_test": "250-"}
    spec |= {f"total_episodes_{split}": 2 for split in SPLITS}
    dsbuild.build(spec | {"max_episode_length": 2, "num_workers": 2}, tmp_path, jobs=1)
    dsbuild.extend(tmp_path, total_episodes_train=5, jobs=1)
    played = {s: sorted(r["level_seed"] for r in read_records(tmp_path, s)) for s in SPLITS}
    assert played["train"] == [3, 17, 40, 41, 42]
    assert 200 <= played["val"][0] < played["val"][1] < 250 <= played["test"][0]
    assert dsbuild.validate(tmp_path, depth="replay").ok


@pytest.mark.official_engine
def test_splits_without_levels_may_be_empty_in_frames(tmp_path):
    spec = {"levels_train": "0-", "total_frames_val": 0, "total_frames_test": 0}
    spec |= {"total_frames_train": 20, "max_episode_length": 4}
    assert dsbuild.build(spec, tmp_path, jobs=1).splits["train"].num_episodes > 0
