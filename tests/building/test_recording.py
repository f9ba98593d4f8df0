"""`RecordEpisodes` stores what a user's own loop plays, as a build would have stored it."""

import gc
import re
import subprocess
import sys
import tracemalloc
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

import dsbuild
from dsbuild import RecordEpisodes
from tests.engines.habits import Lane
from tests.engines.robot import ROBOT, Robot
from tests.engines.toys import Toy, picture


def episodes_of(folders, split="train"):
    return list(dsbuild.open(folders)[split].episodes())


def play(env, seed, action=0, steps=1000):
    """The observations of an episode, or of its first steps."""
    seen = [env.reset(seed=seed)[0]]
    for _ in range(steps):
        observation, _, terminated, truncated, _ = env.step(action)
        seen.append(observation)
        if terminated or truncated:
            break
    return seen


def test_it_stores_what_a_build_stores(tmp_path):
    names = "observation,image,wrist/left,render,goal,info.success,info.distance"
    sizes = {"total_episodes_train": 2, "total_episodes_val": 0, "total_episodes_test": 0}
    dsbuild.build(sizes | {"env": ROBOT, "observations": names}, tmp_path / "built", jobs=1)
    with RecordEpisodes(Robot("rgb_array"), tmp_path / "recorded", observations=names) as env:
        for built in episodes_of(tmp_path / "built"):
            env.reset(seed=built.level_seed)
            for action in built.actions:
                env.step(action - 1)
    both = episodes_of(tmp_path / "built"), episodes_of(tmp_path / "recorded")
    for built, recorded in zip(*both, strict=True):
        assert (recorded.text, recorded.outcome) == ("go", built.outcome)
        assert recorded.columns.keys() == built.columns.keys()
        found = {"frames": recorded.frames, **recorded.steps, **recorded.columns}
        for name, values in {"frames": built.frames, **built.steps, **built.columns}.items():
            np.testing.assert_array_equal(found[name], values, name, strict=True)
    assert dsbuild.validate(tmp_path / "recorded", depth="records", jobs=1).ok


def test_an_episode_that_a_reset_or_a_close_interrupts_is_cut(tmp_path):
    fields = {"split": "val", "policy": "mine", "chunk_size": 4}
    with RecordEpisodes(Toy("channels_first"), tmp_path, **fields) as env:
        for seed, steps in enumerate([2, 0, 1000, 3]):
            play(env, seed, steps=steps)
    found = episodes_of(tmp_path, "val")
    assert [(e.length, e.outcome) for e in found] == [(2, "cut"), (7, "failure"), (3, "cut")]
    np.testing.assert_array_equal(found[2].frames, [picture(3, step) for step in range(4)])
    assert found[0].policy == "mine" and dsbuild.open(tmp_path).manifest.spec.chunk_size == 4


@pytest.mark.parametrize(
    ("actions", "given", "stored"),
    [
        ("multi", [1, 12], 5),
        ("buttons", [1, 1, 0], 6),
        ("matrix", [[0.1, 0], [0, -0.1]], [0.1, 0, 0, -0.1]),
    ],
)
def test_actions_are_stored_as_they_were_given(tmp_path, actions, given, stored):
    toy = Toy(actions=actions, flaw="edits_its_action")
    with RecordEpisodes(toy, tmp_path) as env:
        play(env, 0, np.array(given, toy.action_space.dtype), steps=1)
    np.testing.assert_allclose(episodes_of(tmp_path)[0].actions, [stored])


@pytest.mark.extras
def test_it_changes_neither_the_observations_nor_the_randomness(tmp_path):
    make = partial(gymnasium.make, "FrozenLake-v1", render_mode="rgb_array")
    with (
        RecordEpisodes(make(), tmp_path, observations="render", resize="8x8") as env,
        make() as plain,
    ):
        for seed in (3, None):
            assert play(env, seed, action=1) == play(plain, seed, action=1)
        assert env.np_random.random() == plain.np_random.random()


