"""Which cases a model gets, from every kind of dataset."""

import functools
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dsbuild
from tests.measuring.scoring.predictors import (
    CONTEXT,
    HORIZON,
    SHORT,
    Game,
    coinrun,
    copying,
    copying_scores,
)
from tests.reading.samples import STATIC, adopt, built

FEW = SHORT | {"count": 3}
procgen = pytest.mark.official_engine


@procgen
def test_the_hash_is_the_same_in_every_release():
    assert copying_scores().cases_sha256.startswith("614ad31198769e4995261e680efa28bd")


@procgen
def test_paths_chunks_shards_and_batches_change_nothing(tmp_path):
    rechunked = coinrun(chunk_size=7, indexing="action_t", num_workers=2)
    light = shutil.copytree(rechunked, tmp_path / "x", ignore=shutil.ignore_patterns("*_record"))
    sizes = []

    def predict(frames, actions):
        sizes.append(len(frames))
        return copying(frames, actions)

    scores = dsbuild.score(predict, dsbuild.open(light, replay=True), batch_size=5, **SHORT)
    assert scores.cases_sha256 == copying_scores().cases_sha256
    assert scores.as_dict() == copying_scores().as_dict()
    assert set(sizes[:-1]) == {5}
    assert pickle.loads(pickle.dumps(scores)).as_dict() == scores.as_dict()


@procgen
def test_other_settings_give_another_hash():
    changes = [{}, {"seed": 1}, {"count": 2}, {"futures": 2}, {"context": 3}]
    scores = [dsbuild.score(copying, coinrun(), **FEW | change) for change in changes]
    assert len({one.cases_sha256 for one in scores}) == len(changes)


@procgen
def test_another_look_has_the_same_cases(tmp_path):
    look = {"env_options": {"use_backgrounds": False}, "render_size": 80}
    dataset = dsbuild.open(coinrun(), replay=True, cache=tmp_path, **look)
    scores = dsbuild.score(Game(dataset["test"]), dataset, **SHORT)
    assert scores.cases_sha256 == copying_scores().cases_sha256
    assert scores.drawing == "80x80, render_size=80, use_backgrounds=False"
    assert (scores.mse.max(), scores.branch_accuracy) == (0, 1)


@procgen
def test_a_selection_gives_cases_from_its_episodes_only():
    split = dsbuild.open(coinrun())["test"]
    scores = dsbuild.score(Game(split.select([5])), split.select([5]), **FEW)
    assert "3 cases from 1 test episode of" in str(scores)
    assert scores.interval("copy_mse") is None
    assert scores.interval("reward_recall") is None
    with pytest.raises(dsbuild.UsageError, match="did you mean psnr"):
        scores.interval("pnsr")
    with pytest.raises(dsbuild.UsageError, match="of the test split"):
        dsbuild.score(copying, split, split="val")


@procgen
def test_short_episodes_and_a_lack_of_room_are_reported():
    lengths = np.array([e.length + 1 for e in dsbuild.open(coinrun())["test"].episodes()])
    longest, room = lengths.max(), np.sum(lengths == lengths.max())
    scores = dsbuild.score(copying, coinrun(), **SHORT | {"context": longest - HORIZON})
    assert scores.count == room
    assert f"{8 - room} of 8 episodes are shorter than the {longest} frames" in scores.warnings[-2]
    assert f"room for only {room} case" in scores.warnings[-1]
    with pytest.raises(dsbuild.UsageError, match=f"takes 116 frames, .* has {longest}"):
        dsbuild.score(copying, coinrun(), context=100)
    with pytest.raises(dsbuild.UsageError, match="no episode to score on in the val split"):
        dsbuild.score(copying, coinrun(), split="val")


@procgen
def test_a_collection_has_a_row_for_each_game():
    folder = coinrun(env="maze,coinrun", policy="random", total_episodes_test=2)
    scores = dsbuild.score(copying, folder, **FEW)
    alone = dsbuild.score(copying, folder / "maze", **FEW)
    assert (list(scores.games), scores.count) == (["coinrun", "maze"], 6)
    assert scores.games["maze"].cases_sha256 == alone.cases_sha256 != scores.cases_sha256
    assert scores.as_dict()["maze/mse/mean"] == alone.as_dict()["mse/mean"]
    assert scores.mse == pytest.approx((alone.mse + scores.games["coinrun"].mse) / 2)
    assert alone.branch_accuracy == pytest.approx(1 / 3)  # Its agent has only a few pixels.
    assert alone.absent["unseen_mse"] == "the camera does not move"
    assert "\nmaze " in str(scores)


def test_another_engine_gives_what_needs_no_mask():
    split, allowed = dsbuild.open(built(STATIC))["train"], ["tests.reading.samples"]
    game = Game(split, allow_import=allowed)
    scores = dsbuild.score(game, split, **SHORT)
    assert (scores.mse.max(), scores.reward_recall, scores.ending_precision) == (0, 1, 1)
    assert scores.ssim == pytest.approx(1)
    assert (scores.class_mse, scores.unseen_mse, scores.branch_accuracy) == ({}, None, None)
    assert "needs OpenAI's Procgen engine" in scores.absent["class_mse"]
    assert "only code that you name" in scores.absent["branch_accuracy"]
    # Its frames don't depend on the actions.
    scores = dsbuild.score(game, split, allow_import=allowed[0], **FEW)
    assert "no context had 3 futures that last and differ" in scores.absent["branch_accuracy"]


