"""Latent actions whose right scores are known."""

import collections
import functools
import runpy
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dsbuild
from dsbuild.measuring.scoring.probe import fit, is_informative, typical
from tests.reading.samples import STATIC, adopt, built

procgen = pytest.mark.official_engine

CONTEXT, HORIZON = 4, 6
SHORT = {"context": CONTEXT, "horizon": HORIZON, "futures": 0, "count": 12}
FIGURES = ["action_accuracy", "action_chance", "effect_accuracy", "effect_chance"]
COINRUN = {
    "policy": "runner,epsilon=0.6",
    "total_episodes_train": 5,
    "total_episodes_val": 0,
    "total_episodes_test": 3,
    "max_episode_length": 30,
    "chunk_size": 16,
    "num_workers": 1,
}
NOOP, RIGHT_UP = 4, 8
OTHER_NUMBERS = np.random.default_rng(0).permutation(15) * 1000 - 7
ROTATED = np.linalg.qr(np.random.default_rng(0).normal(size=(20, 20)))[0][:15] * 50 + 3


class Lamp(gymnasium.Env):
    """Actions 0 and 3 show red, 1 and 4 green, and 2 and 5 blue."""

    observation_space = gymnasium.spaces.Box(0, 255, (8, 8, 3), np.uint8)
    action_space = gymnasium.spaces.Discrete(6)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros((8, 8, 3), np.uint8), {}

    def step(self, action):
        frame = np.zeros((8, 8, 3), np.uint8)
        frame[..., action % 3] = 255
        return frame, 0.0, False, False, {}


gymnasium.register("LatentLamp-v0", entry_point=Lamp)
LAMP = COINRUN | {"env": f"gymnasium:{__name__}:LatentLamp-v0", "policy": "random"}
LAMP |= {"total_episodes_test": 40, "max_episode_length": 12}


class Oracle:
    """Finds a clip among the episodes, and gives its true actions through `disguise`."""

    def __init__(self, dataset, disguise=lambda actions: actions):
        self.disguise, self.clips, self.asked = disguise, {}, []
        for split, chunks in dataset.items():
            for episode in chunks.episodes():
                frames = episode.frames
                for at in range(len(frames) + 1 - CONTEXT - HORIZON):
                    actions = episode.actions[at : at + CONTEXT + HORIZON - 1]
                    key = hash(frames[at : at + CONTEXT + HORIZON].tobytes())
                    self.clips[key] = (split, episode.index), actions

    def __call__(self, clips):
        origins, actions = zip(*(self.clips[hash(clip.tobytes())] for clip in clips), strict=True)
        self.asked += origins
        return self.disguise(np.stack(actions))


def scored(infer_actions, where, **changes):
    return dsbuild.score(None, where, infer_actions=infer_actions, **SHORT | changes)


def disguised(disguise, **changes):
    dataset = dsbuild.open(built(COINRUN))
    return scored(Oracle(dataset, disguise), dataset, **changes)


def constant(clips):
    return np.full((len(clips), clips.shape[1] - 1), 7)


def scored_steps(scores, split):
    """Each step of the cases' futures, as its episode and its number."""
    table, episodes = scores.table(), split.episodes()
    places = zip(table["episode_index"], table["step"], strict=True)
    return [(episodes[int(e)], int(step) + at) for e, step in places for at in range(HORIZON)]


def reasons(scores):
    return {scores.absent.get(name) for name in FIGURES}


@functools.cache
def chance():
    return scored(constant, built(COINRUN))


@procgen
@pytest.mark.parametrize("latents", [OTHER_NUMBERS, np.eye(15, dtype=int), ROTATED])
def test_the_true_actions_in_any_disguise_are_all_right(latents):
    scores = disguised(lambda actions: latents[actions])
    assert scores.action_accuracy == scores.effect_accuracy == 1
    assert scores.action_chance == chance().action_chance
    assert scores.effect_chance == chance().effect_chance
    assert scores.action_r2 is None
    assert not scores.absent.keys() & {*FIGURES, "action_r2"}
    assert np.count_nonzero(scores.code_table.counts) == len(scores.code_table.actions)