@pytest.mark.filterwarnings("error::UserWarning")
def test_our_own_games_get_their_levels_and_can_be_played_again(tmp_path):
    options = {"distribution_mode": "easy", "use_backgrounds": False, "resize": "32x32"}
    game = RecordEpisodes(gymnasium.make("dsbuild/coinrun-v0", **options), tmp_path)
    with gymnasium.wrappers.GrayscaleObservation(game) as env:
        play(env, 7, action=7, steps=60)
        level = env.reset()[1]["level_seed"]
        env.step(7)
    assert [episode.level_seed for episode in episodes_of(tmp_path)] == [7, level]
    assert dsbuild.validate(tmp_path, depth="replay", jobs=1).ok
    assert dsbuild.open(tmp_path, replay=True)["train"].episodes()[1].frames.shape == (2, 32, 32, 3)


class SeededToy(Toy):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=self._seed + 7 if seed is None else seed)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(
    "vector", [SyncVectorEnv, pytest.param(AsyncVectorEnv, marks=pytest.mark.extras)]
)
def test_each_of_a_vectors_environments_fills_its_folder(tmp_path, vector, mode):
    folders = [tmp_path / "0", tmp_path / "1"]
    envs = vector(
        [lambda f=f: RecordEpisodes(SeededToy(), f) for f in folders], autoreset_mode=mode
    )
    envs.reset(seed=[0, 1])
    for _ in range(9):
        terminated = envs.step(np.array([1, 2]))[2]
        if mode is AutoresetMode.DISABLED and terminated.any():
            envs.reset(options={"reset_mask": terminated})
    envs.close()
    spent = mode is AutoresetMode.NEXT_STEP
    for episode, (seed, length) in zip(
        episodes_of(folders), [(0, 5), (7, 4 - spent), (1, 6), (8, 3 - spent)], strict=True
    ):
        np.testing.assert_array_equal(episode.frames, [picture(seed, t) for t in range(length + 1)])
        assert episode.outcome == ("failure" if seed < 7 else "cut")
        assert episode.actions.tolist() == [1 + seed % 7] * length


def test_a_wrapper_that_is_dropped_loses_nothing_and_the_next_appends(tmp_path):
    for _ in range(2):
        play(RecordEpisodes(Toy(), tmp_path), 0, steps=2)
        gc.collect()
    assert [episode.length for episode in episodes_of(tmp_path)] == [2, 2]


@pytest.mark.extras
def test_a_program_that_never_closes_loses_nothing(tmp_path):
    script = """
import sys, gymnasium
from dsbuild import RecordEpisodes
from tests.engines.toys import Toy
make = lambda name: RecordEpisodes(Toy(), f"{sys.argv[1]}/{name}")
env, envs = make("own"), gymnasium.vector.AsyncVectorEnv([lambda: make("forked")])
env.reset(seed=0), [env.step(0) for _ in range(5)], env.reset(seed=0), env.step(0)
envs.reset(seed=0), envs.step([0]), envs.step([0])
raise KeyError("the training failed")
"""
    ended = subprocess.run(
        [sys.executable, "-c", script, tmp_path], capture_output=True, text=True, timeout=120
    )
    assert ended.stderr.count("Traceback") == 1, ended.stderr
    assert [e.length for e in episodes_of([tmp_path / "own", tmp_path / "forked"])] == [5, 1, 2]


