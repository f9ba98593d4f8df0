"""Goals for a planner: places that the agent can reach from a case, and that chance rarely does.

A goal is chosen by where the agent is, so every drawing of the frames has the same goals.
"""

import math
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from dsbuild.measuring.cases.choosing import Chooser, Place
from dsbuild.reading.episodes import Episode
from dsbuild.spec.environment import Actions, Frames

STEPS, HOLD = 8, 2
"""A plan lasts 8 steps, unless the horizon is shorter, and holds each of its actions for 2."""
_RANDOM_PLANS, _MOST_LUCKY = 8, 1  # Not any goal will do, since falling needs no skill.
_TRIES = 8
_GOALS = 10  # the random stream


class Arrival(NamedTuple):
    frame: Frames
    position: list[float] | None
    """The agent's, in cells. None if the episode ended on the way."""

    def is_near(self, other: "Arrival") -> bool:
        here, there = self.position, other.position
        return bool(here and there and math.dist(here, there) < 1)


class Goal(NamedTuple):
    place: Place
    context: Frames
    start: Any
    """The engine's saved state at that place."""
    arrival: Arrival


class Game:
    """The cases' game, to find goals and play plans in. Raises if its states can't be saved."""

    def __init__(self, chooser: Chooser) -> None:
        chooser.source.spec.capabilities.require("save", "planning")
        from dsbuild.engines.procgen.renderer import ProcgenRenderer  # It loads an engine.

        self.chooser, self.steps = chooser, min(STEPS, chooser.settings.horizon)
        self._renderer = ProcgenRenderer(chooser.source.redrawn({"ground_truth": ()}).spec)
        self._engine = self._renderer.engine

    def goal_at(self, place: Place) -> Goal | None:
        episode = Episode(self.chooser.source, place.episode)
        self._engine.start(episode.level_seed)
        self._engine.skip(episode.actions[: place.step].tolist())
        start, rng = self._engine.save(), self.chooser.stream(_GOALS, *place)
        by_chance = [self.play(start, plan) for plan in self.random_plans(rng, _RANDOM_PLANS)]
        for plan in self.random_plans(rng, _TRIES):
            arrival = self.play(start, plan.repeat(2))  # Longer runs of an action lead further.
            if arrival.position and sum(map(arrival.is_near, by_chance)) <= _MOST_LUCKY:
                return Goal(place, self.chooser.frames(place, 0), start, arrival)
        return None

    def random_plans(self, rng: np.random.Generator, count: int) -> Actions:
        actions = self.chooser.source.info.random_actions(rng, count * math.ceil(self.steps / HOLD))
        return actions.reshape(count, -1)

    def success(self, goal: Goal, plans: Actions) -> float:
        """The fraction of these plans that reach the goal."""
        return fmean(self.play(goal.start, plan).is_near(goal.arrival) for plan in plans)

    def play(self, start: Any, plan: Actions) -> Arrival:
        self._engine.restore(start)
        _, ending = self._engine.skip(actions_of(plan, self.steps).tolist())
        position = np.frombuffer(self._engine.game.agent(), np.float32, 2).tolist()
        return Arrival(self._renderer.draw(), None if ending else position)


def actions_of(plan: Actions, steps: int) -> Actions:
    """The action of each step. After the plan's end, its last action goes on."""
    return plan.take(np.arange(steps) // HOLD, mode="clip")
