"""Object recall, for predictors whose right result is known."""

import json

import cv2
import numpy as np
import pytest

import dsbuild
from tests.measuring.scoring.predictors import CONTEXT, HORIZON, coinrun, copying

pytestmark = pytest.mark.official_engine

SETTINGS = {"context": CONTEXT, "horizon": HORIZON, "futures": 0, "count": 16}
ON_BLACK = {"env_options": {"use_backgrounds": False}}
FEW = {"policy": "random", "total_episodes_test": 2, "max_episode_length": 40}


class Recorded:
    """Scores the recorded futures of a dataset after a change to their frames."""

    def __init__(self, folder, **drawing):
        self.split = dsbuild.open(folder, replay=True, ground_truth="mask,state", **drawing)["test"]
        self.classes, self.futures = self.split.class_names[0], {}
        for episode in self.split.episodes():
            frames, mask = episode.frames, episode.mask
            for step in range(CONTEXT, len(frames) - HORIZON + 1):
                start, stop = step - CONTEXT, step + HORIZON
                key = self.key(frames[start:step], episode.actions[start : stop - 1])
                self.futures[key] = frames[step:stop], mask[step:stop]

    @staticmethod
    def key(frames, actions):
        return hash(frames.tobytes()), *actions.tolist()

    def scored(self, change=lambda frames, mask: frames, **options):
        def predict(frames, actions):
            rows = zip(frames, actions, strict=True)
            return np.stack([change(*self.futures[self.key(*row)]) for row in rows])

        return dsbuild.score(predict, self.split, **SETTINGS | options)

    def without(self, *names, **options):
        """The scores of frames in which the mask's pixels of these classes are painted black."""
        numbers = [self.classes.index(name) for name in names]
        return self.scored(lambda f, mask: f * ~np.isin(mask, numbers)[..., None], **options)


@pytest.fixture(scope="module")
def game():
    return Recorded(coinrun())


def test_the_game_keeps_every_object_and_copying_does_not(game):
    scores = game.scored(reconstruct=lambda clips: clips, count=40)
    assert {"agent", "coin", "crate"} <= scores.class_recall.keys()
    assert not {"background", "wall", "lava"} & scores.class_recall.keys()
    assert {scores.object_recall, *scores.class_recall.values()} == {1}
    assert scores.as_dict()["reconstruction/object_recall"] == 1
    assert scores.copy_class_recall["crate"] < scores.copy_object_recall < 0.8


def test_shifts_and_noise_are_forgiven_and_blur_is_not(game):
    def recall(change):
        return game.scored(lambda frames, mask: change(frames)).object_recall

    noise = np.random.default_rng(0).normal(0, 16, (HORIZON, 64, 64, 3))
    assert recall(lambda frames: (frames + noise).clip(0, 255) / 255) > 0.95
    assert recall(lambda frames: np.roll(frames, 1, axis=2)) > 0.95
    assert recall(lambda frames: np.roll(frames, -2, axis=1)) > 0.85
    assert recall(lambda frames: np.roll(frames, 8, axis=1)) < 0.3
    assert recall(lambda frames: [cv2.GaussianBlur(f, (0, 0), 1.5) for f in frames]) < 0.7
    assert recall(lambda frames: np.full_like(frames, 128)) == 0


def test_only_an_erased_class_is_lost():
    game = Recorded(coinrun(), **ON_BLACK)
    scores = game.without("coin", count=40)
    recalls = scores.class_recall
    assert "It keeps less than half of these: coin (0% in " in str(scores.warnings)
    assert recalls.pop("coin") == 0
    assert set(recalls.values()) == {1}
    assert game.without("agent", "coin", "crate", "saw", "enemy").object_recall == 0


@pytest.mark.extras
@pytest.mark.parametrize(
    ("env", "name"), [("chaser", "orb"), ("maze", "cheese"), ("bossfight", "meteor")]
)
def test_other_games_lose_an_erased_class(env, name):
    game = Recorded(coinrun(env=env, **FEW), render_size=128, **ON_BLACK)
    recalls = game.without(name, count=3).class_recall
    assert recalls.pop(name) == 0
    assert min(recalls.values()) > 0.9


def test_a_sampled_object_counts_for_all_of_its_class():
    game = Recorded(coinrun(env="miner", **FEW), **ON_BLACK)
    kinds = np.concatenate([episode.entities[..., 0] for episode in game.split.episodes()])
    share = np.mean(kinds[kinds > 0] == game.classes.index("diamond"))
    assert game.without("diamond").object_recall == pytest.approx(1 - share, abs=0.02)


@pytest.mark.parametrize(
    "drawing",
    [
        {"render_size": 128, "antialias": True, "resize": "72x48", **ON_BLACK},
        {"env_options": {"use_monochrome_assets": True, "use_backgrounds": False}},
    ],
)
def test_any_drawing_has_its_own_objects(drawing):
    game = Recorded(coinrun(total_episodes_test=2), **drawing)
    assert game.scored(count=4).object_recall == 1
    assert game.without("agent", count=4).class_recall["agent"] < 0.1


def test_frames_too_small_for_objects_say_so():
    scores = dsbuild.score(copying, dsbuild.open(coinrun(), replay=True, resize="4x4"), **SETTINGS)
    assert (scores.object_recall, scores.class_recall) == (None, {})
    assert "no object large enough" in scores.absent["object_recall"]


def test_exported_cases_have_objects_and_earlier_ones_say_why_not(tmp_path):
    settings = SETTINGS | {"count": 4}
    cases = dsbuild.export(coinrun(), tmp_path / "cases", format="cases", **settings)
    live = dsbuild.score(copying, coinrun(), **settings)
    assert dsbuild.score(copying, cases).class_recall == live.class_recall != {}

    description = json.loads((cases / "cases.json").read_text())
    assert description["version"] == 2
    description["version"] = 1
    (cases / "cases.json").write_text(json.dumps(description))
    for path in cases.glob("truth/*.npz"):
        np.savez(path, **{key: array for key, array in np.load(path).items() if key != "objects"})
    earlier = dsbuild.score(copying, cases)
    assert (earlier.object_recall, earlier.class_mse) == (None, live.class_mse)
    for name in ("object_recall", "class_recall"):
        assert "export them again" in earlier.absent[name]
