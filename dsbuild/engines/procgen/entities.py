"""The entities that a frame shows: their classes, their boxes in pixels, and their velocities.

A frame only has its entities copied. The geometry is worked out for many frames at once.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dsbuild.engines.procgen.memory import Entities, Game, as_bytes, select
from dsbuild.engines.procgen.offsets import ENTITY
from dsbuild.engines.procgen.pictures import TYPES
from dsbuild.engines.procgen.sprites import Sprites
from dsbuild.format.columns import Arrays
from dsbuild.spec.classes import ENTITY_FIELDS
from dsbuild.spec.environment import GroundTruth

_Floats: TypeAlias = NDArray[np.float32]

_SOMETIMES_HIDDEN = {"bossfight": 3, "heist": 11}  # the types of the shield and of held keys
CHANGING = {"chaser": 6, "dodgeball": 5}
"""The one image that a game replaces as it draws: an enemy's, a door's, or else the agent's."""

_STEPS_PER_PIXEL = 64
_BLOCK = 1024  # entities whose outlines fit in a processor's cache

CELL_OBJECTS = {
    "coinrun": {1: (1, 0)},
    "maze": {2: (2, 0)},
    "miner": {1: (1, 0), 2: (2, 0), 3: (1, -1), 4: (2, -1)},  # The last two are falling.
    "ninja": {6: (6, 0), 14: (14, 0)},
}
"""The image and the vy of each type of cell that is an object. All other cells are terrain."""

_CELL_TYPES = 128  # more than these games have
_CELL_RADIUS = 0.52  # Cells are drawn to overlap a little.


class FrameState(NamedTuple):
    """Copies of the game's memory."""

    agent: bytes
    entities: bytes
    view: bytes
    replacement: int
    """The image that now stands for the one that changes."""


