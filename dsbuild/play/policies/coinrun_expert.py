"""A CoinRun player that searches for a winning run in its own engine, then plays it.

It runs right and jumps at whatever is in its way. When that kills it or gets it nowhere, it goes
back a little, tries a random manoeuvre there, and runs on; the longer it stays stuck, the further
back it goes. So a run has few more jumps and pauses than its level needs.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np

from dsbuild.engines.procgen.engine import ProcgenEngine, Snapshot
from dsbuild.engines.procgen.state import read_world
from dsbuild.play.policies.interface import EpisodeContext, PolicyContext
from dsbuild.spec.environment import Frames
from dsbuild.spec.episode import CUT, FAILURE, SUCCESS, Ending
from dsbuild.spec.games import LEFT, NOOP, RIGHT, RIGHT_UP, UP

TRIES_PER_EPISODE = 4000
_TRIES_PER_REPLAN = 100  # Few, because a random action often makes death unavoidable.
# A try that reaches `max_episode_length` counts as this many, as later ones will likely do so too.
_TRIES_PER_CUT = 400
_MAX_STALLED_STEPS = 45  # A try is given up after this many steps without getting further.
_IDLE_JUMP_CHANCE = 0.03  # Without it, the runs through a simple level would be all alike.
_COIN, _SAW, _ENEMY, _WALLS, _LAVA = 1, 2, 5, (15, 16), 17


class _Level(NamedTuple):
    obstacles: bytes
    """Whether each cell calls for a jump: row by row, from the bottom."""
    width: int
    coin_x: int


@dataclass
class _ExpertState:
    episode: EpisodeContext
    level: _Level
    snapshot: Snapshot
    """The game as it was when the plan was last made."""
    planned_at: int = 0
    plan: list[int] = field(default_factory=list)
    """All of the episode's actions: those executed, then those planned."""
    tries: int = 0


class CoinrunExpert:
    batch_size = 1

    def __init__(self, context: PolicyContext) -> None:
        self._engine = ProcgenEngine(context.env, context.distribution_mode, context.env_options)
        self._max_length = context.max_episode_length

    def start(self, episode: EpisodeContext) -> _ExpertState:
        self._engine.start(episode.level_seed)
        return _ExpertState(episode, *_prepare_level(self._engine.save()))

    def act(self, frames: Frames, states: Sequence[_ExpertState]) -> list[int]:
        return [self._next_action(state) for state in states]

    def _next_action(self, state: _ExpertState) -> int:
        executed = state.episode.actions
        now = len(executed)
        if now == len(state.plan) or executed[-1] != state.plan[now - 1]:
            self._replan(state)
        return state.plan[now]

    def _replan(self, state: _ExpertState) -> None:
        executed = [int(action) for action in state.episode.actions]
        if now := len(executed):
            self._engine.restore(state.snapshot)
            for action in executed[state.planned_at :]:
                self._engine.act(action)
            state.snapshot, state.planned_at = self._engine.save(), now
        search = _LocalSearch(self._engine, state, steps_left=self._max_length - now)
        tries_left = TRIES_PER_EPISODE - state.tries
        tries = min(tries_left, _TRIES_PER_REPLAN) if now else tries_left
        state.plan = executed + search.run(tries, initial_actions=state.plan[now:])
        state.tries += search.tries


def _prepare_level(snapshot: Snapshot) -> tuple[_Level, Snapshot]:
    """The level's obstacles, and a snapshot to search in, where pits full of enemies are lava.

    Such pits are as deadly as lava, and the enemies' trails make each step ten times slower.
    """
    state = bytearray(snapshot[0])
    world = read_world(state)
    grid, entities = world.grid, world.entities
    columns, rows = entities["x"].astype(int), entities["y"].astype(int)
    on_floor = (entities["type"] == _ENEMY) & (rows == 1)
    for entity in np.flatnonzero(on_floor[1:] & on_floor[:-1] & (np.diff(columns) == 1)):
        grid[1, columns[entity : entity + 2]] = _LAVA
        entities["y"][entity : entity + 2] = -10  # The game erases whatever is out of bounds.

    walls = (grid == _WALLS[0]) | (grid == _WALLS[1])
    obstacles = walls.copy()
    saws = entities["type"] == _SAW
    obstacles[rows[saws], columns[saws]] = True
    deadly = (grid[1] == _LAVA) | (grid[1] == _LAVA + 1) | (obstacles[1] & ~walls[1])
    obstacles[2:] |= deadly & ~walls[1:-1]  # the air above pits
    coin_x = int((grid == _COIN).any(axis=0).argmax())
    return _Level(obstacles.tobytes(), grid.shape[1], coin_x), (bytes(state), snapshot[1])


