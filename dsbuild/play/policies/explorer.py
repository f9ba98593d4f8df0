"""A player that roams a level with competence before it finishes it, to show a world model more.

It goes on one short errand after another, by moves drawn at random, and the planner only keeps it
alive and roughly on course. Then it plays as the expert does.
"""

import functools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dsbuild.engines.procgen.state import World
from dsbuild.play.planning.planner import Goal, Move, Planner
from dsbuild.play.planning.routes import length
from dsbuild.play.policies.expert import planning_policy
from dsbuild.play.policies.interface import Policy, PolicyContext
from dsbuild.spec.games import LEFT_UP, NOOP, RIGHT_UP, UP, time_limit

_ROAMING_FRACTION = (0.45, 0.7)  # of the steps that an episode may take, up to 1,000
_CARELESS_ERRANDS = 0.02  # On these, it does not avoid a death.
_MOVE_STEPS = 4
_MIRRORED = (6, 7, 8, 3, 4, 5, 0, 1, 2, *range(9, 15))  # each action, with left and right swapped


def load(context: PolicyContext) -> Policy[Any]:
    limit = time_limit(context.env, context.distribution_mode)
    steps = min(limit, context.max_episode_length, 1000)
    return planning_policy(functools.partial(_explore, steps), context)


def _explore(max_steps: int, planner: Planner) -> Iterator[int]:
    rng, errands = planner.rng, _Errands(planner)
    chances = {
        errands.sweep: 0.66,
        errands.look: 0.1,
        errands.wander: 0.1,
        errands.climb: 0.04,
        errands.try_buttons: 0.05,
        errands.wait: 0.05,
    }
    last_errand = max_steps * rng.uniform(*_ROAMING_FRACTION)
    while planner.steps < last_errand:
        yield from [*chances][rng.choice(len(chances), p=[*chances.values()])]()
    yield from planner.win()


class _Errands:
    """The errands, each a method that yields its actions. None of them sets out to win."""

    def __init__(self, planner: Planner) -> None:
        self._planner, self._rng = planner, planner.rng
        self._estimate, self._dodges = planner.goal.estimate, planner.goal.step_value > 0
        # It needs less precision than the expert, and longer moves mean fewer decisions.
        self._moves = [move * max(1, _MOVE_STEPS // len(move)) for move in planner.goal.moves]
        self._direction = 1
        self._visits: Counter[tuple[int, int]] = Counter()

    def sweep(self) -> Iterator[int]:
        """Go on towards the level's end, or back towards its start, and turn where that stops."""
        planner, sign = self._planner, self._direction
        before = sign * self._estimate(planner.world())
        moves = self._random_moves(2 if self._dodges else 4)
        yield from self._travel(moves, lambda world: sign * self._estimate(world))
        if sign * self._estimate(planner.world()) < before + 4:
            self._direction = -sign

    def look(self) -> Iterator[int]:
        """Go up to one of the things in the level."""
        things = self._planner.world().entities(*range(256))
        x, y, *_ = things[self._rng.integers(len(things))]
        moves = self._random_moves(1)
        return self._travel(moves, lambda world: -length(world.agent.x - x, world.agent.y - y))

    def wander(self) -> Iterator[int]:
        return self._run(self._random_moves(1), self._novelty, most_steps=60)

    def climb(self) -> Iterator[int]:
        upward = [move for move in self._moves if move[0] in (LEFT_UP, UP, RIGHT_UP)]
        moves = _RandomMoves(upward or self._moves, 1, self._rng)
        return self._run(moves, lambda world: world.agent.y + self._novelty(world), most_steps=80)

    def try_buttons(self) -> Iterator[int]:
        return self._run(self._random_moves(0), lambda _: 0, most_steps=40)

    def wait(self) -> Iterator[int]:
        return self._run(_RandomMoves([(NOOP,) * 6], 1, self._rng), lambda _: 0, most_steps=30)

    def _travel(self, moves: Iterable[Move], estimate: Callable[[World], float]) -> Iterator[int]:
        """Follow the estimate, and stop early on getting no nearer."""
        before = estimate(self._planner.world())
        for step, action in enumerate(self._run(moves, estimate, most_steps=110), 1):
            yield action
            if step % 24 == 0 and before + 1 > (before := estimate(self._planner.world())):
                return

    def _run(
        self, moves: Iterable[Move], estimate: Callable[[World], float], most_steps: int
    ) -> Iterator[int]:
        planner = self._planner

        def without_straying(world: World) -> float:
            """The estimate in a game of dodging, where straying can be fatal long in advance."""
            return estimate(world) + 2 * self._estimate(world)

        goal = Goal(
            moves,
            without_straying if self._dodges else estimate,
            step_value=0.2,
            reward_value=1,
            revisit_cost=20,
            lookahead=24,
            lands=planner.goal.lands,
            max_effort=700,
            may_win=False,
            may_lose=self._rng.random() < _CARELESS_ERRANDS,
        )
        end = planner.steps + int(self._rng.integers(most_steps // 3, most_steps))
        yield from planner.pursue(goal, end - planner.steps)
        if planner.steps < end:
            yield from self._escape()

    def _escape(self) -> Iterator[int]:
        """Try the expert's moves where random ones found no safe way, or else let things happen."""
        planner, before = self._planner, self._planner.steps
        goal = replace(planner.goal, lookahead=30, max_effort=4000, may_win=self._dodges)
        yield from planner.pursue(goal, 12)
        if planner.steps == before:
            yield from (NOOP,) * 6

    def _random_moves(self, pairs: int) -> Iterable[Move]:
        return _RandomMoves(self._moves, pairs, self._rng)

    def _novelty(self, world: World) -> float:
        cell = int(world.agent.x), int(world.agent.y)
        self._visits[cell] += 1
        return 4 / math.sqrt(self._visits[cell])


@dataclass(frozen=True)
class _RandomMoves:
    """Moves drawn anew each time: some pairs that suit the game, and any action held a while."""

    known: Sequence[Move]
    pairs: int
    rng: np.random.Generator

    def __iter__(self) -> Iterator[Move]:
        action, steps, *draws = self.rng.random(2 + 2 * self.pairs).tolist()
        moves = [self.known[int(draw * len(self.known))] for draw in draws]
        yield from moves[::2]
        for move in moves[1::2]:  # Some games' own moves only lead to the right.
            yield tuple(_MIRRORED[action] for action in move)
        yield (int(action * len(_MIRRORED)),) * int(3 + 3 * steps)