@pytest.mark.extras
def test_a_long_episode_need_not_fit_in_memory(tmp_path):
    class Endless(gymnasium.Env):
        action_space = gymnasium.spaces.Discrete(1)
        observation_space = gymnasium.spaces.Box(0, 255, (512, 512, 3), np.uint8)

        def reset(self, *, seed=None, options=None):
            return np.full((512, 512, 3), 9, np.uint8), {}

        def step(self, action):
            return self.reset()[0], 0, False, False, {}

    tracemalloc.start()
    with RecordEpisodes(Endless(), tmp_path, chunk_size=8) as env:
        env.reset()
        for _ in range(500):
            env.step(0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert episodes_of(tmp_path)[0].length == 500 and peak < 500 * 512 * 512 * 3 / 2


@pytest.mark.parametrize(
    ("env", "arguments", "message"),
    [
        (Toy("vector", renders="rgb"), {}, "not made with render_mode='rgb_array'"),
        (Toy(actions="tuple"), {}, "Toy can't be recorded: its actions are Tuple"),
        (Toy(), {"observations": "state,info.is_sucess"}, "did you mean info.is_success"),
        (Toy(), {"split": "tset"}, "did you mean test"),
        (Toy(), {"chunksize": 4}, "did you mean chunk_size"),
        (SyncVectorEnv([Toy]), {}, "wrap each of its environments"),
    ],
)
def test_what_cannot_be_recorded_is_named(tmp_path, env, arguments, message):
    with pytest.raises(dsbuild.UsageError, match=message):
        play(RecordEpisodes(env, tmp_path, **arguments), 0)


def test_two_environments_cannot_share_a_folder(tmp_path):
    envs = SyncVectorEnv([lambda: RecordEpisodes(Toy(), tmp_path)] * 2)
    with pytest.raises(dsbuild.UsageError, match="give each its own folder"):
        envs.reset(seed=0)
    envs.close()


@pytest.mark.extras
@pytest.mark.filterwarnings("ignore:.*(replay|max_episode_length)")
@pytest.mark.parametrize("replays", [True, False])
def test_a_policy_is_evaluated_on_the_levels_that_were_recorded(tmp_path, replays):
    game = gymnasium.make("dsbuild/maze-v0")
    game = game if replays else gymnasium.wrappers.TransformReward(game, lambda reward: 1)
    with RecordEpisodes(game, tmp_path, split="test") as env:
        play(env, 7, steps=1)
    result = dsbuild.evaluate("random", like=tmp_path, episodes=1, max_episode_length=1)
    assert result.level_seeds.tolist() == [7]
    with pytest.raises(dsbuild.UsageError, match=r"open a `dsbuild\.Writer`"):
        dsbuild.extend(tmp_path, total_episodes_test=2)


class Unclipped(Toy):
    def __init__(self, bound):
        super().__init__()
        self.action_space = gymnasium.spaces.Box(-bound, bound, (2,))

    def step(self, action):
        return picture(0, 1), 0, False, False, {}


@pytest.mark.parametrize(
    ("bound", "fields"), [(np.inf, {}), (1.0, {"action_low": None, "action_high": None})]
)
def test_actions_without_bounds_are_stored_whole(tmp_path, bound, fields):
    with RecordEpisodes(Unclipped(bound), tmp_path, **fields) as env:
        play(env, 0, [-30, 0.5], steps=1)
    assert episodes_of(tmp_path)[0].actions.tolist() == [[-30, 0.5]]


@pytest.mark.parametrize(
    ("game", "right", "wrong"),
    [(Unclipped(1.0), [1 + 2e-7, 0], [1.5, 0]), (Toy(), 1, 99), (Toy(), 1, 0.5)],
)
def test_a_wrong_action_is_named_and_the_steps_before_it_are_kept(tmp_path, game, right, wrong):
    with RecordEpisodes(game, tmp_path) as env:
        play(env, 0, right, steps=2)
        with pytest.raises(dsbuild.UsageError, match=re.escape(f"the action {wrong} is not")):
            env.step(wrong)
    assert [(e.length, e.outcome) for e in episodes_of(tmp_path)] == [(2, "cut")]


def test_fractions_where_bytes_are_declared_are_not_stored_as_black(tmp_path):
    with pytest.raises(dsbuild.UsageError, match="fractions up to 1"):
        play(RecordEpisodes(Lane(habit="fractions"), tmp_path), 0)
