"""Distances along a grid's corridors.

A set of cells is an integer with one bit for each cell, so a flood fill advances by four shifts.
"""

import bisect
import functools
import math
from collections.abc import Iterable

from dsbuild.engines.procgen.state import Entity, Grid

UNREACHABLE = 200.0


@functools.lru_cache(64)
def cells_of(grid: Grid, *types: int) -> int:
    """The cells of these types."""
    return int(grid.cells[::-1].translate(_digits(types)), 2)


def cells_at(grid: Grid, points: Iterable[Entity]) -> int:
    cells = 0
    for point in points:
        cells |= 1 << max(0, int(point.y) * grid.width + int(point.x))
    return cells


def distance(grid: Grid, free: int, targets: int, x: float, y: float) -> float:
    """The distance from a point, through `free` cells, to the middle of the nearest target."""
    width, rings = grid.width, flood(grid.width, free, targets)
    column, row = int(x), int(y)
    cell = row * width + column
    steps = bisect.bisect_left(rings, 1, key=lambda ring: ring >> cell & 1) if cell >= 0 else -1
    if not 0 <= steps < len(rings):
        return UNREACHABLE
    if not steps:
        return length(x - column - 0.5, y - row - 0.5)
    nearer, best = rings[steps - 1] << width, UNREACHABLE
    for dx, dy in ((1, 0), (0, 1), (-1, 0), (0, -1)):
        if nearer >> cell + (dy + 1) * width + dx & 1:
            best = min(best, length(x - column - 0.5 - dx, y - row - 0.5 - dy))
    return steps - 1 + best


@functools.lru_cache(256)
def flood(width: int, free: int, targets: int) -> list[int]:
    """The free cells within n steps of a target, for each n from 0."""
    first_column = _first_column(width)
    from_left, from_right = free & ~first_column, free & ~(first_column << width - 1)
    rings = [ring := targets]
    while True:
        wider = (
            (ring << width | ring >> width) & free | ring << 1 & from_left | ring >> 1 & from_right
        )
        if (ring := ring | wider) == rings[-1]:
            return rings
        rings.append(ring)


def length(dx: float, dy: float) -> float:
    return math.sqrt(dx * dx + dy * dy)  # `hypot` rounds differently in different Pythons.


@functools.cache
def _digits(types: tuple[int, ...]) -> bytes:
    low_bytes = {kind % 256 for kind in types}
    return bytes(b"01"[byte in low_bytes] for byte in range(256))


@functools.cache
def _first_column(width: int) -> int:
    return sum(1 << row * width for row in range(max(width, 64)))
