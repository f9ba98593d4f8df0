"""Procgen's saved states: reading their entities and their grid, and editing them.

The layout is that of the `serialize` methods in game.cpp, basic-abstract-game.cpp and entity.cpp:
little-endian 32-bit words, and strings that start with their length.
"""

import functools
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


class _StateReader:
    def __init__(self, state: bytes | bytearray) -> None:
        self.state, self.offset = state, 0
        self.generators: list[range] = []

    def skip(self, words: int) -> None:
        self.offset += 4 * words

    def skip_string(self) -> None:
        length = self.integer()
        self.offset += length

    def skip_random_generator(self) -> None:
        self.skip(1)
        start = self.offset
        self.skip_string()
        self.generators.append(range(start, self.offset))

    def integer(self) -> int:
        return int(self.array(np.dtype("<i4"), 1)[0])

    def array(self, dtype: np.dtype[Any], count: int) -> NDArray[Any]:
        values = np.frombuffer(self.state, dtype, count, self.offset)
        self.offset += values.nbytes
        return values


def _at_level_range(state: bytes | bytearray) -> _StateReader:
    reader = _StateReader(state)
    reader.skip(1)  # format version
    reader.skip_string()  # the game's name
    reader.skip(13)  # options, grid_step
    return reader


def with_next_level(state: bytes, level_seed: int) -> bytes:
    """The same state, except that the next level to start is `level_seed`."""
    offset = _at_level_range(state).offset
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
    reader = _at_level_range(state)
    reader.skip(4)  # level range, game_type, game_n
    reader.skip_random_generator()
    reader.skip_random_generator()
    reader.skip(4)  # the last step's reward, done, level_complete and action
    clock = reader.array(np.dtype("<i4"), 1)
    reader.skip(11)  # the rest of Game, and grid_size
    entities = reader.array(ENTITY, reader.integer())
    reader.skip(19)  # background, physics constants, the last action, camera
    reader.skip_random_generator()
    reader.skip(9)  # world size, camera
    width, height, cells = reader.integer(), reader.integer(), reader.integer()
    grid = reader.array(np.dtype("<i4"), cells).reshape(height, width)
    return WorldArrays(clock, entities, grid), reader.generators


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
