"""The expert, at any skill: it plans its way through a level, and has a weaker player's lapses."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from dsbuild.engines.procgen.simulator import Simulator
from dsbuild.play.planning.games import GOALS
from dsbuild.play.planning.planner import Planner
from dsbuild.play.policies.coinrun_expert import CoinrunExpert
from dsbuild.play.policies.interface import EpisodeContext, FunctionPolicy, Policy, PolicyContext


def planning_policy(
    play: Callable[[Planner], Iterator[int]], context: PolicyContext
) -> Policy[Any]:
    """A policy whose actions are what `play` yields, given an episode's planner."""
    simulator = Simulator(context.env, context.distribution_mode, context.env_options)

    def start(episode: EpisodeContext) -> Iterator[int]:
        goal = GOALS[context.env]
        return play(Planner(simulator, goal, episode.level_seed, episode.actions, episode.rng))

    return FunctionPolicy(1, start, lambda _, streams: list(map(next, streams)))


class Mistakes(NamedTuple):
    """Mean numbers of steps."""

    interval: float
    wrong_turn: float = 14


MISTAKES_AT_HALF_SKILL = {
    "bigfish": Mistakes(80),
    "bossfight": Mistakes(40),
    "caveflyer": Mistakes(5),
    "chaser": Mistakes(30),
    "climber": Mistakes(5),
    "coinrun": Mistakes(4),
    "dodgeball": Mistakes(40),
    "fruitbot": Mistakes(140),
    "heist": Mistakes(4, wrong_turn=330),
    "jumper": Mistakes(3),
    "leaper": Mistakes(22),
    "maze": Mistakes(5, wrong_turn=400),
    "miner": Mistakes(15),
    "ninja": Mistakes(9),
    "plunder": Mistakes(20, wrong_turn=150),
    "starpilot": Mistakes(60),
}
"""Each is set so that the return on hard levels is about halfway from random play's to the
expert's: a mistake is often fatal among bullets, and in a maze it only costs time."""


def load(context: PolicyContext) -> Policy[Any]:
    if (skill := context.skill) < 1:
        interval, wrong_turn = MISTAKES_AT_HALF_SKILL[context.env]
        mistakes = Mistakes(interval * skill / (1 - skill), wrong_turn * 2 * (1 - skill))
        return planning_policy(functools.partial(_play_with_mistakes, mistakes), context)
    if context.env == "coinrun":  # Its own expert is a better player than the planner.
        return CoinrunExpert(context)
    return planning_policy(Planner.win, context)


def _play_with_mistakes(mistakes: Mistakes, planner: Planner) -> Iterator[int]:
    rng = planner.rng
    kinds = (
        (_react_late, 5),
        (_look_one_move_ahead, 10),
        (_take_a_wrong_turn, mistakes.wrong_turn),
    )
    while True:
        yield from planner.win(round(rng.exponential(mistakes.interval)))
        mistake, steps = kinds[rng.integers(len(kinds))]
        yield from mistake(planner, round(steps * rng.uniform(0.3, 1.7)))


def _react_late(planner: Planner, steps: int) -> Iterator[int]:
    for _ in range(steps):
        yield planner.last_action


def _look_one_move_ahead(planner: Planner, steps: int) -> Iterator[int]:
    """Head straight for the target, whatever is in the way."""
    return planner.pursue(replace(planner.goal, lookahead=1, may_lose=True), steps)


def _take_a_wrong_turn(planner: Planner, steps: int) -> Iterator[int]:
    goal = replace(
        planner.goal,
        estimate=lambda world: -planner.goal.estimate(world),
        reward_value=0,
        revisit_cost=10,
        lookahead=1,
        may_win=False,  # Or a long one would search a whole maze, and so solve it.
        may_lose=True,
    )
    return planner.pursue(goal, steps)
