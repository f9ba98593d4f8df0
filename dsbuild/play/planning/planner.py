"""The planner, which pursues goals by a best-first search over their moves.

It plans an episode while that is being played, in a simulator that follows the real game.

A branch is worth what it has gained so far, plus the goal's estimate for where it ends. The search
always extends the best branch. So it follows the estimate while that works, and backs up when that
leads to a death or to places where it has already been. It draws no random numbers, and among equal
moves it takes the first, so it does the same thing in the same situation.
"""

import functools
import heapq
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from numpy.random import Generator

from dsbuild.engines.procgen.simulator import SavedGame, Simulator
from dsbuild.engines.procgen.state import World
from dsbuild.spec.environment import Action
from dsbuild.spec.games import FIRE, NOOP, PROCGEN_INFO

Move: TypeAlias = tuple[int, ...]
"""A short run of actions."""

WHOLE_LEVEL = 10_000
"""A lookahead that no episode outlasts."""

_LONGEST_FALL = 40  # steps
_AXES = ({"left", "right"}, {"up", "down"})

_WIN_VALUE = 1e6
_MAX_VISITS = 25  # to one place, after which it is a dead end

FIRST_EFFORT, EFFORT_PER_STEP = 60_000, 120
"""The steps that an episode may simulate: so many to begin with, and more for each one played."""
_SAFE_STEPS = 30


@dataclass(frozen=True)
class Goal:
    """What a search is for: which moves it may make, and what makes a branch good.

    Values are in grid cells: a value of 1 is as good as being one cell nearer the target.
    """

    moves: Iterable[Move]
    """The moves to try, read anew in every state. Of two equally good ones, the first is taken."""
    estimate: Callable[[World], float]
    """How promising a state of the world is."""
    step_value: float = 1.0
    """The value of a step. Above 0, the search pushes on, and backs up only from a death or a
    penalty. Below 0, it also backs up from a detour, and so finds short ways."""
    reward_value: float = 30
    revisit_cost: float = 3
    """What a branch loses for each other one that has been extended from the same place."""
    lookahead: int = 30
    """How many steps a branch must survive before its first move is made."""
    lands: bool = False
    """Whether a move's last action is held until the agent stands again."""
    shot_steps: int = 0
    """How long a shot may take to hit. If this is not 0, shots that hit nothing are never fired."""
    damage: Callable[[World], float] | None = None
    """A measure that grows when a shot hits something without earning a reward yet."""
    max_effort: float = math.inf
    """The most steps that the search simulates for one move before it gives up."""
    may_win: bool = True
    may_lose: bool = False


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
            search = search or _Search(self._simulator, goal, self._catch_up(), self.last_action)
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


class _MoveResult(NamedTuple):
    move: Move
    """The actions that were really taken."""
    reward: float
    """The move's reward. For a shot, this includes what it is going to hit."""
    state: SavedGame
    world: World
    is_over: bool
    is_won: bool


def _try_moves(
    simulator: Simulator, state: SavedGame, goal: Goal, held: int
) -> Iterator[_MoveResult]:
    """The useful moves' results. Of moves that do the same, the cheapest after `held` is kept."""

    @functools.cache
    def hits_without_firing(steps: int) -> float:
        simulator.restore(state)
        return _await_hits(simulator, goal, steps)

    seen = set()
    for planned in sorted(goal.moves, key=lambda move: _button_cost(held, move[0])):
        simulator.restore(state)
        reward, move = _land(simulator, planned) if goal.lands else _run(simulator, planned)
        is_over, is_won = simulator.is_over, simulator.is_won
        if is_over and not (goal.may_win if is_won else goal.may_lose):
            continue
        after = simulator.save()
        world = World(after.game)
        if (effect := (world.entity_bytes, len(move))) in seen:
            continue  # An earlier move does the same, so this one's buttons do nothing.
        seen.add(effect)
        if goal.shot_steps and max(move) >= FIRE and not is_over:
            hits = reward + _await_hits(simulator, goal, goal.shot_steps)
            if hits == reward + (goal.damage(world) if goal.damage else 0):
                continue  # Most shots hit nothing at all, which is quicker to see.
            if (gained := hits - hits_without_firing(len(move) + goal.shot_steps)) <= 0:
                continue
            reward += gained
        yield _MoveResult(move, reward, after, world, is_over, is_won)


@functools.cache
def _button_cost(before: int, action: int) -> float:
    """The cost of an action's buttons, which keeps the planner from twitching.

    It is a little for each button held, more for a new one, and most for turning straight back.
    """
    held, pressed = _buttons(before), _buttons(action)
    turns = sum(axis <= held | pressed for axis in _AXES)
    return 0.03 * len(pressed) + 0.1 * len(pressed - held) + 0.5 * turns


def _buttons(action: int) -> set[str]:
    return set(PROCGEN_INFO.action_names[action].split("+")) - {"noop"}