class States:
    def __init__(
        self, game: Game, sprites: Sprites, cells: "Cells", name: str, monochrome: bool
    ) -> None:
        self._game, self._sprites, self._monochrome = game, sprites, monochrome
        self._cells, self._sometimes_hidden = cells, _SOMETIMES_HIDDEN.get(name)
        self.changing = CHANGING.get(name, 0)

    def without_hidden(self, entities: Entities) -> Entities:
        """The game's entities, less those that it doesn't draw now."""
        if not self._sometimes_hidden:
            return entities
        drawn = entities["type"] != self._sometimes_hidden
        for number in (~drawn).nonzero()[0].tolist():
            drawn[number] = self._game.should_draw(number)
        return select(entities, drawn.nonzero()[0])

    def copy(self, entities: Entities) -> FrameState:
        """The state of the frame that was just drawn, with these entities and no hidden one."""
        game = self._game
        both = as_bytes(entities) + self._cells.entities()
        replacement = game.image_for_type(self.changing)
        return FrameState(game.agent(), both, bytes(game.fields.view), replacement)

    def columns(
        self, states: Sequence[FrameState], size: int, shape: tuple[int, ...], truth: GroundTruth
    ) -> Arrays:
        """The state columns of frames that were drawn at `size`, and are stored with `shape`."""
        agents, parts, views, replacements = zip(*states, strict=True)
        entities = np.frombuffer(b"".join(parts), ENTITY)
        rows = np.arange(len(states)).repeat([len(part) // ENTITY.itemsize for part in parts])
        has_class = self._sprites.classes.take(entities["image"]) > 0
        [drawn] = (has_class & self._sprites.is_shown(entities)).nonzero()
        entities, rows = select(entities, drawn), rows.take(drawn)
        changes = entities["image"] == self.changing
        entities["image"][changes] = np.take(replacements, rows[changes])
        self._sprites.use_own_images(entities)

        view = np.frombuffer(b"".join(views), np.float32).reshape(-1, 4).T.take(rows, axis=1)
        steps = np.tile(shape[1::-1], 2)[:, None] * _STEPS_PER_PIXEL / size
        boxes = np.rint(self._boxes(entities, view).clip(0, size) * steps)
        [visible] = ((boxes[0] < boxes[2]) & (boxes[1] < boxes[3])).nonzero()
        values = np.empty((len(ENTITY_FIELDS), len(rows)), np.float32)
        values[0] = self._sprites.classes.take(entities["image"])
        values[1:5] = boxes / _STEPS_PER_PIXEL + 0.0  # Adding it turns -0.0 into 0.0.
        values[5], values[6] = entities["vx"], entities["vy"]

        rows, capacity = rows.take(visible), truth.max_entities
        counts = np.bincount(rows, minlength=len(states))
        fits = np.arange(len(rows)) - (counts.cumsum() - counts).take(rows) < capacity
        kept, is_taken = visible[fits], np.arange(capacity) < counts[:, None]

        def padded(items: NDArray[Any]) -> NDArray[Any]:
            table = np.zeros((*is_taken.shape, *items.shape[1:]), items.dtype)
            table[is_taken] = items
            return table

        columns = {
            "agent": np.frombuffer(b"".join(agents), np.float32).reshape(-1, 4),
            "entities": padded(values.take(kept, axis=1).T),
            "num_entities": counts.astype(np.int32),
        }
        if "instances" in truth.kinds:
            slots = (entities["image"] + TYPES * entities["theme"]).take(kept)
            columns["entity_ids"] = padded(entities["id"].take(kept).astype(np.int32))
            columns["entity_variants"] = padded(self._sprites.variants.take(slots))
        return columns

    def _boxes(self, entities: Entities, view: _Floats) -> _Floats:
        """Left, top, right and bottom of each sprite's outline, where the game draws it."""
        unit, extent, x_offset, y_offset = view
        x, y, rx, ry = (entities[name].copy() for name in ("x", "y", "rx", "ry"))
        fixed = entities["is_fixed_to_screen"].copy()
        scale = np.where(fixed, unit * extent, unit)
        centre_x = np.where(fixed, x * scale, x * unit - x_offset)
        centre_y = np.where(fixed, (y + 2 * ry) * scale, (extent - y) * unit + y_offset)
        radii = np.stack([np.where(entities["is_reflected"], -rx, rx), ry])[:, None] * scale
        slots = entities["image"] + TYPES * entities["theme"]

        boxes = _enclosing(self._sprites.extremes.take(slots, axis=2) * radii)
        if not self._monochrome:  # Its boxes never turn.
            [turned] = entities["rotation"].nonzero()
            for some in np.array_split(turned, len(turned) // _BLOCK + 1):
                outlines = self._sprites.outlines.take(slots[some], axis=2) * radii[..., some]
                boxes[:, some] = _enclosing(_rotated(outlines, entities["rotation"][some]))
        boxes += np.stack([centre_x, centre_y] * 2)
        return boxes


def _rotated(points: _Floats, angles: _Floats) -> _Floats:
    # The last bit of a sine differs between machines, so only its first half is used.
    cos, sin = (function(angles, dtype=float).astype(np.float32) for function in (np.cos, np.sin))
    x, y = points
    return np.stack([x * cos - y * sin, x * sin + y * cos])


def _enclosing(points: _Floats) -> _Floats:
    """Each entity's left, top, right and bottom, given x and y by point and entity."""
    return np.concatenate([points.min(axis=1), points.max(axis=1)])


class Cells:
    """The objects that a game keeps in its grid, such as CoinRun's coin, as entities."""

    def __init__(self, game: Game, name: str, numbers: Mapping[int, int]) -> None:
        """`numbers` has the id of the object in each cell, or is empty if ids are not followed."""
        self._game, self._numbers, self.has_objects = game, numbers, name in CELL_OBJECTS
        self._templates = templates = np.zeros(_CELL_TYPES, ENTITY)
        for kind, image_and_vy in CELL_OBJECTS.get(name, {}).items():
            templates[["image", "vy"]][kind] = image_and_vy
            templates[["rx", "ry", "alpha"]][kind] = _CELL_RADIUS, _CELL_RADIUS, 1
        self._is_object = templates["alpha"] > 0
        self._grid = self._entities = b""
        self.objects = np.empty(0, ENTITY)
        """What `entities` returned last. It is a new array whenever the grid has changed."""

    def forget(self) -> None:
        """Be ready for a grid that looks the same, but whose objects have other ids."""
        self._grid = b""

    def entities(self) -> bytes:
        """The current grid's objects, row by row from the bottom."""
        if self.has_objects and (grid := self._game.grid()) != self._grid:
            kinds = np.frombuffer(grid, np.int32)
            [places] = self._is_object.take(kinds).nonzero()
            entities = select(self._templates, kinds.take(places))
            rows, columns = np.divmod(places, self._game.fields.grid_width)
            entities["x"], entities["y"] = columns + 0.5, rows + 0.5
            if self._numbers:
                entities["id"] = [self._numbers[place] for place in places.tolist()]
            self._grid, self._entities, self.objects = grid, as_bytes(entities), entities
        return self._entities
