import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dsbuild
from tests.reading.samples import STATIC, built, each_game, each_indexing, played


@each_game
@each_indexing
@pytest.mark.parametrize("tail", ["keep", "overlap", "pad"])
def test_episodes_are_what_was_played(game, indexing, tail):
    episodes = dsbuild.open(built(game, indexing=indexing, tail=tail))["train"].episodes()
    for episode, truth in zip(episodes, played(game), strict=True):
        for name in (
            "frames",
            "actions",
            "rewards",
            "level_seed",
            "policy",
            "outcome",
            "terminated",
        ):
            assert_array_equal(getattr(episode, name), getattr(truth, name), strict=True)


def test_a_stream_has_any_range_in_pieces_of_at_most_a_record():
    [episode, *_] = dsbuild.open(built(STATIC, tail="overlap"))["train"].episodes(min_length=20)
    frames = played(STATIC)[episode.index].frames
    for start, stop in [(0, None), (3, 17), (7, 8), (-2, 1000)]:
        pieces = list(episode.stream(start, stop))
        assert max(map(len, pieces)) <= STATIC["chunk_size"]
        assert_array_equal(np.concatenate(pieces), frames[start:stop])


def test_filters_need_no_shard(tmp_path):
    folder = shutil.copytree(built(STATIC), tmp_path / "data")
    shutil.rmtree(folder / "train")
    train, truth = dsbuild.open(folder)["train"], played(STATIC)
    edge = truth[0].episode_length
    for filters, passes in [
        ({"outcome": "success"}, lambda e: e.outcome == "success"),
        ({"outcome": ["failure", "timeout"]}, lambda e: e.outcome != "success"),
        (
            {"policy": "one", "min_length": edge},
            lambda e: e.policy == "one" and len(e.actions) >= edge,
        ),
        ({"min_length": edge, "max_length": edge}, lambda e: len(e.actions) == edge),
    ]:
        expected = [episode.episode_index for episode in truth if passes(episode)]
        assert [episode.index for episode in train.episodes(**filters)] == expected != []


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({"outcome": "sucess"}, "did you mean success"),
        ({"policy": "ppo"}, "choose from runner"),
        ({"min_length": "3"}, "whole number"),
    ],
)
def test_a_mistyped_filter_is_an_error_and_not_an_empty_result(pristine, filters, message):
    with pytest.raises(dsbuild.UsageError, match=message):
        dsbuild.open(pristine)["train"].episodes(**filters)


def test_a_dataset_without_whole_episodes_says_why():
    with pytest.raises(dsbuild.UsageError, match=r"needs whole episodes.*tail drop"):
        dsbuild.open(built(STATIC, tail="drop"))["train"].episodes()


def test_an_edited_receipt_is_noticed(dataset):
    path = dataset / "receipts/train/w00_data_000000.json"
    path.write_text(path.read_text().replace('"actions":"', '"actions":"4', 1))
    with pytest.raises(dsbuild.DataError, match=r"w00_data_000000\.json"):
        dsbuild.open(dataset)["train"].episodes()[0]


def test_a_shard_in_the_wrong_place_is_noticed(tmp_path):
    folder = shutil.copytree(built(STATIC), tmp_path / "data")
    shutil.copy(*(folder / f"train/w0{worker}_data_000000.array_record" for worker in (1, 0)))
    with pytest.raises(dsbuild.DataError, match="not the record that its receipt describes"):
        next(dsbuild.open(folder)["train"].episodes()[0].stream())
