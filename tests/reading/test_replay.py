import json
import multiprocessing
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import dsbuild
from dsbuild.format import frozen
from tests.datasets import SMALL, records_by_episode

pytestmark = pytest.mark.official_engine

DRAWING = {"render_size": 96, "antialias": True, "ground_truth": "mask,state"}
TINY = SMALL | {"total_episodes_train": 3, "total_episodes_val": 0, "total_episodes_test": 0}
COLUMNS = ("mask", "agent", "entities", "num_entities")
RELEASE_1 = Path(__file__).parents[1] / "fixtures/release_1"


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    """The train split of `SMALL`, built with larger frames and ground truth."""
    folder = tmp_path_factory.mktemp("drawn")
    dsbuild.build(
        SMALL | DRAWING | {"total_episodes_val": 0, "total_episodes_test": 0}, folder, jobs=1
    )
    return folder


def without_shards(source, target):
    return shutil.copytree(source, target, ignore=shutil.ignore_patterns("*.array_record"))


@pytest.fixture(scope="module")
def light(pristine, tmp_path_factory):
    return without_shards(pristine, tmp_path_factory.mktemp("light") / "data")


def assert_same(ours, theirs):
    assert len(ours) == len(theirs) > 0
    for one, other in zip(ours, theirs, strict=True):
        assert one.keys() == other.keys()
        for key in one:
            np.testing.assert_array_equal(one[key], other[key], strict=True, err_msg=key)


def test_ground_truth_has_the_same_keys_in_records_chunks_windows_and_episodes(drawn):
    train = dsbuild.open(drawn)["train"]
    first, second, *_ = records_by_episode(drawn, "train")[0]
    truth = json.loads((drawn / "manifest.json").read_text())["ground_truth"]
    assert truth["classes"][:3] == ["background", "agent", "coin"]
    shapes = (16, 96, 96), (16, 4), (16, truth["max_entities"], len(truth["entity_fields"])), (16,)
    for key, shape in zip(COLUMNS, shapes, strict=True):
        assert first[key].shape == shape
        stored = np.concatenate([first[key], second[key][1:]])
        assert np.array_equal(train[0][key], first[key])
        assert np.array_equal(train.windows(9)[10][key], stored[10:19])
        assert np.array_equal(getattr(train.episodes()[0], key)[:31], stored)


def test_an_episode_without_ground_truth_says_how_to_get_it(pristine):
    episode = dsbuild.open(pristine)["train"].episodes()[0]
    assert not hasattr(episode, "mask")
    with pytest.raises(dsbuild.UsageError, match="replay=True, ground_truth="):
        len(episode.entities)


def test_replay_gives_what_a_direct_build_stores(light, drawn):
    replayed, built = dsbuild.open(light, replay=True, **DRAWING), dsbuild.open(drawn)
    assert replayed.manifest.frame_shape == (96, 96, 3)
    assert replayed.manifest.ground_truth == built.manifest.ground_truth
    ours, theirs = replayed["train"], built["train"]
    assert_same(ours[::-3], theirs[::-3])
    for options in ({}, {"indexing": "action_t", "frame_skip": 2}):
        assert_same(ours.windows(5, **options)[::-19], theirs.windows(5, **options)[::-19])
    assert np.array_equal(ours.episodes()[4].mask, theirs.episodes()[4].mask)


@pytest.mark.parametrize(
    ("tail", "indexing"), [("pad", "dreamer_t+1"), ("overlap", "action_t"), ("drop", "action_t")]
)
def test_replayed_chunks_have_the_stored_tails(tmp_path, tail, indexing):
    spec = TINY | {"tail": tail, "indexing": indexing, "ground_truth": "state"}
    dsbuild.build(spec, tmp_path, jobs=1)
    assert dsbuild.validate(tmp_path, depth="records", jobs=1).ok
    assert_same(dsbuild.open(tmp_path, replay=True)["train"], dsbuild.open(tmp_path)["train"])


def test_a_dataset_of_release_1_replays_without_its_policy(tmp_path):
    replayed = dsbuild.open(without_shards(RELEASE_1 / "ppo", tmp_path / "data"), replay=True)
    assert_same(replayed["train"], dsbuild.open(RELEASE_1 / "ppo")["train"])


def test_asking_for_another_drawing_implies_replay(light):
    assert dsbuild.open(light, render_size=96)["train"][0]["frames"].shape[1:] == (96, 96, 3)


def read_in_child(windows, connection):
    connection.send(list(windows))


def test_replay_works_in_threads_and_in_forked_and_spawned_workers(light, pristine):
    windows = dsbuild.open(light, replay=True)["train"].windows(4)[::13]
    expected = dsbuild.open(pristine)["train"].windows(4)[::13]
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(windows.__getitem__, range(len(windows)))), expected)
    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(
        target=read_in_child, args=(windows, theirs)
    )
    child.start()
    assert ours.poll(60)
    assert_same(ours.recv(), expected)
    child.join()
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert_same(pool.apply(list, [pickle.loads(pickle.dumps(windows))]), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rewards": ((2, 1.0),)}, "step 2 gave the reward 0, not 1"),
        ({"outcome": "timeout", "terminated": False}, r"where timeout after \d+ is recorded"),
    ],
)
def test_a_game_that_goes_differently_than_its_receipt_is_refused(
    light, monkeypatch, change, message
):
    from dsbuild.reading.sources.receipts import Receipts

    episode, entry = dsbuild.open(light, replay=True)["train"].episodes()[0], Receipts.entry
    monkeypatch.setattr(Receipts, "entry", lambda *a: entry(*a).model_copy(update=change))
    with pytest.raises(dsbuild.DataError, match=message):
        next(episode.stream(episode.length))


def test_entities_that_do_not_fit_are_counted(tmp_path, drawn, light, monkeypatch, cli):
    from dsbuild.play import playback

    monkeypatch.setattr(frozen, "MAX_ENTITIES", 1)
    monkeypatch.setattr(playback, "_idle", {})
    spec = TINY | {"ground_truth": "state", "render_size": 96, "indexing": "action_t"}
    omitted = dsbuild.build(spec, tmp_path, jobs=1).splits["train"].omitted_entities
    episodes = dsbuild.open(drawn)["train"].episodes()[:3]
    assert omitted == sum(np.count_nonzero(e.entities[:, 1:, 0]) for e in episodes) > 0
    assert f"{omitted:,} entities" in cli("info", tmp_path).stdout
    with pytest.warns(match="more entities than a row holds"):
        list(dsbuild.open(tmp_path, replay=True)["train"])


@pytest.mark.parametrize(
    ("folder", "options", "message"),
    [
        ("ppo", {"replay": True, "render_size": 2000}, "render_size: should be at most 1024"),
        ("ppo", {"replay": True, "ground_truth": "masks"}, "did you mean mask"),
        ("gymnasium", {"replay": True}, "would import"),
        ("adopted", {"replay": True}, "nothing records the levels"),
    ],
)
def test_what_cannot_be_replayed_is_refused(folder, options, message):
    with pytest.raises(dsbuild.UsageError, match=message):
        dsbuild.open(RELEASE_1 / folder, **options)