@procgen
def test_one_constant_code_gets_what_the_commonest_action_of_train_gets():
    dataset, scores = dsbuild.open(built(COINRUN)), chance()
    train = np.concatenate([episode.actions for episode in dataset["train"].episodes()])
    commonest, right, alike = np.bincount(train).argmax(), [], []
    for episode, step in scored_steps(scores, dataset["test"]):
        right.append(episode.actions[step] == commonest)
        shown = episode.branch(0, [*episode.actions[:step], commonest]).frames[-1]
        alike.append(np.array_equal(shown, episode.frames[step + 1]))
    assert 0 < np.mean(right) < np.mean(alike) < 1
    assert scores.action_accuracy == scores.action_chance == pytest.approx(np.mean(right))
    assert scores.effect_accuracy == scores.effect_chance == pytest.approx(np.mean(alike))


@procgen
def test_actions_that_do_the_same_need_not_be_told_apart():
    scores = disguised(lambda actions: np.where(actions > RIGHT_UP, NOOP, actions))
    assert scores.effect_accuracy == 1 > scores.action_accuracy > scores.action_chance
    split = dsbuild.open(built(COINRUN))["test"]
    taken = collections.Counter(e.actions[step] for e, step in scored_steps(scores, split))
    codes, actions, counts = scores.code_table
    assert counts[codes.index("4")][actions.index("q")] == taken[13] > 0
    assert counts[codes.index("7")][actions.index("right")] == taken[7] > 0
    assert np.sum(counts) == 12 * HORIZON


@procgen
@pytest.mark.parametrize(("codes", "shape"), [(6, ()), (2000, ()), (2000, (100,))])
@pytest.mark.extras
def test_noise_gets_chance(codes, shape):
    rng = np.random.default_rng(0)
    scores = disguised(lambda actions: rng.integers(codes, size=actions.shape + shape))
    assert scores.action_accuracy == scores.action_chance
    assert scores.effect_accuracy == scores.effect_chance


def test_codes_that_tell_only_one_action_or_are_often_wrong_are_no_noise():
    rng = np.random.default_rng(0)
    actions, noise = rng.integers(15, size=(2, 6400))
    assert is_informative(actions == 5, actions)
    assert is_informative(np.where(rng.random(6400) < 0.1, actions, noise), actions)
    assert not is_informative(noise, actions)
    assert is_informative(np.array([3]), np.array([1]))


@procgen
@pytest.mark.extras
def test_the_fit_never_sees_an_episode_that_is_scored():
    dataset = dsbuild.open(built(COINRUN))
    for where, others in (
        (dataset["test"].select([1]), range(5)),
        (dataset["train"].select([1, 3]), [0, 2, 4]),
    ):
        oracle = Oracle(dataset)
        scored(oracle, where)
        assert set(oracle.asked[12:]) == {("train", index) for index in others}
    [reason] = reasons(scored(constant, dataset, split="train", count=40))
    assert reason == "the train split has no episode to fit on, apart from the cases' own"


@procgen
@pytest.mark.extras
def test_train_is_drawn_as_the_cases_are():
    folder = built(COINRUN, env_options={"use_backgrounds": False})
    drawn = dsbuild.open(folder, resize="32x32", env_options={"use_backgrounds": True})
    assert scored(Oracle(drawn), drawn).action_accuracy == 1


@procgen
@pytest.mark.extras
def test_each_game_of_a_collection_has_its_own_mapping():
    folder = built(COINRUN, env="coinrun,starpilot", policy="random")
    coinrun, starpilot = (Oracle(dsbuild.open(folder / game)) for game in ("coinrun", "starpilot"))
    coinrun.clips |= {key: (at, 14 - actions) for key, (at, actions) in starpilot.clips.items()}
    scores = scored(coinrun, folder)
    assert [game.action_accuracy for game in (scores, *scores.games.values())] == [1, 1, 1]


@procgen
@pytest.mark.extras
def test_without_a_train_split_there_is_still_the_table(tmp_path):
    dataset = dsbuild.open(built(COINRUN))
    cases = dsbuild.export(dataset, tmp_path / "cases", format="cases", **SHORT | {"futures": 2})
    dsbuild.pull(built(COINRUN), tmp_path / "part", split="test")
    table = disguised(lambda actions: actions).code_table
    for where, words in [
        (cases, "exported cases hold neither the game nor its train split"),
        (tmp_path / "part", "train/w00_data_000000.array_record is missing"),
        (built(COINRUN, total_episodes_train=0), "the train split has no episode to fit on"),
    ]:
        scores = scored(Oracle(dataset), where)
        [reason] = reasons(scores)
        assert words in reason
        assert (scores.action_accuracy, scores.code_table) == (None, table)


