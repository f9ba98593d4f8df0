"""Planning with models whose right scores are known."""

import functools
import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dsbuild
from dsbuild.measuring.cases.choosing import Chooser, Settings
from dsbuild.measuring.cases.goals import Game
from dsbuild.reading.dataset import selections_of
from dsbuild.spec.games import GAMES
from tests.reading.samples import STATIC, adopt, built

pytestmark = pytest.mark.official_engine

CONTEXT = 2
SHORT = {"context": CONTEXT, "horizon": 8, "futures": 0, "count": 5, "seed": 1}
FIGURES = ["planning_success", "planning_chance", "planning_ceiling"]
COINRUN = {
    "policy": "runner,epsilon=0.6",
    "total_episodes_train": 4,
    "total_episodes_val": 0,
    "total_episodes_test": 6,
    "max_episode_length": 40,
    "num_workers": 1,
}
RIGHT = 7
MIRRORED = np.array([8, 7, 6, 5, 4, 3, 2, 1, 0, *range(9, 15)])


def copying(frames, actions):
    return frames[:, -1:].repeat(actions.shape[1] + 1 - CONTEXT, axis=1)


class Replayed:
    """Finds a context among the episodes, and plays on from the level's start, with no saved state.

    `meaning` turns the actions that it is given into the game's.
    """

    def __init__(self, dataset, meaning=lambda actions: actions):
        self.meaning, self.places = meaning, {}
        for chunks in dataset.values():
            for episode in chunks.episodes():
                frames = episode.frames
                for stop in range(CONTEXT, len(frames)):
                    self.places[frames[stop - CONTEXT : stop].tobytes()] = episode, stop - 1

    def __call__(self, frames, actions):
        return np.stack([self.play(*row) for row in zip(frames, actions, strict=True)])

    def play(self, frames, actions):
        episode, step = self.places[frames.tobytes()]
        future = self.meaning(actions[CONTEXT - 1 :])
        return episode.branch(step, future).frames.take(np.arange(len(future)) + 1, 0, mode="clip")

    def true_actions(self, clips):
        places = (self.places[clip[:CONTEXT].tobytes()] for clip in clips)
        steps = np.arange(clips.shape[1] - 1) + 1 - CONTEXT
        return np.stack([episode.actions.take(at + steps, mode="clip") for episode, at in places])


def coinrun(**drawing):
    return dsbuild.open(built(COINRUN), replay=bool(drawing), **drawing)


def planned(predict, where=None, **changes):
    return dsbuild.score(predict, where or coinrun(), plan=True, **SHORT | changes)


@functools.cache
def with_copying(**changes):
    return planned(copying, **changes)


def assert_same(one, other, figures=FIGURES):
    for name in figures:
        assert_array_equal(one.table()[name], other.table()[name])


def assert_at_the_ceiling(scores):
    assert_array_equal(scores.table()["planning_success"], scores.table()["planning_ceiling"])
    assert scores.planning_success > 0.6


def reason(scores):
    assert [getattr(scores, name) for name in FIGURES] == [None] * 3
    [only] = {scores.absent[name] for name in FIGURES}
    assert only in " ".join(str(scores).split())
    return only


def game_of(dataset, horizon=8):
    [selection] = selections_of(dataset["test"]).values()
    settings = Settings(context=CONTEXT, horizon=horizon)
    return Game(Chooser(selection.sources[0], selection.indices(0), settings))


def test_the_game_as_the_model_is_the_ceiling_on_the_goals_that_copying_has():
    scores = planned(Replayed(coinrun()))
    assert_at_the_ceiling(scores)
    assert_same(scores, with_copying(), ["planning_chance", "planning_ceiling"])
    gain = scores.planning_success - with_copying().planning_success
    assert scores.compare(with_copying()).planning_success == pytest.approx(gain)
    assert gain > 0.4


@pytest.mark.extras
def test_copying_gets_chance_and_mirrored_actions_get_less():
    scores = with_copying(count=120)
    assert 0.03 < scores.planning_chance < 0.2 < 0.85 < scores.planning_ceiling
    assert scores.planning_success == pytest.approx(scores.planning_chance, abs=0.08)
    assert planned(Replayed(coinrun(), MIRRORED.take), count=30).planning_success < 0.1


@pytest.mark.extras
@pytest.mark.parametrize("horizon", [5, 11])
def test_any_horizon_and_floats_reach_the_ceiling(horizon):
    game = Replayed(coinrun())
    scores = planned(lambda *inputs: game(*inputs) / 255, horizon=horizon, count=10)
    assert_at_the_ceiling(scores)


def test_predict_gets_the_usual_batches_which_change_no_figure():
    sizes = []

    def predict(frames, actions):
        assert (frames.shape[1:], frames.dtype) == ((CONTEXT, 64, 64, 3), np.uint8)
        assert (actions.shape, actions.dtype) == ((len(frames), CONTEXT + 7), np.int64)
        sizes.append(len(frames))
        result = copying(frames, actions)
        frames[:] = actions[:] = 0
        return result

    assert_same(planned(predict, batch_size=3, futures=2), with_copying())
    assert max(sizes) == 3
    assert sum(size < 3 for size in sizes) <= 4  # the cases' last, and each round's


