"""Masks, which the game draws itself: with silhouettes for its images, and with no background.

So a mask has the frame's geometry and its order of layers by construction. Each colour in that
picture stands for one class, or in an instance mask for one object.
"""

import collections
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dsbuild.engines.procgen.entities import Cells
from dsbuild.engines.procgen.memory import Entities, EntityVector, Game, as_vector, select
from dsbuild.engines.procgen.pictures import TYPES
from dsbuild.engines.procgen.sprites import THEMES, Sprites, class_colour
from dsbuild.spec.classes import Look, classes_of

_PUFF_OPACITY = 120  # of the white that Jumper paints under a second jump
_BULLET, _TRAIL = 4, 5  # in Bossfight
_HELD_KEY = 11  # In Heist, its theme says whether it is shown.
_AGENT = 1  # its class and its id
_LEVELS = 60  # of a tint's channel: even values below 120 stay distinct under Jumper's puff


class Masks:
    def __init__(
        self, game: Game, sprites: Sprites, name: str, visual: Mapping[str, object], size: int
    ) -> None:
        self._game, self._sprites = game, sprites
        self._monochrome = bool(visual.get("use_monochrome_assets"))
        self._always_edits = self._monochrome or bool(sprites.borrowed)
        self._has_bullet_trails = name == "bossfight"
        self._has_held_keys = name == "heist"
        self._palette = _shared_palette(tuple(classes_of(name, visual).values()), self._monochrome)
        self._pixels = np.empty((size, size), np.int32)
        self._draw = game.drawing(self._pixels.ctypes.data, size, antialias=False)
        self._stand_ins = EntityVector()
        self._changes = self._showing(sprites.silhouettes) | {"use_backgrounds": False}
        if self._monochrome:  # The colours would vary with the theme.
            self._changes["restrict_themes"] = True
        if visual.get("paint_vel_info"):  # Its shades show the velocity as a fraction of these.
            self._changes |= {"max_speed": math.inf, "max_jump": math.inf}

    @staticmethod
    def _showing(slots: NDArray[np.intp]) -> dict[str, object]:
        """The field values that make a game draw these images and reflections."""
        images, reflections = slots
        return as_vector("images", images) | as_vector("reflections", reflections)

    def draw(self, entities: Entities) -> NDArray[np.uint8]:
        """The mask of the current frame, which has these entities."""
        changes = self._changes
        if self._needs_edits(entities):
            changes = changes | self._stand_ins.fill(self._edited(entities))
        self._game.draw_changed(self._draw, changes)
        # As an int32, 0xFFRRGGBB counts from the palette's end to position 0xRRGGBB.
        return self._palette.take(self._pixels)

    def _needs_edits(self, entities: Entities) -> bool:
        return self._always_edits or min(entities["alpha"].tolist(), default=1) < 1

    def _edited(self, originals: Entities) -> Entities:
        entities = select(originals, self._sprites.is_shown(originals).nonzero()[0])
        self._sprites.use_own_images(entities)
        if self._has_bullet_trails:  # A trail begins as an exact copy that covers its bullet.
            [copies] = ((entities["type"] == _TRAIL) & (entities["alpha"] == 1)).nonzero()
            if len(copies):
                entities["image"][copies] = _BULLET
                entities["id"][copies] = entities["id"][entities["type"] == _BULLET][::-1]
        if self._monochrome:
            entities["theme"][entities["type"] != _HELD_KEY] = 0
        entities["alpha"] = 1
        return entities


def _new_palette(classes: tuple[tuple[Look, ...], ...], monochrome: bool) -> NDArray[np.uint8]:
    """The class of each 0xRRGGBB. Only the few pages that are written take up memory."""
    palette = np.zeros(1 << 24, np.uint8)
    for number, looks in enumerate(classes):
        for look in looks:
            if isinstance(look, str):
                colour = int(look.removeprefix("#"), 16)
            else:
                colour = _monochrome_colour(look) if monochrome else class_colour(number)
            palette[[colour, _under_puff(colour)]] = number
    return palette


_shared_palette = functools.cache(_new_palette)


def _monochrome_colour(image: int) -> int:
    """An image's colour, as the game's `color_for_type` chooses it for theme 0."""
    code = 29 * (image + 1) % 64
    return int.from_bytes(bytes(64 * digit + 63 for digit in (code // 16, code // 4 % 4, code % 4)))


def _under_puff(colour: int) -> int:
    through = (255 - _PUFF_OPACITY) / 255
    return int.from_bytes(bytes(_PUFF_OPACITY + round(c * through) for c in colour.to_bytes(3)))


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
    """Makes one drawing of a frame, which gives both its mask and its instance mask.

    The game finds a picture by its type and theme, and leaves most types unused. So for one
    drawing, each object is given an unused slot, which holds its silhouette in a tint that nothing
    else in that frame has. The objects in the grid take the slots of theme 0, and entities those of
    other themes.
    """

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
        self._palette = _new_palette(tuple(classes_of(name, visual).values()), monochrome=False)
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
        self._game.draw_changed(self._draw, changes)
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
        start, stops = 0, (2 * counts.cumsum()).tolist()
        for mask, drawing, stop in zip(masks, drawings, stops, strict=True):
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
            types = self._cell_types[: len(objects)]
            rows, columns = objects["y"].astype(int), objects["x"].astype(int)
            self._grid = np.frombuffer(game.grid(), np.int32).copy()
            self._grid[rows * game.fields.grid_width + columns] = types
            self._slots[0, types, 0] = pictures
            self._in_grid = Tinted(objects["id"], colours)
            self._grid_fields = as_vector("grid", self._grid)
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
        self._palette[[colour, _under_puff(colour)]] = number
        address, image = self._sprites.silhouette(slot, is_reflected, colour)
        self._images.append(image)
        return address, colour, _under_puff(colour)


def _places_of(
    drawn: NDArray[np.int32], rows: NDArray[np.intp], ids: NDArray[np.int32]
) -> NDArray[np.uint8]:
    """1 + the place of each drawn id in its row of `ids`, or 0 if it has none there."""
    present_rows, places = ids.nonzero()
    present = present_rows << 32 | ids[present_rows, places]
    order = present.argsort()
    wanted, present = rows << 32 | drawn, np.append(present[order], np.iinfo(np.int64).max)
    found = present.searchsorted(wanted)
    place_of_present = np.append(places[order] + 1, 0).astype(np.uint8)
    return np.where(present[found] == wanted, place_of_present[found], 0)
