"""`RecordEpisodes` beneath Stable-Baselines3's agents, wrappers and vector environments."""

from functools import partial

import gymnasium
import numpy as np
import pytest

import dsbuild
from dsbuild import RecordEpisodes

pytestmark = pytest.mark.extras


def test_whole_atari_games_are_stored_in_colour_with_their_true_rewards(tmp_path):
    from stable_baselines3 import A2C
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    game = "ale_py:SpaceInvadersNoFrameskip-v4"  # It has three lives, and rewards from 5 up.
    envs = make_atari_env(lambda: RecordEpisodes(gymnasium.make(game), tmp_path), seed=4)
    small = {"features_extractor_kwargs": {"features_dim": 8}}
    agent = A2C("CnnPolicy", VecFrameStack(envs, 4), n_steps=32, policy_kwargs=small, seed=4)
    while not agent.ep_info_buffer:
        agent.learn(64, reset_num_timesteps=False)
    envs.close()

    [monitored], whole = agent.ep_info_buffer, dsbuild.open(tmp_path)["train"].episodes()[0]
    assert (whole.length, whole.total_reward) == (monitored["l"], monitored["r"])
    assert whole.outcome == "ended" and whole.rewards.max() >= 5
    with gymnasium.make(game) as plain:
        frames = (frame for piece in whole.stream() for frame in piece)
        assert np.array_equal(next(frames), plain.reset(seed=4)[0])
        lives = set()
        for action, frame in zip(whole.actions, frames, strict=True):
            observation, _, terminated, _, info = plain.step(action)
            assert np.array_equal(frame, observation)
            lives.add(info["lives"])
    assert terminated and lives >= {1, 2, 3} and frame.shape == (210, 160, 3)


def recorded_pendulum(folder):
    env = gymnasium.make("Pendulum-v1", render_mode="rgb_array", max_episode_steps=6)
    return RecordEpisodes(env, folder, observations="render,state", resize="16x16")


@pytest.mark.parametrize("in_processes", [False, True])
def test_vec_normalize_leaves_the_stored_observations_and_rewards_raw(tmp_path, in_processes):
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize

    folders = [tmp_path / "0", tmp_path / "1"]
    vector = partial(SubprocVecEnv, start_method="fork") if in_processes else DummyVecEnv
    envs = VecNormalize(vector([partial(recorded_pendulum, folder) for folder in folders]))
    PPO("MlpPolicy", envs, n_steps=8, batch_size=16, n_epochs=1, seed=0).learn(16)
    envs.close()

    episodes = list(dsbuild.open(folders)["train"].episodes())
    assert [(e.length, e.outcome) for e in episodes] == [(6, "timeout"), (2, "cut")] * 2
    for episode in episodes:
        cosine, sine, speed = episode.columns["state"][:-1].T
        np.testing.assert_allclose(cosine**2 + sine**2, 1, atol=1e-6)
        cost = np.arctan2(sine, cosine) ** 2 + 0.1 * speed**2 + 0.001 * episode.actions[:, 0] ** 2
        np.testing.assert_allclose(episode.rewards, -cost, atol=1e-4)