def _run(simulator: Simulator, move: Move) -> tuple[float, Move]:
    reward, steps = simulator.run(move)
    return reward, move[:steps]


def _land(simulator: Simulator, move: Move) -> tuple[float, Move]:
    agent = simulator.game.motion()

    def until_it_stands() -> Iterator[int]:
        for _ in range(_LONGEST_FALL):
            height = agent[1]
            yield move[-1]
            if agent[1] == height:
                return

    reward, steps = simulator.run(itertools.chain(move[:-1], until_it_stands()))
    return reward, (move + move[-1:] * _LONGEST_FALL)[:steps]


def _await_hits(simulator: Simulator, goal: Goal, steps: int) -> float:
    """The reward and the damage that come about if nothing more is done."""
    reward, _ = simulator.run(itertools.repeat(NOOP, steps))
    return reward + goal.damage(simulator.world()) if goal.damage else reward


@dataclass(slots=True, eq=False)
class _Node:
    parent: "_Node | None"
    move: Move
    steps: int = 0
    gain: float = 0
    value: float = 0
    place: tuple[int, ...] = ()
    """A key that is equal for branches that have much the same future."""
    is_over: bool = False
    state: SavedGame | None = None
    """The state at its end. Until a branch is extended, only the best of its siblings keeps one."""
    visits: int = 0
    """The visits to its place when it was last put in the queue."""


class _Search:
    """A search that keeps its branches from one move to the next, so each move adds only a few."""

    def __init__(
        self, simulator: Simulator, goal: Goal, state: SavedGame, last_action: int
    ) -> None:
        self._simulator, self._goal = simulator, goal
        self._root = _Node(None, (last_action,), state=state)
        self._queue: list[tuple[float, int, _Node]] = []
        self._order = itertools.count()
        self._visits: Counter[tuple[int, ...]] = Counter()
        self._extend(self._root)

    def next_move(self, effort: int) -> Move | None:
        """The move to make now, after simulating about `effort` steps at most.

        The next call assumes that it was made. None means that it found no acceptable move.
        """
        branch = self._best_branch(effort)
        if branch is None:
            return None
        while branch.parent and branch.parent is not self._root:
            branch = branch.parent
        self._root = branch
        return branch.move

    def _best_branch(self, effort: int) -> _Node | None:
        """The best branch that is long enough, or else the best one when the effort is spent."""
        queue, horizon = self._queue, self._root.steps + self._goal.lookahead
        before = self._simulator.effort
        while queue and (spent := self._simulator.effort - before) < self._goal.max_effort:
            branch = queue[0][2]
            is_ready = branch.is_over or branch.steps >= horizon
            if branch.visits > _MAX_VISITS or not self._is_ahead(branch):
                heapq.heappop(queue)
            elif branch.visits < self._visits[branch.place] and not branch.is_over:
                self._push(heapq.heappop(queue)[2])
            elif branch is not self._root and (is_ready or spent >= effort):
                return branch
            else:
                self._extend(heapq.heappop(queue)[2])
        return None

    def _is_ahead(self, branch: _Node) -> bool:
        """Whether the branch starts with the moves that have been made."""
        while branch.parent and branch.steps > self._root.steps:
            branch = branch.parent
        return branch is self._root

    def _extend(self, branch: _Node) -> None:
        if branch.state is None:
            assert branch.parent and branch.parent.state
            self._simulator.restore(branch.parent.state)
            self._simulator.run(branch.move)
            branch.state = self._simulator.save()
        self._visits[branch.place] += 1
        results = _try_moves(self._simulator, branch.state, self._goal, branch.move[-1])
        children = [self._grow(branch, result) for result in results]
        best = max(children, key=lambda child: child.value, default=None)
        for child in children:
            child.state = child.state if child is best else None
            self._push(child)

    def _grow(self, parent: _Node, result: _MoveResult) -> _Node:
        goal, move, agent = self._goal, result.move, result.world.agent
        steps = parent.steps + len(move)
        gain = parent.gain + goal.reward_value * result.reward + goal.step_value * len(move)
        gain -= _button_cost(parent.move[-1], move[0])
        value = gain + (_WIN_VALUE if result.is_won else goal.estimate(result.world))
        # Where steps are a gain, as in a game of dodging, being somewhere later is no revisit.
        time = steps if goal.step_value > 0 else 0
        place = int(2 * agent.x), int(2 * agent.y), round(2 * agent.rotation), time
        return _Node(parent, move, steps, gain, value, place, result.is_over, result.state)

    def _push(self, branch: _Node) -> None:
        branch.visits = 0 if branch.is_over else self._visits[branch.place]
        # Rounding makes moves that are equally good tie, so that their order decides.
        value = round(branch.value - branch.visits * self._goal.revisit_cost, 3)
        heapq.heappush(self._queue, (-value, next(self._order), branch))
