"""State features: what is on CoinRun's screen, read from the game's state instead of its pixels.

They sample the terrain every half tile, from behind the agent to the screen's edge, and again
wherever the agent might land. They hold little that the frames don't show, so a student can learn
to act as its teacher does.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dsbuild.engines.procgen.engine import ProcgenEngine
from dsbuild.engines.procgen.state import WorldArrays, read_world
from policies.ppo.landings import NUM_LANDINGS, WORLD_SIDE, Floats, flat_columns, predict_landings

_COIN, _SAW, _ENEMY, _WALL_TOP, _LAVA_TOP, _CRATE = 1, 2, 5, 16, 18, 20
_AGENT_HALF_HEIGHT = 0.5787
AROUND_AGENT = np.arange(-4, 14, dtype=np.float32) / 2
_AROUND_LANDING = np.arange(-2, 3, dtype=np.float32) / 2
LOWEST, HIGHEST = -5.5, 4.5  # the ground that is in view, in tiles from the agent's feet
_VX_NOISE, _VY_NOISE = 0.04, 0.1  # The student sees velocity only roughly, from two frames.

HEIGHT_UNIT, TERRAIN_ROWS = 3, 6
NUM_FEATURES = TERRAIN_ROWS * len(AROUND_AGENT) + 3 + NUM_LANDINGS * (2 + 3 * len(_AROUND_LANDING))


class FeatureReader:
    """Reads the features of several engines at once."""

    def __init__(self, engines: Sequence[ProcgenEngine], rng: np.random.Generator) -> None:
        self._engines, self._rng = engines, rng
        self._columns = np.zeros((4, len(engines), WORLD_SIDE), np.float32)
        self._agents = [memoryview(b"").cast("f")] * len(engines)
        self._enemies: list[list[memoryview[float]]] = [[] for _ in engines]

    def start_level(self, slot: int) -> None:
        """Read the level of this slot's engine. Call it after every reset."""
        engine = self._engines[slot]
        world = read_world(engine.save()[0])
        self._columns[:, slot] = _columns(world)
        enemies = np.flatnonzero(world.entities["type"] == _ENEMY).tolist()
        self._agents[slot] = engine.game.motion()
        self._enemies[slot] = [engine.game.motion(enemy) for enemy in enemies]

    def read(self) -> tuple[Floats, Floats]:
        """The features, `(N, NUM_FEATURES)`, and each agent's distance to its coin in tiles."""
        x, y, vx, vy = _as_motions(self._agents).T[..., None]
        feet, standing = y - _AGENT_HALF_HEIGHT, vy == 0
        vx_error, vy_error = self._rng.standard_normal((2, *x.shape), np.float32)
        vx, vy = vx + _VX_NOISE * vx_error, vy + _VY_NOISE * vy_error * ~standing

        ground, crates, hazard, coin = self._sample(x + AROUND_AGENT)
        enemy, heading = self._enemies_at(x + AROUND_AGENT, steps_ahead=np.float32(0))
        height = ground - feet
        in_view = (height > LOWEST - 1) & (height < HIGHEST)
        parts = (
            np.clip(height, LOWEST, HIGHEST) / HEIGHT_UNIT,
            (crates > 0) * np.clip(height + crates - LOWEST, 0, 10) / 5,
            *(2 * row * in_view for row in (hazard, coin, enemy, heading)),
            *(4 * vx, 1.5 * vy, standing),
            *self._landings(x, feet, vx, vy, standing),
        )
        to_coin = self._columns[3].argmax(axis=1).astype(np.float32) - x[:, 0]
        return np.concatenate(parts, axis=1, dtype=np.float32), to_coin

    def _landings(
        self, x: Floats, feet: Floats, vx: Floats, vy: Floats, standing: NDArray[np.bool_]
    ) -> list[Floats]:
        """Features of each predicted landing: its position, and the terrain and enemies there."""
        end_x, end_y, steps = predict_landings(
            self._columns[0], self._columns[1], x, feet, vx, vy, standing
        )
        spots = np.add.outer(end_x, _AROUND_LANDING).reshape(len(x), -1)
        spot_y, spot_steps = (row.repeat(len(_AROUND_LANDING), axis=1) for row in (end_y, steps))
        ground, _, hazard, _ = self._sample(spots)
        enemy, _ = self._enemies_at(spots, spot_steps)
        in_view = (spots - x < AROUND_AGENT[-1] + 0.5) & (ground - feet > LOWEST - 1)
        return [
            (end_x - x) / 4,
            np.clip(end_y - feet, LOWEST, HIGHEST) / HEIGHT_UNIT,
            np.clip(ground - spot_y, -2, 2) / 2 * in_view,
            2 * hazard * in_view,
            2 * enemy * in_view,
        ]

    def _sample(self, spots: Floats) -> Floats:
        return self._columns.reshape(4, -1).take(flat_columns(spots), axis=1)

    def _enemies_at(self, spots: Floats, steps_ahead: Floats | np.float32) -> Floats:
        """Whether an enemy that walks straight on is at each spot, and its heading."""
        motions = _as_motions([enemy for level in self._enemies for enemy in level])
        slots = np.repeat(np.arange(len(spots)), [len(level) for level in self._enemies])
        on_top = motions[:, 1] > self._columns[0, slots, motions[:, 0].astype(np.intp)]
        slots, (x, _, vx, _) = slots[on_top], motions[on_top].T[..., None]
        future_x = x + vx * np.broadcast_to(steps_ahead, spots.shape)[slots]
        enemies, samples = np.nonzero(np.abs(future_x - spots[slots]) < 0.5)
        rows = np.zeros((2, *spots.shape), np.float32)
        rows[0, slots[enemies], samples] = 1
        rows[1, slots[enemies], samples] = np.sign(vx[enemies, 0])
        return rows


def _columns(world: WorldArrays) -> Floats:
    """Each column's ground height, crate count, hazard flag and coin flag, `(4, WORLD_SIDE)`."""
    grid, entities = world.grid, world.entities
    surface = (grid == _WALL_TOP) | (grid == _LAVA_TOP)
    ground = WORLD_SIDE - surface[::-1].argmax(axis=0)
    ground[0] = WORLD_SIDE
    hazard = grid[ground - 1, np.arange(WORLD_SIDE)] == _LAVA_TOP
    x = entities["x"].astype(np.intp)
    hazard[x[(entities["type"] == _SAW) & (entities["y"] > ground[x])]] = True
    crates = np.bincount(x[entities["type"] == _CRATE], minlength=WORLD_SIDE)
    return np.array([ground, crates, hazard, (grid == _COIN).any(axis=0)], np.float32)


def _as_motions(views: "list[memoryview[float]]") -> Floats:
    return np.frombuffer(b"".join(views), np.float32).reshape(-1, 4)
