"""Which object each pixel shows. The game draws that too, with a colour for each object.

The game finds a picture by its type and theme, and leaves most types unused. So for one drawing,
each object is given an unused slot, which holds its silhouette in a tint that nothing else in that
frame has. The objects in the grid take the slots of theme 0, and entities those of other themes.
"""

import collections
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dsbuild.engines.procgen.entities import Cells
from dsbuild.engines.procgen.masks import Masks, new_palette, under_puff
from dsbuild.engines.procgen.memory import Entities, Game, select
from dsbuild.engines.procgen.pictures import TYPES
from dsbuild.engines.procgen.sprites import THEMES, Sprites, class_colour
from dsbuild.spec.classes import classes_of

_AGENT = 1  # its class and its id
_LEVELS = 60  # of a tint's channel: even values below 120 stay distinct under Jumper's puff


class Tinted(NamedTuple):
    """Objects and their tints."""

    ids: NDArray[np.float32]
    colours: NDArray[np.intp]
    """`(N, 2)`: each one's 0xRRGGBB, and the same under the puff."""


class Drawing(NamedTuple):
    pixels: NDArray[np.int32]
    objects: tuple[Tinted, Tinted]


_NONE = Tinted(np.empty(0, np.float32), np.empty((0, 2), np.intp))


class Instances(Masks):
    """Makes one drawing of a frame, which gives both its mask and its instance mask."""

    def __init__(
        self,
        game: Game,
        sprites: Sprites,
        cells: Cells,
        name: str,
        visual: Mapping[str, object],
        size: int,
    ) -> None:
        super().__init__(game, sprites, name, visual, size)
        self._cells, self._slots = cells, sprites.silhouettes.copy()
        self._changes |= self._showing(self._slots)
        if self._monochrome:  # It has too few colours, so one-pixel silhouettes fill its boxes.
            self._changes["use_monochrome_assets"] = False
        self._palette = new_palette(tuple(classes_of(name, visual).values()), monochrome=False)
        self._places = np.zeros(1 << 24, np.uint8)

        unused = [n for n in range(1, TYPES) if not sprites.classes[n]]
        self._cell_types = np.array([n for n in unused if game.image_for_type(n) == n], np.int32)
        self._themes, self._types = (
            axis.ravel() for axis in np.meshgrid(range(1, THEMES), self._cell_types, indexing="ij")
        )
        self._entity_slots = self._types + TYPES * self._themes

        self._images: list[object] = []
        self._tints: dict[int, list[tuple[int, int, int]]] = collections.defaultdict(list)
        """For a slot, or `~slot` for its reflection, each tint's image and its two colours."""
        self._tints_for = functools.lru_cache(64)(self._choose_tints)
        self._pictures: object = None
        self._objects: Entities | None = None

    def draw_objects(self, entities: Entities, changing: int, replacement: int) -> Drawing:
        """The current frame, in which the game replaces the image `changing` with another.

        It uses up `entities`, which must be copies.
        """
        stand_ins = self._edited(entities) if self._needs_edits(entities) else entities
        tinted = self._tint_entities(stand_ins, changing, replacement)
        changes = self._changes | self._stand_ins.fill(stand_ins)
        in_grid = self._tint_grid(changes) if self._cells.has_objects else _NONE
        self._paint(changes)
        return Drawing(self._pixels.copy(), (tinted, in_grid))

    def mask(self, drawing: Drawing) -> NDArray[np.uint8]:
        return self._palette.take(drawing.pixels)

    def instance_masks(self, drawings: Sequence[Drawing], ids: NDArray[np.int32]) -> NDArray[Any]:
        """For each pixel, 1 + the place that its object has in its row of `ids`, or else 0."""
        parts = [part for drawing in drawings for part in drawing.objects]
        counts = np.reshape([len(part.ids) for part in parts], (-1, 2)).sum(axis=1)
        drawn = np.concatenate([part.ids for part in parts]).astype(np.int32)
        places = _places_of(drawn, np.arange(len(ids)).repeat(counts), ids).repeat(2)
        colours = np.concatenate([part.colours for part in parts]).ravel()
        masks = np.empty((len(drawings), *drawings[0].pixels.shape), np.uint8)
        start = 0
        for mask, drawing, stop in zip(
            masks, drawings, (2 * counts.cumsum()).tolist(), strict=True
        ):
            self._places[colours[start:stop]] = places[start:stop]
            mask[:], start = self._places.take(drawing.pixels), stop
        return masks

    def _tint_entities(self, entities: Entities, changing: int, replacement: int) -> Tinted:
        """Edit these copies so that each is drawn from a slot of its own."""
        entities = entities[: len(self._entity_slots)]
        images, themes = entities["image"], entities["theme"]
        looks = images.tobytes(), themes.tobytes(), entities["is_reflected"].tobytes()
        pictures, colours = self._tints_for(*looks, changing, replacement)
        # The agent must keep its slot, by which games fit its picture. It has a class to itself.
        first = int(len(images) > 0 and not self._monochrome and images[0] == 0)
        own = slice(first, len(images))
        if pictures is not self._pictures:
            self._slots[:, self._entity_slots[own], 0], self._pictures = pictures[own], pictures
        images[own], themes[own] = self._types[own], self._themes[own]
        if self._monochrome or self._has_held_keys:  # No type may decide how these are drawn.
            entities["type"] = 0
        if self._monochrome:
            entities["rotation"] = 0
        return Tinted(entities["id"], colours)

    def _tint_grid(self, changes: dict[str, object]) -> Tinted:
        """Add the changes that make the game see a copy of its grid, with tinted objects."""
        game, objects = self._game, self._cells.objects
        # Where they don't all fit, the game only shows the agent's surroundings.
        is_crowded = len(objects) > len(self._cell_types)
        if is_crowded or objects is not self._objects:
            self._objects = objects
            if is_crowded:
                x, y, _, _ = np.frombuffer(game.agent(), np.float32)
                distances = np.maximum(abs(objects["x"] - x), abs(objects["y"] - y))
                objects = select(objects, distances.argsort(kind="stable")[: len(self._cell_types)])
            looks = (objects[name].tobytes() for name in ("image", "theme", "is_reflected"))
            pictures, colours = self._tints_for(*looks, -1, -1)
            types, grid = (
                self._cell_types[: len(objects)],
                np.frombuffer(game.grid(), np.int32).copy(),
            )
            grid[objects["y"].astype(int) * game.fields.grid_width + objects["x"].astype(int)] = (
                types
            )
            self._slots[0, types, 0] = pictures
            self._grid, self._in_grid = grid, Tinted(objects["id"], colours)
            self._grid_fields = {
                "grid": grid.ctypes.data,
                "grid_end": grid.ctypes.data + grid.nbytes,
            }
        changes |= self._grid_fields
        return self._in_grid

    def _choose_tints(
        self, images: bytes, themes: bytes, reflections: bytes, changing: int, replacement: int
    ) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """A different tint for each of these objects: the address of its image, and its colours."""
        chosen: list[int] = []
        used: dict[int, int] = {}
        looks = memoryview(images).cast("i"), memoryview(themes).cast("i"), reflections
        for image, theme, is_reflected in zip(*looks, strict=True):
            slot = (replacement if image == changing else image) + TYPES * theme
            tints = self._tints[key := ~slot if is_reflected else slot]
            used[key] = (rank := used.get(key, 0)) + 1
            if rank == len(tints):
                tints.append(self._new_tint(slot, is_reflected > 0))
            chosen += tints[rank]
        table = np.fromiter(chosen, np.intp, len(chosen)).reshape(-1, 3)
        return table[:, 0], table[:, 1:]

    def _new_tint(self, slot: int, is_reflected: bool) -> tuple[int, int, int]:
        number = self._sprites.classes[slot % TYPES]
        # The first of these colours are those of the classes.
        digits = np.unravel_index(_LEVELS + len(self._images), (_LEVELS,) * 3)
        colour = int.from_bytes(bytes(2 * int(digit) for digit in digits))
        if number == _AGENT:
            colour = class_colour(_AGENT)
        self._palette[[colour, under_puff(colour)]] = number
        address, image = self._sprites.silhouette(slot, is_reflected, colour)
        self._images.append(image)
        return address, colour, under_puff(colour)


def _places_of(
    drawn: NDArray[np.int32], rows: NDArray[np.intp], ids: NDArray[np.int32]
) -> NDArray[np.uint8]:
    """1 + the place of each drawn id in its row of `ids`, or 0 if it has none there."""
    present_rows, places = ids.nonzero()
    present = present_rows << 32 | ids[present_rows, places]
    order = present.argsort()
    wanted, present = rows << 32 | drawn, np.append(present[order], np.iinfo(np.int64).max)
    found = present.searchsorted(wanted)
    return np.where(present[found] == wanted, np.append(places[order] + 1, 0)[found], 0).astype(
        np.uint8
    )
