"""Lets a built-in policy play in the real engine, without drawing."""

import itertools
from typing import NamedTuple

import numpy as np

from dsbuild import EpisodeContext, Spec
from dsbuild.engines.procgen.engine import ProcgenEngine
from dsbuild.play.policies.loading import load_policy
from dsbuild.spec.games import PROCGEN_INFO, time_limit


class Run(NamedTuple):
    outcome: str
    actions: list
    reward: float
    places: list
    """The agent's x and y before each action."""


def player(policy, game, mode="hard"):
    limit = time_limit(game, mode)
    spec = Spec(env=game, distribution_mode=mode, policy=policy, max_episode_length=limit)
    loaded = load_policy(spec.policy[0], spec, PROCGEN_INFO)
    engine = ProcgenEngine(game, mode)

    def play(level, *, seed=0, steps=limit, overrule=lambda step, action: action):
        actions, rewards, places = [], [], []
        engine.start(level)
        state = loaded.start(EpisodeContext(np.random.default_rng([seed, level]), level, actions))
        for step in range(steps):
            places.append(tuple(engine.game.motion()[:2]))
            [action] = loaded.act(np.empty((1, 0)), [state])
            actions.append(overrule(step, int(action)))
            reward, ending = engine.act(actions[-1])
            rewards.append(reward)
            if ending:
                return Run(ending.outcome, actions, sum(rewards), places)
        return Run("cut", actions, sum(rewards), places)

    return play


def reversals(actions):
    """The share of steps that press the opposite of a direction which the step before held."""
    buttons = [set(PROCGEN_INFO.action_names[action].split("+")) for action in actions]
    both = [before | after for before, after in itertools.pairwise(buttons)]
    return np.mean([{"left", "right"} <= held or {"up", "down"} <= held for held in both])
