"""A running Procgen game's fields and methods, which the library's C interface doesn't offer."""

import ctypes
import functools
from collections.abc import Callable, Mapping
from ctypes import c_bool, c_double, c_int, c_size_t, c_void_p
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dsbuild.engines.procgen import offsets
from dsbuild.engines.procgen.libenv import library_address
from dsbuild.engines.procgen.offsets import ENTITY, SHARED_POINTER, AgentFields, GameFields

Entities: TypeAlias = NDArray[np.void]
"""An array of dtype `ENTITY`."""

_ENTITY_BYTES = np.dtype(f"V{ENTITY.itemsize}")
"""An entity as one value. NumPy copies `ENTITY` by field: slowly, and without the gaps."""


class _AddressSpace:
    """All memory as one array, so that NumPy can copy separately allocated entities at once.

    Row i is the memory at address i + 1, so nearly all rows must never be touched.
    """

    __array_interface__ = {  # noqa: RUF012
        "version": 3,
        "data": (1, False),
        "typestr": _ENTITY_BYTES.str,
        "shape": (1 << 56,),
        "strides": (1,),
    }


def select(entities: Entities, numbers: NDArray[np.integer]) -> Entities:
    """A copy of some entities."""
    return entities.view(_ENTITY_BYTES).take(numbers).view(ENTITY)


def as_bytes(entities: Entities) -> bytes:
    return entities.view(_ENTITY_BYTES).tobytes()


def as_vector(field: str, array: NDArray[Any]) -> dict[str, object]:
    """The values that make one of a game's C++ vectors hold this array."""
    return {field: array.ctypes.data, f"{field}_end": array.ctypes.data + array.nbytes}


class EntityVector:
    """Copies of entities, which a game can be made to draw in place of its own."""

    def __init__(self) -> None:
        self._reserve(1)

    def fill(self, entities: Entities) -> dict[str, int]:
        """Copy these entities in. Returns the field values that make a game see them."""
        if (count := len(entities)) > len(self._entities):
            self._reserve(2 * count)
        self._entities[:count] = entities.view(_ENTITY_BYTES)
        return {"entities": self._start, "entities_end": self._start + count * SHARED_POINTER}

    def _reserve(self, count: int) -> None:
        self._entities = np.empty(count, _ENTITY_BYTES)
        self._pointers = np.zeros((count, 2), np.intp)
        self._pointers[:, 0] = self._entities.ctypes.data + ENTITY.itemsize * np.arange(count)
        self._start = self._pointers.ctypes.data


class Game:
    """The library's `Game` object at an address. It is valid until its engine is closed."""

    def __init__(self, address: int) -> None:
        self.fields = GameFields.from_address(address)
        self._address = address
        self._memory = np.asarray(_AddressSpace())
        methods = self.fields.methods
        # These two declare no types of arguments, since checking them takes up to a microsecond.
        self._render = ctypes.CFUNCTYPE(None)(library_address(offsets.RENDER_TO_BUF))
        step = ctypes.PYFUNCTYPE(None)(library_address(offsets.STEP))
        self.step = functools.partial(step, c_void_p(address))
        """Take `fields.action`."""
        self.image_for_type = self._bound(methods[offsets.IMAGE_FOR_TYPE], c_int, c_int)
        """The image that now stands for an entity's own, or a negative number for none."""
        self.load_image = self._bound(
            library_address(offsets.LOOKUP_ASSET), c_size_t, c_int, c_bool
        )
        """The address of the `QImage` in a slot, or that of its reflection."""
        self._should_draw = self._bound(methods[offsets.SHOULD_DRAW_ENTITY], c_bool, c_size_t)

    def _bound(self, function: int, result: Any, *arguments: Any) -> Callable[..., Any]:
        # These calls are too short to be worth releasing the GIL for.
        call = ctypes.PYFUNCTYPE(result, c_void_p, *arguments)(function)
        return functools.partial(call, self._address)

    def drawing(self, pixels: int, size: int, antialias: bool) -> Callable[[], None]:
        """A function that draws the game as `size` by `size` words of 0xFFRRGGBB, at an address."""
        addresses = c_void_p(self._address), c_void_p(pixels)
        return functools.partial(self._render, *addresses, size, size, antialias)

    def draw_changed(self, draw: Callable[[], None], changes: Mapping[str, object]) -> None:
        """Call a `drawing` with other values in these fields. The game is left as it was."""
        fields = self.fields
        originals = {name: getattr(fields, name) for name in changes}
        try:
            for name, value in changes.items():
                setattr(fields, name, value)
            draw()
        finally:  # The game would free our arrays when it closes.
            for name, value in originals.items():
                setattr(fields, name, value)

    def agent(self) -> bytes:
        """The agent's x, y, vx and vy as float32."""
        return ctypes.string_at(self.fields.agent, 16)

    def motion(self, entity: int = 0) -> "memoryview[float]":
        """A live view of an entity's x, y, vx and vy, far cheaper to read than a saved state.

        Entity 0 is the agent. The view dangles, and must not be read, once a level is started or
        restored, the engine is closed, or the entity is gone.
        """
        pointer = range(self.fields.entities, self.fields.entities_end, SHARED_POINTER)[entity]
        values = (ctypes.c_float * 4).from_address(offsets.word_at(pointer))
        return memoryview(values).cast("B").cast("f")

    def agent_fields(self) -> Any:
        """The agent's live fields, which are valid until another level is started or restored."""
        return AgentFields.from_address(self.fields.agent)

    def entities(self) -> Entities:
        """A copy of all the entities."""
        fields = self.fields
        pointers = ctypes.string_at(fields.entities, fields.entities_end - fields.entities)
        return self._memory[np.frombuffer(pointers, np.intp)[::2] - 1].view(ENTITY)

    def grid(self) -> bytes:
        """The type of each cell as int32, row by row from the bottom."""
        return ctypes.string_at(self.fields.grid, self.fields.grid_end - self.fields.grid)

    def count_backgrounds(self) -> int:
        start, end = (c_size_t * 2).from_address(self.fields.backgrounds)
        return int(end - start) // SHARED_POINTER

    def should_draw(self, entity: int) -> bool:
        return bool(self._should_draw(self.fields.entities + entity * SHARED_POINTER))

    def image_area(self, image: int) -> list[float]:
        """The left, top, width and height of an image, for an entity that spans -1 to 1."""
        result, given = (c_double * 4)(), (c_double * 4)(-1, -1, 2, 2)
        signature = ctypes.PYFUNCTYPE(None, c_void_p, c_void_p, c_int, c_void_p)
        adjust = signature(self.fields.methods[offsets.ADJUSTED_IMAGE_RECT])
        adjust(result, self._address, image, given)
        return list(result)