@dataclass
class _Playthrough:
    actions: list[int]
    ground_steps: list[tuple[int, float]]
    """The step number and x of each step on which the agent stood on something."""
    snapshots: list[tuple[int, Snapshot]]
    reached: float = 0
    """The run's score: the largest x stood at, plus a bonus for a win or for surviving."""
    ending: Ending = FAILURE


class _LocalSearch:
    """A randomised local search for a run from the state's snapshot to the coin."""

    def __init__(self, engine: ProcgenEngine, state: _ExpertState, steps_left: int) -> None:
        self._engine, self._level, self._steps_left = engine, state.level, steps_left
        self._random: Callable[[], float] = state.episode.rng.random
        self._start = _Playthrough([], [(0, 0)], [(0, state.snapshot)])
        self.tries = 0

    def run(self, max_tries: int, initial_actions: list[int]) -> list[int]:
        """The first winning run, or else the one that got furthest. Always makes one try."""
        best = current = self._rollout(self._start, 0, initial_actions)
        stuck = 0
        while best.ending is not SUCCESS and self.tries < max_tries:
            run = self._rollout(
                current, self._branch_step(current, stuck), self._random_manoeuvre()
            )
            stuck = 0 if run.reached > best.reached + 1 else stuck + 1
            # Accepting a setback now and then gets it out of dead ends.
            if run.reached >= current.reached - (stuck + 10) / 20 * self._random() ** 2:
                current = run
            if run.reached > best.reached:
                best = run
        return best.actions

    def _branch_step(self, run: _Playthrough, stuck: int) -> int:
        """The step at which to leave `run`: mostly on the ground, where actions matter most."""
        back = int(self._random() ** 2 * (6 + 0.3 * stuck))
        step, _ = run.ground_steps[max(0, len(run.ground_steps) - 1 - back)]
        if self._random() < 0.3:
            step = max(0, step + int(self._random() * 16) - 10)
        return min(step, len(run.actions) - 1)

    def _rollout(self, parent: _Playthrough, keep: int, new_actions: Iterable[int]) -> _Playthrough:
        """A run of the parent's first `keep` actions, then `new_actions`, then running right."""
        run = self._rewind(parent, keep)
        actions, act = run.actions, self._engine.act
        agent = self._engine.game.motion()
        run.reached, deadline = run.ground_steps[-1][1], keep + _MAX_STALLED_STEPS
        for action in chain(new_actions, self._run_right(agent)):
            actions.append(action)
            ending = act(action)[1] or (CUT if len(actions) == self._steps_left else None)
            if ending or len(actions) > deadline:
                run.ending = ending or FAILURE
                break
            if agent[3] == 0:
                run.ground_steps.append((len(actions), agent[0]))
                if agent[0] > run.reached:
                    run.reached, deadline = agent[0], len(actions) + _MAX_STALLED_STEPS
        run.reached += {SUCCESS: 2, CUT: 1}.get(run.ending, 0) * self._level.width
        self.tries += _TRIES_PER_CUT if run.ending is CUT else 1
        return run

    def _rewind(self, parent: _Playthrough, keep: int) -> _Playthrough:
        saved_at, snapshot = max(saved for saved in parent.snapshots if saved[0] <= keep)
        self._engine.restore(snapshot)
        for step in range(saved_at, keep):
            if step == keep - 4 and step > saved_at + 12:  # Later tries often branch near here.
                parent.snapshots.append((step, self._engine.save()))
            self._engine.act(parent.actions[step])
        return _Playthrough(
            parent.actions[:keep],
            [ground_step for ground_step in parent.ground_steps if ground_step[0] <= keep],
            [saved for saved in parent.snapshots if saved[0] <= keep],
        )

    def _run_right(self, agent: "memoryview[float]") -> Iterator[int]:
        obstacles, width, coin_x = self._level
        while True:
            reach = 0.6 + 2 * self._random()
            while True:
                x, y, _, vy = agent
                row, last = int(y) * width, min(int(x + reach), coin_x)
                blocked = any(obstacles[row + int(x) : row + last + 1])
                if vy == 0 and (blocked or self._random() < _IDLE_JUMP_CHANCE):
                    break
                yield RIGHT
            yield RIGHT_UP

    def _random_manoeuvre(self) -> Iterator[int]:
        """Random actions: perhaps a pause or a step back, then mostly a jump, often braked."""
        if self._random() < 0.4:
            yield from self._repeat_randomly(LEFT if self._random() < 0.5 else NOOP, at_most=10)
            yield from self._repeat_randomly(RIGHT, at_most=5)
        if self._random() < 0.85:
            yield RIGHT_UP if self._random() < 0.9 else UP
        if self._random() < 0.5:
            yield from self._repeat_randomly(RIGHT, at_most=8)
            yield from self._repeat_randomly(LEFT if self._random() < 0.6 else NOOP, at_most=12)

    def _repeat_randomly(self, action: int, at_most: int) -> Iterator[int]:
        return repeat(action, int(self._random() * (at_most + 1)))
