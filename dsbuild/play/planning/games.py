"""What the planner knows about each game: its moves, and how promising a state of its world is.

The numbers that name entities and cells are those of the game's source.
"""

import functools
import math
from collections.abc import Callable, Iterable

from dsbuild.engines.procgen.state import Grid, World
from dsbuild.play.planning.planner import WHOLE_LEVEL, Goal, Move
from dsbuild.play.planning.routes import UNREACHABLE, cells_at, cells_of, distance, flood, length
from dsbuild.spec.games import (
    DOWN,
    FIRE,
    LEFT,
    LEFT_DOWN,
    LEFT_UP,
    NOOP,
    RIGHT,
    RIGHT_DOWN,
    RIGHT_UP,
    UP,
)

_SPACE = 100
_STRAIGHT = (RIGHT, UP, LEFT, DOWN)
_ANY_WAY = (NOOP, *_STRAIGHT, RIGHT_UP, LEFT_UP, RIGHT_DOWN, LEFT_DOWN)
_SIDEWAYS = (NOOP, RIGHT, LEFT)


def _hold(actions: Iterable[int], steps: int) -> list[Move]:
    return [(action,) * steps for action in actions]


def _tap(actions: Iterable[int]) -> list[Move]:
    """Single presses: for shots, and for the fine adjustments that narrow gaps need."""
    return [(action, NOOP) for action in actions]


def _jumps(ways: Iterable[tuple[int, int]], turns: Iterable[int]) -> list[Move]:
    """Jump one way, and after some steps steer another. "Up" is the next action after each way."""
    return [(a + 1, *[a] * (0 if a == b else steps), b) for a, b in ways for steps in turns]


def _to(world: World, grid: Grid, free: int, targets: int) -> float:
    return distance(grid, free, targets, world.agent.x, world.agent.y)


def _bigfish(world: World) -> float:
    """Go to meet the smaller fish that can be met soonest."""
    agent, speed = world.agent, 0.4
    best = 25 + 0.3 * max(0, length(agent.x - 10, agent.y - 10) - 4)
    for fish in world.entities(2):
        dx, dy = fish.x - agent.x, abs(fish.y - agent.y)
        closing = speed - fish.vx if dx > 0 else speed + fish.vx
        steps = max(abs(dx) / max(closing, 0.01), dy / speed)
        if fish.rx <= agent.rx and 0 < fish.x + steps * fish.vx < 20:
            best = min(best, speed * steps + 0.3 * dy)
    return -best


def _bossfight(world: World) -> float:
    """Stay low, under the boss."""
    agent, [boss] = world.agent, world.entities(2)
    return -0.5 * max(0, abs(agent.x - boss.x - 5 * boss.vx) - 1.5) - 0.5 * max(0, agent.y - 3)


def _caveflyer(world: World) -> float:
    """Fly up to each red target and face it, and then fly to the exit."""
    agent, grid, targets = world.agent, world.grid, world.entities(3)
    free, goals = cells_of(grid, _SPACE), cells_at(grid, targets or world.entities(1))
    here = _to(world, grid, free, goals)
    nose = agent.x + math.sin(agent.rotation), agent.y + math.cos(agent.rotation)
    ahead = min(distance(grid, free, goals, *nose) - here, 1.5)
    if targets and here < 6:
        near = min(targets, key=lambda target: length(target.x - agent.x, target.y - agent.y))
        bearing = math.atan2(near.x - agent.x, near.y - agent.y) - agent.rotation
        here, ahead = max(here, 3), abs(math.remainder(bearing, math.tau)) - 1
    return -here - 1.5 * ahead - 200 * len(targets)


def _chaser(world: World) -> float:
    grid = world.grid
    orbs = cells_of(grid, 1002) | cells_at(grid, world.entities(2))
    return -_to(world, grid, cells_of(grid, _SPACE, 1002), orbs)


def _climber(world: World) -> float:
    """Take the coins from the bottom up, by way of an end of each next platform."""
    agent, grid = world.agent, world.grid
    coin = next(iter(world.entities(1)), agent)
    x = coin.x
    if coin.y > agent.y + 1:
        above = grid.cells.find(16, (int(agent.y) + 1) * grid.width)
        row = grid.cells[above - above % grid.width :][: grid.width]
        ends = [x for x in (row.find(16) - 1, row.rfind(16) + 2) if 1 <= x < grid.width]
        x = min(ends, key=lambda x: abs(x - agent.x), default=x)
    return -abs(coin.y - agent.y) * 2 - 0.5 * abs(x - agent.x)


def _coinrun(world: World) -> float:
    grid = world.grid
    row, column = divmod(grid.cells.index(1), grid.width)
    return -abs(column + 0.5 - world.agent.x) - 0.1 * abs(row - world.agent.y)