@procgen
@pytest.mark.extras
def test_another_engines_light_copy_has_the_same_cases_at_another_size(tmp_path):
    folder = built(STATIC, env="gymnasium:dsbuild/coinrun-v0", max_episode_length=12)
    dsbuild.push(folder, tmp_path, light=True)
    small = dsbuild.open(tmp_path, resize="16x16")
    stored, drawn = (dsbuild.score(copying, at, split="train", **FEW) for at in (folder, small))
    assert stored.branch_accuracy == pytest.approx(1 / 3)
    assert (drawn.cases_sha256, drawn.drawing) == (stored.cases_sha256, "16x16")


@pytest.mark.parametrize("keys", [("actions",), ()])
def test_adopted_data_gives_what_needs_no_engine(tmp_path, keys):
    clips = adopt(tmp_path, keys=keys)
    indexing = dsbuild.open(tmp_path).manifest.indexing
    given = []

    def recall(frames, actions):
        futures = []
        for row, context in enumerate(frames):
            [(clip, at)] = [
                (clip, at)
                for clip in clips
                for at in range(3)
                if np.array_equal(clip["frames"][at : at + CONTEXT], context)
            ]
            futures.append(clip["frames"][at + CONTEXT :][:HORIZON])
            if keys and not given:
                given.append((actions[row], clip["actions"][at:][: CONTEXT - 1 + HORIZON]))
        assert keys or actions is None
        return np.stack(futures)

    scores = dsbuild.score(recall, tmp_path, split="train", **SHORT)
    assert indexing == "action_t"
    for ours, stored in given:
        assert_array_equal(ours, stored)
    assert (scores.count, scores.mse.max()) == (9, 0)
    assert scores.copy_mse == pytest.approx(1 / 6, rel=0.1)
    assert "can't be played again" in scores.absent["branch_accuracy"]
    assert "No class_mse: ground truth is not possible with external data" in str(scores)
    lack = "doesn't say which actions there are" if keys else "has no actions"
    assert scores.absent["delta_psnr"] == f"the dataset {lack}"


def test_data_that_an_earlier_release_adopted_has_the_cases_that_it_had():
    folder = Path(__file__).parents[2] / "fixtures/release_1/adopted"
    settings = {"count": 7, "context": 2, "horizon": 3, "futures": 3}
    scores = dsbuild.score(functools.partial(copying, horizon=3), folder, split="train", **settings)
    assert scores.cases_sha256.startswith("5e710541c02d6683ccdc2cbe0278d8e1")  # as in release 2.1


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x: x[:, 1:], r"shape \(4, 5, 9, 14, 3\); expected \(4, 6, 9, 14, 3\)"),
        (lambda x: 255.0 * (x > 99), "from 0 to 255; expected uint8, or floats from 0 to 1"),
        (lambda x: np.sign(x - 99.5), "from -1 to 1; expected"),
        (lambda x: x.astype(np.int64), "of type int64; expected uint8"),
        (lambda x: x * np.nan, r"not finite, first nan at \(0, 0, 0, 0, 0\)"),
        (lambda x: None, "as a NoneType; expected an array"),
        (lambda x: (x, x[:, :, 0, 0]), "as a tuple; expected an array"),
        (lambda x: {"video": x}, r"the keys \['video'\]; expected 'frames'"),
        (lambda x: {"frames": x, "rewards": np.zeros(4)}, r"rewards of shape \(4,\); expected"),
        (lambda x: {"frames": x, "terminated": x[:, :, 0, 0, 0] - 300.0}, "or probabilities"),
    ],
)
def test_a_wrong_prediction_is_shown_beside_what_was_expected(spoil, message):
    def predict(frames, actions):
        return spoil(copying(frames, actions))

    with pytest.raises(dsbuild.UsageError, match=message):
        dsbuild.score(predict, built(STATIC), split="train", batch_size=4, **FEW)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"horizon": 10**9}, "horizon should be at most 10000"),
        ({"horizon": 10_000, "futures": 1000}, "lower context, horizon or futures"),
        ({"futures": 1}, "futures should be a whole number of at least 2"),
        ({"split": "tset"}, "did you mean test"),
    ],
)
def test_impossible_arguments_are_refused(pristine, arguments, message):
    with pytest.raises(dsbuild.UsageError, match=message):
        dsbuild.score(copying, pristine, **arguments)


@pytest.mark.extras
def test_tensors_with_gradients_in_any_precision_are_taken():
    torch = pytest.importorskip("torch")
    score = functools.partial(dsbuild.score, path=built(STATIC), split="train", **FEW)

    def predict(frames, actions):
        return (torch.from_numpy(copying(frames, actions)) / 255).requires_grad_().bfloat16()

    assert score(predict).mse == pytest.approx(score(copying).mse, rel=0.01)
