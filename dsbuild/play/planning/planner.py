"""Plans an episode while it is being played, in a simulator that follows the real game."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from numpy.random import Generator

from dsbuild.engines.procgen.simulator import SavedGame, Simulator
from dsbuild.engines.procgen.state import World
from dsbuild.play.planning.search import WHOLE_LEVEL, Goal, Search
from dsbuild.spec.environment import Action
from dsbuild.spec.games import NOOP

FIRST_EFFORT, EFFORT_PER_STEP = 60_000, 120
"""The steps that an episode may simulate: so many to begin with, and more for each one played."""
_SAFE_STEPS = 30


class Planner:
    """One episode's planner. Its generators expect each action to be taken before the next.

    `taken` is the live list of the episode's actions.
    """

    def __init__(
        self, simulator: Simulator, goal: Goal, level: int, taken: Sequence[Action], rng: Generator
    ) -> None:
        self.goal, self.rng = goal, rng
        """The game's own goal, which is to win, and the episode's random generator."""
        self._simulator, self._actions = simulator, taken
        self._state, self._state_steps = simulator.start(level), 0
        self._effort_before = simulator.effort

    @property
    def steps(self) -> int:
        return len(self._actions)

    @property
    def last_action(self) -> int:
        return int(self._actions[-1]) if self._actions else NOOP

    def world(self) -> World:
        return World(self._catch_up().game)

    def win(self, steps: int = WHOLE_LEVEL) -> Iterator[int]:
        """Pursue the game's own goal for about so many steps, even when that is hopeless."""
        end = self.steps + steps
        goal = replace(self.goal, lookahead=min(self.goal.lookahead, steps + _SAFE_STEPS))
        while self.steps < end:
            yield from self.pursue(goal, end - self.steps)
            if self.steps < end:
                yield NOOP

    def pursue(self, goal: Goal, steps: int) -> Iterator[int]:
        """Make the goal's best moves for about so many steps, or until every move ends badly."""
        end, search = self.steps + steps, None
        while self.steps < end:
            search = search or Search(self._simulator, goal, self._catch_up(), self.last_action)
            spent = self._simulator.effort - self._effort_before
            move = search.next_move(FIRST_EFFORT + EFFORT_PER_STEP * self.steps - spent)
            if move is None:
                return
            for action in move:
                yield action
                if self.last_action != action:  # `epsilon` has overruled it.
                    search = None
                    break

    def _catch_up(self) -> SavedGame:
        self._simulator.restore(self._state)
        self._simulator.run(map(int, self._actions[self._state_steps :]))
        self._state, self._state_steps = self._simulator.save(), self.steps
        return self._state