def _dodgeball(world: World) -> float:
    """Walk towards the nearest enemy, around the lava, and in the end to the door."""
    agent, enemies = world.agent, world.entities(4)
    lava = tuple((wall.x, wall.y, wall.rx, wall.ry) for wall in world.entities(1))
    side = 2 * world.grid.width  # The gaps are narrow, so it needs half cells.
    free = _clear_of(lava, side, agent.rx)
    targets = 0
    for target in enemies or world.entities(5):
        targets |= 1 << int(2 * target.y) * side + int(2 * target.x)
    return -distance(Grid(b"", side), free, targets, 2 * agent.x, 2 * agent.y) / 2


@functools.lru_cache(1)
def _clear_of(walls: tuple[tuple[float, ...], ...], side: int, radius: float) -> int:
    """The half cells of a square grid that are further than `radius` from every wall."""
    free = (1 << side * side) - 1
    for x, y, rx, ry in walls:
        columns, rows = (
            [n for n in range(side) if abs(n / 2 + 0.25 - c) < r + radius]
            for c, r in ((x, rx), (y, ry))
        )
        free &= ~sum(1 << row * side + column for row in rows for column in columns)
    return free


def _fruitbot(world: World) -> float:
    """Line up with the next lock, or with a fruit that there is time for, or else with the gap."""
    agent, sideways = world.agent, 4.2  # cells that it can move aside for each cell that it rises
    ahead = [thing for thing in world.entities(1, 7, 11) if thing.y + thing.ry + 0.5 > agent.y]
    walls = [wall for wall in ahead if wall.type == 1]  # two for each gap, from the bottom up
    left, right = (walls[0].x + walls[0].rx, walls[1].x - walls[1].rx) if walls else (0, 20)
    wall_y, gap = walls[0].y if walls else 99, (left + right) / 2
    slack = (right - left) / 2 - 0.7
    if locks := [lock.x for lock in ahead if lock.type == 11 and lock.y < wall_y]:
        wall_y, gap, slack = wall_y - 1.5, locks[0], 0.2
    fruits = [
        (fruit.y, fruit.x, 0.5)
        for fruit in ahead
        if fruit.type == 7
        and abs(fruit.x - agent.x) < 1 + sideways * (fruit.y + 0.7 - agent.y)
        and abs(fruit.x - gap) < slack + 0.5 + sideways * max(0, wall_y - fruit.y - 0.3)
    ]
    _, x, slack = min([*fruits, (wall_y, gap, slack)])
    return -0.5 * max(0, abs(agent.x - x) - slack) + 15 * any(y < wall_y for y, _, _ in fruits)


def _heist(world: World) -> float:
    """Go to the nearest key, or to the gem, without passing a door whose key is still there."""
    grid, keys = world.grid, world.entities(2)
    locked = [door for door in world.entities(1) if any(key.theme == door.theme for key in keys)]
    free = cells_of(grid, _SPACE) & ~cells_at(grid, locked)
    return -_to(world, grid, free, cells_at(grid, keys + world.entities(9))) - 300 * len(keys)


def _jumper(world: World) -> float:
    grid = world.grid
    return -_to(world, grid, cells_of(grid, _SPACE), cells_at(grid, world.entities(1)))


def _leaper(world: World) -> float:
    return world.agent.y


def _maze(world: World) -> float:
    grid = world.grid
    return -_to(world, grid, cells_of(grid, _SPACE), cells_of(grid, 2))


def _miner(world: World) -> float:
    """Go to the nearest diamond, and in the end to the exit, and wall none of them in."""
    grid, agent = world.grid, world.agent
    diamonds, door = cells_of(grid, 2, 4), cells_at(grid, world.entities(6))
    free, targets = cells_of(grid, _SPACE, 2, 4, 9), diamonds or door
    walled_in = (diamonds | door) & ~flood(grid.width, free, cells_at(grid, [agent]))[-1]
    if (way := _to(world, grid, free, targets)) == UNREACHABLE:
        way = _to(world, grid, free | cells_of(grid, 1, 3), targets)
    return -way - 150 * walled_in.bit_count()


def _ninja(world: World) -> float:
    agent, [mushroom] = world.agent, world.entities(1)
    return -abs(mushroom.x - agent.x) - 0.1 * abs(mushroom.y - agent.y)


def _plunder(world: World) -> float:
    """Wait under the place that the next ship of the pictured kind will have reached."""
    agent, [legend] = world.agent, world.entities(2)
    ships = [ship for ship in world.entities(7) if ship.theme == legend.theme]
    places = [ship.x + ship.vx * (ship.y - agent.y) for ship in ships]
    gaps = [abs(x - agent.x) for x in places if 4.5 < x < 19.5]
    return -0.3 * max(0, min(gaps) - 0.5) if gaps else -0.1 * max(0, abs(agent.x - 12) - 3)


