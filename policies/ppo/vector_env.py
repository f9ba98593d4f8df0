"""A vectorised environment: many hard CoinRun levels of the train range, stepped together."""

from collections import deque
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dsbuild.engines.procgen.engine import ProcgenEngine
from dsbuild.spec.environment import Frames
from dsbuild.spec.episode import SUCCESS
from dsbuild.spec.levels import LEVEL_RANGES
from policies.ppo.features import FeatureReader
from policies.ppo.landings import Floats
from policies.ppo.patches import to_patches

MOVES = (1, 2, 4, 5, 7, 8)
"""Left, still and right, each with and without a jump. No level needs the other nine actions."""

MAX_EPISODE_STEPS = 300
"""Steps after which an episode counts as lost."""

_RETRY_CHANCE = 0.75  # Lost levels are replayed, because there is most to learn from them.


class Observation(NamedTuple):
    patches: Frames
    """The previous and the current frame, as patches. Empty unless `draw` is set."""
    features: Floats
    progress: Floats
    """The distance left and the time spent, both scaled, `(N, 2)`. Only the critic reads it."""


class VectorEnv:
    def __init__(self, size: int, rng: np.random.Generator, *, draw: bool) -> None:
        self._rng, self._draw = rng, draw
        self._engines = [ProcgenEngine() for _ in range(size)]
        self._features = FeatureReader(self._engines, rng)
        self._frames = np.zeros((size, 2 if draw else 0, 64, 64, 3), np.uint8)
        self._steps = np.zeros(size, np.int64)
        self._retrying = [False] * size
        self.recent_results: deque[tuple[bool, int]] = deque(maxlen=4000)
        """`(won, steps)` of the latest episodes, without the retries of lost levels."""
        for slot in range(size):
            self._start(slot, retry=False)

    def observe(self) -> Observation:
        features, to_coin = self._features.read()
        progress = np.stack(
            [to_coin / 20, self._steps / MAX_EPISODE_STEPS], axis=1, dtype=np.float32
        )
        return Observation(to_patches(self._frames), features, progress)

    def step(self, moves: NDArray[np.int64]) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Play indices into `MOVES`. Returns `(won, ended)`, each `(N,)`. Ended games restart."""
        turns = zip(self._engines, np.take(MOVES, moves).tolist(), strict=True)
        if self._draw:
            endings = []
            for frames, (engine, action) in zip(self._frames, turns, strict=True):
                frames[0] = frames[1]
                frames[1], _, ending = engine.step(action)
                endings.append(ending)
        else:
            endings = [engine.act(action)[1] for engine, action in turns]

        self._steps += 1
        won = np.array([ending is SUCCESS for ending in endings])
        ended = np.array([ending is not None for ending in endings]) | (
            self._steps >= MAX_EPISODE_STEPS
        )
        for slot in np.flatnonzero(ended).tolist():
            if not self._retrying[slot]:
                self.recent_results.append((won[slot], self._steps[slot]))
            self._start(slot, retry=not won[slot] and self._rng.random() < _RETRY_CHANCE)
        return won, ended

    def _start(self, slot: int, *, retry: bool) -> None:
        engine = self._engines[slot]
        level_seed = engine.level_seed if retry else self._new_level()
        self._frames[slot] = engine.reset(level_seed)
        self._features.start_level(slot)
        self._steps[slot], self._retrying[slot] = 0, retry

    def _new_level(self) -> int:
        levels = LEVEL_RANGES["train"]
        return levels[self._rng.integers(len(levels))]