def test_another_engine_gives_effects_if_it_may_be_played():
    def colour(clips):
        return clips[:, 1:, 0, 0].argmax(axis=-1)

    scores = scored(colour, built(LAMP), count=60, allow_import=[__name__])
    assert scores.effect_accuracy == 1
    assert scores.action_accuracy == pytest.approx(1 / 2, abs=0.15)
    assert scores.effect_chance == pytest.approx(1 / 3, abs=0.15)
    unplayed = scored(colour, built(LAMP), count=60)
    assert (unplayed.action_accuracy, unplayed.effect_accuracy) == (scores.action_accuracy, None)
    assert "only code that you name" in unplayed.absent["effect_chance"]


@pytest.mark.extras
def test_continuous_actions_give_the_explained_variance():
    dataset = dsbuild.open(built(STATIC, total_episodes_val=6))
    mixed = scored(Oracle(dataset, lambda actions: actions @ ROTATED[:2]), dataset["val"])
    half = scored(Oracle(dataset, lambda actions: actions[..., :1]), dataset["val"], count=30)
    assert mixed.action_r2 == pytest.approx(1, abs=1e-4)
    assert half.action_r2 == pytest.approx(0.5, abs=0.15)
    assert scored(constant, dataset["val"]).action_r2 == 0
    assert reasons(mixed) == {"the actions are not discrete, so see action_r2"}
    assert mixed.code_table is None


def test_other_peoples_data_gives_what_needs_no_game(tmp_path):
    adopt(tmp_path / "with", lengths=(100,) * 4)
    dataset = dsbuild.open(tmp_path / "with")
    scores = scored(Oracle(dataset), dataset["train"].select([0]))
    assert (scores.action_accuracy, scores.effect_accuracy) == (1, None)
    assert "can't be played again" in scores.absent["effect_accuracy"]
    assert scores.code_table.codes == scores.code_table.actions
    adopt(tmp_path / "without", keys=())
    scores = scored(constant, tmp_path / "without", split="train")
    assert (reasons(scores), scores.code_table) == ({"the dataset has no actions"}, None)


def test_a_code_that_train_lacks_stands_for_the_commonest_action():
    probe = fit(np.array([5, 5, 5, 9, 9]), np.array([2, 2, 1, 1, 1]))
    assert_array_equal(probe(np.array([[5, 9], [7, 12]])), [[2, 1], [1, 1]])


def test_an_actions_typical_code_is_not_the_one_that_all_actions_share():
    actions, codes = np.repeat([0, 1, 2], 5), np.array([9, 9, 9, 3, 3, 9, 9, 9, 4, 4, *[9] * 5])
    assert_array_equal(typical(codes, actions)(np.array([[0, 1, 2]])), [[3, 4, 9]])
    assert_allclose(typical(codes[:, None], actions)(np.array([0, 2])), [[6.6], [9]])


@pytest.mark.extras
def test_the_probe_is_the_logistic_regression_that_scipy_finds():
    optimize, special = (pytest.importorskip(f"scipy.{name}") for name in ("optimize", "special"))
    rng = np.random.default_rng(0)
    actions = rng.choice(4, 500, p=[0.5, 0.3, 0.15, 0.05])
    vectors = (rng.normal(size=(4, 6))[actions] + 2 * rng.normal(size=(500, 6))) @ ROTATED[:6, :6]
    standard = (vectors - vectors.mean(axis=0)) / vectors.std(axis=0)

    def logits(flat):
        return standard @ flat[4:].reshape(6, 4) + flat[:4]

    def loss(flat):
        likelihood = special.log_softmax(logits(flat), axis=1)[np.arange(500), actions].sum()
        return np.square(flat[4:]).sum() / 2 - likelihood

    best = logits(optimize.minimize(loss, np.zeros(28)).x).argmax(axis=1)
    assert 0.5 < np.mean(best == actions) < 0.9
    assert_array_equal(fit(vectors, actions)(vectors), best)


@procgen
@pytest.mark.extras
def test_the_example_runs_in_miniature(tmp_path, monkeypatch, capsys):
    pytest.importorskip("torch")
    arguments = "--folder", str(tmp_path), "--episodes", "6", "--steps", "5", "--count", "4"
    monkeypatch.setattr(sys, "argv", ["latent_actions.py", *arguments])
    example = Path(__file__).parents[3] / "examples/latent_actions.py"
    runpy.run_path(str(example), run_name="__main__")
    assert "effect accuracy" in capsys.readouterr().out
    assert "Latent codes against true actions" in (tmp_path / "score.html").read_text()
