"""Procgen's saved states: reading their entities and their grid, and editing them.

The layout is that of the `serialize` methods in game.cpp, basic-abstract-game.cpp and entity.cpp:
little-endian 32-bit words, and strings that start with their length.
"""

import functools
import hashlib
import struct
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

ENTITY = np.dtype(
    {
        "names": ["x", "y", "vx", "vy", "rx", "ry", "type", "collision_margin"],
        "formats": ["<f4"] * 6 + ["<i4", "<f4"],
        "offsets": [0, 4, 8, 12, 16, 20, 24, 48],
        "itemsize": 31 * 4,
    }
)

# For `World`. The same entities as `ENTITY`, and what lies around them without the generators.
_ENTITY_STRUCT = struct.Struct("<6fi4xi16xf48xf16x")
_FLOOR = 100
_TYPE_OFFSET = 24
_COUNT, _GRID_SIZE = struct.Struct("<i"), struct.Struct("<iii")
_BEFORE_ENTITIES = 4 * 35  # and the game's name
_BEFORE_GRID = 4 * 28


@dataclass(frozen=True)
class WorldArrays:
    """A saved state's clock, entities and grid as views, writable if it is a `bytearray`."""

    clock: NDArray[np.int32]
    """One element: the step at which the game times out."""
    entities: NDArray[Any]
    """An array of dtype `ENTITY`. Type 0 is the agent."""
    grid: NDArray[np.int32]
    """The type of each cell, as `[y, x]`, with y pointing up."""


def _integer(state: bytes | bytearray, offset: int) -> int:
    return int(_COUNT.unpack_from(state, offset)[0])


def _level_range_at(state: bytes | bytearray) -> int:
    """It follows the format's version, the game's name, and 13 words of options."""
    return 8 + _integer(state, 4) + 4 * 13


def with_next_level(state: bytes, level_seed: int) -> bytes:
    """The same state, except that the next level to start is `level_seed`."""
    offset = _level_range_at(state)
    return state[:offset] + struct.pack("<ii", level_seed, level_seed + 1) + state[offset + 8 :]


def without_generators(state: bytes) -> bytes:
    """A state to start levels from. Restoring it leaves the random generators as they are.

    Parsing them would take most of a level's start, which seeds those that matter anyway.
    """
    for text in reversed(_read(state)[1]):
        state = state[: text.start] + struct.pack("<i", 0) + state[text.stop :]
    return state


def read_world(state: bytes | bytearray) -> WorldArrays:
    return _read(state)[0]


def _read(state: bytes | bytearray) -> tuple[WorldArrays, list[range]]:
    """The world, and where the random generators' texts lie."""
    texts = []

    def after_generator(offset: int) -> int:
        """A generator is a word that says whether it was seeded, and a string."""
        texts.append(range(offset + 4, offset + 8 + _integer(state, offset + 4)))
        return texts[-1].stop

    offset = _level_range_at(state) + 4 * 4  # level range, game_type, game_n
    offset = after_generator(after_generator(offset))
    offset += 4 * 4  # the last step's reward, done, level_complete and action
    clock = np.frombuffer(state, "<i4", 1, offset)
    offset += 4 * 12  # the clock, the rest of Game, and grid_size
    entities = np.frombuffer(state, ENTITY, _integer(state, offset), offset + 4)
    offset += 4 + entities.nbytes + 4 * 19  # background, physics constants, last action, camera
    offset = after_generator(offset) + 4 * 9  # world size, camera
    width, height, cells = _GRID_SIZE.unpack_from(state, offset)
    grid = np.frombuffer(state, "<i4", cells, offset + _GRID_SIZE.size)
    return WorldArrays(clock, entities, grid.reshape(height, width)), texts


def layout_hash(game: str, world: WorldArrays) -> bytes:
    """A hash of the grid, and of the entities' types and positions, at a level's start.

    These hashes decide a split's levels, so they never change.
    """
    if game == "heist":
        # It puts a maze anywhere in its grid, and a key anywhere in its cell. So only walls count.
        floor = np.argwhere(world.grid == _FLOOR)
        parts = [(floor - floor.min(0)).astype("<i4")]
    else:
        parts = [world.grid, *(world.entities[field] for field in ("type", "x", "y"))]
    return hashlib.sha256(b"".join(part.tobytes() for part in parts)).digest()


class Entity(NamedTuple):
    """An entity, measured in cells with y pointing up. `rx` and `ry` are half of its sides."""

    x: float
    y: float
    vx: float
    vy: float
    rx: float
    ry: float
    type: int
    theme: int
    rotation: float
    health: float


_entity = functools.partial(tuple.__new__, Entity)  # twice as fast as `Entity._make`


class Grid(NamedTuple):
    cells: bytes
    """The low byte of each cell's type, row by row from the bottom."""
    width: int


class World:
    """The entities and the grid in a state that the simulator saved, read only as far as needed.

    Such a state has no random generators. Any other is read by `read_world`, which is slower.
    """

    __slots__ = ("_after_entities", "_state", "agent", "entity_bytes")

    def __init__(self, state: bytes) -> None:
        start = _BEFORE_ENTITIES + state[4] + _COUNT.size
        self._state = state
        self._after_entities = start + _COUNT.unpack_from(state, start - 4)[0] * _ENTITY_STRUCT.size
        self.entity_bytes = state[start : self._after_entities]
        self.agent = _entity(_ENTITY_STRUCT.unpack_from(state, start))

    def entities(self, *types: int) -> list[Entity]:
        data, size = self.entity_bytes, _ENTITY_STRUCT.size
        return [
            _entity(_ENTITY_STRUCT.unpack_from(data, number * size))
            for number, kind in enumerate(data[_TYPE_OFFSET::size])
            if kind in types
        ]

    def count(self, type_: int) -> int:
        return self.entity_bytes[_TYPE_OFFSET :: _ENTITY_STRUCT.size].count(type_)

    @property
    def grid(self) -> Grid:
        start = self._after_entities + _BEFORE_GRID
        width, _, cells = _GRID_SIZE.unpack_from(self._state, start)
        start += _GRID_SIZE.size
        return Grid(self._state[start : start + 4 * cells : 4], width)
