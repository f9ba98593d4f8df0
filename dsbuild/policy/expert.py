"""A CoinRun player that rehearses each level in its own engine before it moves.

It runs right and jumps at walls. When that kills it or gets it nowhere, it goes back a little,
tries a random manoeuvre there, and runs on; the longer it stays stuck, the further back it goes.
So a run has few more jumps and pauses than its level needs.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice, repeat
from typing import NamedTuple

import numpy as np

from dsbuild.engines.procgen import ProcgenEngine, Snapshot
from dsbuild.engines.procgen_state import read_world
from dsbuild.environment import Frames
from dsbuild.episode import CUT, FAILURE, SUCCESS, Ending
from dsbuild.games import LEFT, NOOP, RIGHT, RIGHT_UP, UP
from dsbuild.policy.interface import EpisodeContext, PolicyContext
from dsbuild.policy.motions import live_motion

TRIES_PER_EPISODE = 4000
_TRIES_PER_REPLAN = 100  # `epsilon` often leaves it falling to a death that no search can avert.
_TRIES_PER_CUT = 400  # what a run that is too long costs: most likely every other one is too
_PATIENCE = 45  # steps without getting further, after which a try is given up
_COIN, _WALLS = 1, (15, 16)


class _Level(NamedTuple):
    walls: bytes
    """Row by row, from the bottom."""
    width: int
    coin_x: int


@dataclass
class _State:
    episode: EpisodeContext
    level: _Level
    snapshot: Snapshot
    """The game as it was when the plan was last made."""
    planned_at: int = 0
    plan: list[int] = field(default_factory=list)
    """From the episode's first action."""
    tries_left: int = TRIES_PER_EPISODE


class Expert:
    batch_size = 1

    def __init__(self, context: PolicyContext) -> None:
        self._engine = ProcgenEngine(context.env, context.distribution_mode, context.env_options)
        self._max_length = context.max_episode_length

    def start(self, episode: EpisodeContext) -> _State:
        self._engine.reset(episode.level_seed)
        snapshot = self._engine.save()
        grid = read_world(snapshot[0]).grid
        walls = (grid == _WALLS[0]) | (grid == _WALLS[1])
        level = _Level(walls.tobytes(), grid.shape[1], int((grid == _COIN).any(axis=0).argmax()))
        return _State(episode, level, snapshot)

    def act(self, frames: Frames, states: Sequence[_State]) -> list[int]:
        return [self._next_action(state) for state in states]

    def _next_action(self, state: _State) -> int:
        executed = state.episode.actions
        now = len(executed)
        if now == len(state.plan) or executed[-1] != state.plan[now - 1]:
            self._replan(state)
        return state.plan[now]

    def _replan(self, state: _State) -> None:
        executed = [int(action) for action in state.episode.actions]
        if now := len(executed):
            self._engine.restore(state.snapshot)
            for action in executed[state.planned_at :]:
                self._engine.simulate(action)
            state.snapshot, state.planned_at = self._engine.save(), now
        search = _Search(self._engine, state, steps_left=self._max_length - now)
        tries = min(state.tries_left, _TRIES_PER_REPLAN) if now else state.tries_left
        state.plan = executed + search.run(tries, first_idea=state.plan[now:])
        state.tries_left -= search.tries


class _Search:
    """Edits one run, which starts at the state's snapshot, until it reaches the coin."""

    def __init__(self, engine: ProcgenEngine, state: _State, steps_left: int) -> None:
        self._engine, self._level, self._steps_left = engine, state.level, steps_left
        self._random: Callable[[], float] = state.episode.rng.random
        self._actions: list[int] = []
        self._snapshots = [(0, state.snapshot)]
        self.tries = 0

    def run(self, max_tries: int, first_idea: list[int]) -> list[int]:
        """The first winning run, or else the one that got furthest. Always makes one try."""
        best, record, stuck = self._actions, (False, -np.inf), 0
        idea: Iterator[int] = iter(first_idea)
        keep = 0
        while True:
            self._rewind(keep)
            ending, reached, last_hope = self._play(idea)
            self.tries += _TRIES_PER_CUT if ending is CUT else 1
            if ending is SUCCESS:
                return self._actions
            stuck = 0 if reached > record[1] + 1 else stuck + 1
            if (ending is CUT, reached) > record:
                best, record = self._actions.copy(), (ending is CUT, reached)
            if self.tries >= max_tries:
                return best
            keep = max(0, last_hope - 2 - int(self._random() ** 2 * (16 + stuck)))
            idea = self._manoeuvre()

    def _rewind(self, keep: int) -> None:
        """Go back to the game after the run's first `keep` actions."""
        del self._actions[keep:]
        while self._snapshots[-1][0] > keep:
            self._snapshots.pop()
        saved_at, snapshot = self._snapshots[-1]
        self._engine.restore(snapshot)
        for step in range(saved_at, keep):
            if step == keep - 10 and step > saved_at + 15:  # The next tries will start near here.
                self._snapshots.append((step, self._engine.save()))
            self._engine.simulate(self._actions[step])

    def _play(self, idea: Iterator[int]) -> tuple[Ending, float, int]:
        """Play the idea and run on: how it ended, how far it got, and the step when it was lost."""
        actions, simulate = self._actions, self._engine.simulate
        agent = live_motion(self._engine)
        reached, reached_at = agent[0], len(actions)
        for action in islice(chain(idea, self._run_on(agent)), self._steps_left - len(actions)):
            actions.append(action)
            if ending := simulate(action):
                return ending, reached, reached_at
            if agent[0] > reached:
                reached, reached_at = agent[0], len(actions)
            elif len(actions) > reached_at + _PATIENCE:
                return FAILURE, reached, reached_at
        return CUT, reached, reached_at

    def _run_on(self, agent: "memoryview[float]") -> Iterator[int]:
        walls, width, coin_x = self._level
        while True:
            reach = 0.6 + 2.5 * self._random()
            while True:
                ahead = min(int(agent[0] + reach), coin_x)
                if agent[3] == 0 and walls[int(agent[1]) * width + ahead]:
                    break
                yield RIGHT
            yield RIGHT_UP

    def _manoeuvre(self) -> Iterator[int]:
        """Perhaps a pause or a step back; then mostly a jump, often with braking in the air."""
        if self._random() < 0.4:
            yield from self._hold(LEFT if self._random() < 0.5 else NOOP, at_most=10)
            yield from self._hold(RIGHT, at_most=5)
        if self._random() < 0.85:
            yield RIGHT_UP if self._random() < 0.9 else UP
        if self._random() < 0.5:
            yield from self._hold(RIGHT, at_most=8)
            yield from self._hold(LEFT if self._random() < 0.6 else NOOP, at_most=12)

    def _hold(self, action: int, at_most: int) -> Iterator[int]:
        return repeat(action, int(self._random() * (at_most + 1)))
