"""Whether one can plan with a model: a planner aims at a goal's frame, and the game judges it."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dsbuild.measuring.cases.case import Case
from dsbuild.measuring.cases.choosing import Chooser, Place
from dsbuild.measuring.cases.goals import STEPS, Game, Goal, actions_of
from dsbuild.measuring.scoring import rollouts
from dsbuild.measuring.scoring.metrics import PLANNING, Ratio, as_floats, metric, values_of
from dsbuild.measuring.scoring.model import Model
from dsbuild.measuring.scoring.results import Measured
from dsbuild.measuring.scoring.values import Row
from dsbuild.spec.environment import Actions
from dsbuild.system.errors import DsbuildError

_Plans: TypeAlias = Sequence[tuple[Goal, Actions]]
_Frames: TypeAlias = Iterator[NDArray[Any]]
"""The frame that each plan would end in."""

_ROUNDS, _PLANS, _ELITES = 3, 32, 8
_EXPLORATION = 0.1  # the fraction of uniformly random actions after the first round
_SEARCH = 11  # the random stream
_NO_GOAL = f"no case has a goal that chance rarely reaches; raise count, or horizon up to {STEPS}"
_NO_MAPPING = "real actions could not be mapped to latent ones; see `action_accuracy`"


@metric(PLANNING, "goals reached", if_absent=_NO_GOAL)
def planning_success(reached: Mapping[str, float]) -> Ratio:
    return Ratio(reached["model"], 1)


@metric(PLANNING, "goals reached by chance", if_absent=_NO_GOAL)
def planning_chance(reached: Mapping[str, float]) -> Ratio:
    return Ratio(reached["chance"], 1)


@metric(PLANNING, "goals reached with the game as the model", if_absent=_NO_GOAL)
def planning_ceiling(reached: Mapping[str, float]) -> Ratio:
    return Ratio(reached["game"], 1)


def measure_planning(
    model: Model,
    chooser: Chooser,
    recorded: Mapping[Row, NDArray[Any]],
    measured: Measured,
    to_latent: Callable[[Actions], NDArray[Any]] | None,
) -> None:
    """Add the figures of each recorded case that has a goal, given the actions that `predict` got.

    A model of latent actions gets a plan as the typical ones. Inferring them from the plan's true
    frames would tell it where the plan leads.
    """
    try:
        game = Game(chooser)
    except DsbuildError as error:
        measured.missing["reached"] = str(error)
        return
    if model.has("infer_actions") and not to_latent:
        measured.missing["reached"] = _NO_MAPPING
        return
    horizon = chooser.settings.horizon
    rows = {Place(row.episode, row.step): row for row in recorded}

    def case_of(goal: Goal, plan: Actions) -> Case:
        actions, future = recorded[rows[goal.place]].copy(), actions_of(plan, horizon)
        actions[-horizon:] = to_latent(future) if to_latent else future
        return Case(rows[goal.place].name, *goal.place, goal.context, actions[None])

    def predicted(plans: _Plans) -> _Frames:
        stream = rollouts.predicted(model, ((case_of(*each), {}) for each in plans), horizon)
        return (outputs["frames"][0, game.steps - 1] for _, outputs in stream)

    def played(plans: _Plans) -> _Frames:
        return (game.play(goal.start, plan).frame for goal, plan in plans)

    for goals in model.batches(filter(None, map(game.goal_at, rows))):  # Their plans fill batches.
        own, ideal = _best_plans(game, goals, predicted), _best_plans(game, goals, played)
        for at, goal in enumerate(goals):
            tried = {"model": own[at, None], "game": ideal[at, None]}
            tried["chance"] = _Planner(game, goal).plans  # Its first are uniformly random.
            inputs = {"reached": {key: game.success(goal, plans) for key, plans in tried.items()}}
            measured.add(rows[goal.place], values_of(inputs))


def _best_plans(
    game: Game, goals: Sequence[Goal], forecast: Callable[[_Plans], _Frames]
) -> Actions:
    planners = [_Planner(game, goal) for goal in goals]
    for _ in range(_ROUNDS):
        frames = forecast([(each.goal, plan) for each in planners for plan in each.plans[-_PLANS:]])
        best = [planner.learn(itertools.islice(frames, _PLANS)) for planner in planners]
    return np.stack(best)


class _Planner:
    """The cross-entropy method for one goal. Every model gets the same random numbers."""

    def __init__(self, game: Game, goal: Goal) -> None:
        self._game, self.goal, self._rng = game, goal, game.chooser.stream(_SEARCH, *goal.place)
        self.plans = game.random_plans(self._rng, _PLANS)
        self._errors: list[float] = []

    def learn(self, frames: Iterable[NDArray[Any]]) -> Actions:
        """Rate the latest plans by their frames, add more like the best, and return the best."""
        target, shape = as_floats(self.goal.arrival.frame), self.plans[:_PLANS].shape
        self._errors += [np.square(as_floats(frame) - target).sum() for frame in frames]
        elites = self.plans[np.argsort(self._errors, kind="stable")[:_ELITES]]
        drawn = np.take_along_axis(elites, (self._rng.random(shape) * _ELITES).astype(int), axis=0)
        explores = self._rng.random(shape) < _EXPLORATION
        new = np.where(explores, self._game.random_plans(self._rng, _PLANS), drawn)
        self.plans = np.concatenate([self.plans, new])
        return np.asarray(elites[0])