def _starpilot(world: World) -> float:
    """Keep to the left, level with the nearest enemy that is still ahead."""
    agent = world.agent
    ahead = [enemy for enemy in world.entities(4, 7, 8) if enemy.x > agent.x + 1]
    enemy = min(ahead, default=agent)
    y = enemy.y + enemy.vy * (enemy.x - agent.x) / (0.8 - min(enemy.vx, 0))
    return -0.5 * max(0, abs(agent.y - y) - 0.4) - 0.3 * max(0, abs(agent.x - 3) - 1)


def _health_lost(*types: int) -> Callable[[World], float]:
    return lambda world: -math.fsum(entity.health for entity in world.entities(*types))


_to_the_end = functools.partial(Goal, step_value=-0.1, lookahead=WHOLE_LEVEL)
_JUMPS = [(a, b) for a in (RIGHT, LEFT, NOOP) for b in (RIGHT, LEFT, NOOP)]
_JUMPS_RIGHT = [(RIGHT, RIGHT), (RIGHT, NOOP), (RIGHT, LEFT), (NOOP, RIGHT)]
# A ninja jumps when "up" is released, and the higher the longer it was held.
_NINJA_JUMPS = [
    (*[way + 1] * charge, *flight)
    for charge in (1, 2, 3, 4)
    for way in (RIGHT, NOOP)
    for flight in ([RIGHT] * 2, [RIGHT] * 2 + [NOOP], [RIGHT] * 5 + [NOOP])
]
# It throws a star ahead or 45 degrees up, from the ground or from a jump, to clear a bomb away.
_NINJA_THROWS = [(*jump, way, NOOP) for jump in ((), (UP, UP, UP, NOOP, NOOP)) for way in (9, 10)]

GOALS = {
    "bigfish": Goal(_hold(_ANY_WAY, 3), _bigfish),
    "bossfight": Goal(
        [*_hold((NOOP, *_STRAIGHT), 3), (FIRE, NOOP, NOOP)],
        _bossfight,
        shot_steps=14,
        damage=_health_lost(2),
    ),
    "caveflyer": _to_the_end(
        [*_hold((NOOP, UP, RIGHT_UP, LEFT_UP, RIGHT, LEFT), 3), *_tap((RIGHT, LEFT)), (FIRE,) * 5],
        _caveflyer,
        shot_steps=8,
        damage=_health_lost(3),
    ),
    "chaser": Goal(_hold(_STRAIGHT, 2), _chaser, reward_value=1500, revisit_cost=20),
    "climber": _to_the_end(
        [*_hold(_SIDEWAYS, 3), *_jumps(_JUMPS, [4])],
        _climber,
        reward_value=150,
        revisit_cost=2,
        lands=True,
    ),
    "coinrun": _to_the_end(
        [*_hold((*_SIDEWAYS, DOWN), 3), *_jumps(_JUMPS_RIGHT, [3, 8]), (LEFT_UP, LEFT)],
        _coinrun,
        lands=True,
    ),
    "dodgeball": Goal(
        [*_hold(_ANY_WAY, 3), *_tap(_STRAIGHT), (FIRE,)],
        _dodgeball,
        step_value=-0.05,
        reward_value=60,
        shot_steps=20,
    ),
    "fruitbot": Goal(
        [*_hold(_SIDEWAYS, 3), *_tap((RIGHT, LEFT, FIRE))],
        _fruitbot,
        revisit_cost=200,
        shot_steps=9,
        damage=lambda world: -world.count(11),
    ),
    "heist": Goal(_hold(_ANY_WAY[1:], 2), _heist, step_value=-0.1, lookahead=10),
    "jumper": _to_the_end(
        [*_hold(_SIDEWAYS, 4), *((way + 1, way, way, way) for way in _SIDEWAYS)], _jumper
    ),
    "leaper": _to_the_end(
        [(NOOP,) * 3, *((way, *[NOOP] * 4) for way in _STRAIGHT)],
        _leaper,
        step_value=-0.01,
        revisit_cost=0.7,
    ),
    "maze": Goal(_hold(_STRAIGHT, 1), _maze, step_value=-0.1, lookahead=1),
    "miner": Goal(
        _hold((*_STRAIGHT, NOOP), 1),
        _miner,
        step_value=-0.1,
        reward_value=100,
        revisit_cost=20,
        lookahead=80,
    ),
    "ninja": _to_the_end(
        [*_hold(_SIDEWAYS, 2), *_NINJA_JUMPS, *_NINJA_THROWS],
        _ninja,
        reward_value=10,
        lands=True,
        shot_steps=10,
        damage=lambda world: -world.grid.cells.count(6),
    ),
    "plunder": Goal([*_hold(_SIDEWAYS, 2), (FIRE, NOOP)], _plunder, lookahead=1, shot_steps=17),
    "starpilot": Goal(
        [*_hold(_ANY_WAY, 3), (FIRE, FIRE, NOOP)],
        _starpilot,
        shot_steps=12,
        damage=_health_lost(4, 7, 8),
    ),
}