def test_a_prediction_for_a_plan_is_checked():
    def predict(frames, actions):
        return copying(frames, actions) * (1 if len(frames) == SHORT["count"] else np.nan)

    with pytest.raises(dsbuild.UsageError, match="not finite"):
        planned(predict)


@pytest.mark.extras
@pytest.mark.parametrize(
    "drawing",
    [
        {"render_size": 96, "antialias": True, "ground_truth": "mask,instances"},
        {"resize": "48x40", "env_options": {"use_backgrounds": False}},
        {"env_options": {"background_seed": 3}},
    ],
)
def test_another_drawing_has_the_same_goals_in_its_own_frames(drawing):
    scores = planned(Replayed(coinrun(**drawing)), coinrun(**drawing), count=4)
    assert_at_the_ceiling(scores)
    assert_same(scores, with_copying(count=4), ["planning_chance"])


@pytest.mark.extras
@pytest.mark.parametrize("name", GAMES)
def test_in_each_game_a_restored_state_plays_as_a_replay_does(name):
    spec = {"env": name, "policy": "sticky", "total_episodes_train": 0, "total_episodes_test": 3}
    dataset = dsbuild.open(built(COINRUN, **spec), replay=True, ground_truth="state")
    game, episodes = game_of(dataset), dataset["test"].episodes()
    goals = filter(None, map(game.goal_at, game.chooser.contexts()))
    for goal in (next(goals), next(goals)):
        for plan in np.random.default_rng(0).integers(15, size=(6, 4)):
            branch = episodes[goal.place.episode].branch(goal.place.step, plan.repeat(2))
            arrival = game.play(goal.start, plan)
            assert_array_equal(arrival.frame, branch.frames[-1])
            is_near = math.dist(branch.agent[-1, :2], goal.arrival.position) < 1
            assert game.success(goal, [plan]) == (is_near and branch.outcome == "cut")


def test_a_plan_that_ends_the_episode_fails_even_on_the_goal():
    dataset = dsbuild.open(built(COINRUN, policy="runner", max_episode_length=200))
    episode = next(each for each in dataset["test"].episodes() if each.terminated)
    game, last = game_of(dataset), episode.length - 1
    goal = next(filter(None, map(game.goal_at, game.chooser.contexts())))
    game._engine.start(episode.level_seed)
    game._engine.skip(episode.actions[:last].tolist())
    start, plan = game._engine.save(), episode.actions[last:]
    arrival = game.play(start, plan)
    assert_array_equal(arrival.frame, episode.frames[-1])
    position = np.frombuffer(game._engine.game.agent(), np.float32, 2).tolist()
    there = goal._replace(start=start, arrival=arrival._replace(position=position))
    assert game.success(there, [plan]) == 0


@pytest.mark.parametrize("kind", ["codes", pytest.param("vectors", marks=pytest.mark.extras)])
def test_latent_actions_that_mean_the_real_ones_reach_the_ceiling(kind):
    latents = (np.arange(15) * 7 + 3) % 15 if kind == "codes" else np.eye(15)[::-1] * 2

    def meaning(given):
        distances = np.abs(given[:, None] - latents).reshape(len(given), 15, -1).sum(axis=2)
        return distances.argmin(axis=1)

    game = Replayed(coinrun(), meaning)
    scores = planned(game, infer_actions=lambda clips: latents[game.true_actions(clips)], count=3)
    assert_at_the_ceiling(scores)


@pytest.mark.extras
def test_one_constant_code_plans_like_copying():
    def constant(clips):
        return np.full((len(clips), clips.shape[1] - 1), RIGHT)

    def predict(frames, actions):
        assert (actions == RIGHT).all()
        return copying(frames, actions)

    assert_same(planned(predict, infer_actions=constant), with_copying())
    without_train = built(COINRUN, total_episodes_train=0, total_episodes_test=1)
    assert "mapped to latent" in reason(planned(predict, without_train, infer_actions=constant))


def test_one_step_leads_to_no_goal():
    assert "no case has a goal" in reason(planned(copying, horizon=1))


@pytest.mark.extras
def test_it_says_why_there_is_no_figure(tmp_path, cli):
    assert "no `predict`" in reason(planned(None, reconstruct=lambda clips: clips))
    cli("export", built(COINRUN), "--format", "cases", "-o", tmp_path / "cases", "--count", 1)
    exported = dsbuild.score(lambda frames, _: frames, tmp_path / "cases", plan=True)
    assert "pass the dataset" in reason(exported)
    adopt(tmp_path / "adopted")
    assert "external data" in reason(planned(copying, tmp_path / "adopted", split="train"))
    assert "not gymnasium" in reason(planned(copying, built(STATIC), split="train"))


def test_it_is_not_measured_unless_asked_for():
    scores = dsbuild.score(copying, coinrun(), **SHORT)
    assert scores.planning_success is None
    assert "planning" not in str([scores.absent, scores.as_dict()])
