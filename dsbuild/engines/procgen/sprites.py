"""The shapes of a game's sprites: silhouettes for drawing masks, and outlines for fitting boxes.

The library keeps an image for each type and theme, in slot `type + 100 * theme`.
"""

import ctypes
import functools
from contextlib import closing
from ctypes import c_int, c_size_t, c_void_p

import numpy as np
from numpy.typing import NDArray

from dsbuild.engines.procgen import offsets
from dsbuild.engines.procgen.engine import ProcgenEngine
from dsbuild.engines.procgen.libenv import library_address
from dsbuild.engines.procgen.memory import Entities, Game
from dsbuild.engines.procgen.pictures import PREMULTIPLIED, SOLID, TYPES
from dsbuild.spec.classes import classes_of

THEMES = 10
OPAQUE = 0xFF000000

_BORROWED = {"bossfight": {5: 4}, "heist": {11: 2}, "plunder": {0: 7, 2: 7}}
"""Types of entity that are drawn with the image of another class, and that image."""

_IMAGE_BYTES = 32
_HALF_TURN = [(5, 0), (5, 2), (5, 5), (2, 5), (0, 5), (-2, 5), (-5, 5), (-5, 2)]
_DIRECTIONS = np.concatenate([_HALF_TURN, np.negative(_HALF_TURN)])


def class_colour(number: int) -> int:
    """A class's 0xRRGGBB, far enough from the others to stay distinct under a translucent layer."""
    return 8 * number


class Sprites:
    """A game's sprites as shapes: the pixels with over half of a sprite's greatest opacity."""

    def __init__(self, game: Game, name: str, monochrome: bool) -> None:
        self.classes = np.zeros(TYPES, np.uint8)
        """The class of each type of image."""
        self.outlines = np.zeros((2, len(_DIRECTIONS), TYPES * THEMES), np.float32)
        """The x and y of each slot's outermost points, for an entity that spans -1 to 1."""
        self._monochrome, self.borrowed = monochrome, _BORROWED.get(name, {})
        self.variants = np.zeros(TYPES * THEMES, np.uint8)
        """Each slot's theme, or the first theme that has the same picture."""
        self._shapes: dict[int, NDArray[np.bool_]] = {}
        nothing, image = _new_image(np.zeros((1, 1), np.uint32))
        self._images = [image]
        self.silhouettes = np.full((2, TYPES * THEMES, 2), (nothing, 0), np.intp)
        """Shared pointers, to stand in for the game's images and for their reflections."""
        classes = classes_of(name, {"use_monochrome_assets": monochrome})
        for number, looks in enumerate(classes.values()):
            for image in (look for look in looks if isinstance(look, int)):
                self.classes[image] = number
                self._add(game, image)
        self.extremes = np.stack([self.outlines.min(axis=1), self.outlines.max(axis=1)], axis=1)
        """The two corners of each outline's box, laid out like `outlines`."""

    def _add(self, game: Game, image: int) -> None:
        source = self.borrowed.get(image, image)
        game.load_image(source, False)  # Loading one theme counts them all.
        themes = range(min(game.fields.themes[source], THEMES))
        pictures = [game.load_image(source + TYPES * theme, False) for theme in themes]
        for theme, picture in enumerate(pictures):
            slot = image + TYPES * theme
            self.variants[slot] = pictures.index(picture)
            if self._monochrome:  # The game fills each entity's box, and draws no image.
                self._shapes[slot] = np.ones((1, 1), bool)
                self.outlines[..., slot] = np.sign(_DIRECTIONS.T)
            else:
                alpha = _pixels(picture) >> 24
                self._shapes[slot] = 2 * alpha > alpha.max()
                self.outlines[..., slot] = _outline(self._shapes[slot], game.image_area(source))
            colour = class_colour(int(self.classes[image]))
            both = (self.silhouette(slot, is_reflected, colour) for is_reflected in (False, True))
            self.silhouettes[:, slot, 0], images = zip(*both, strict=True)
            self._images += images

    def silhouette(self, slot: int, is_reflected: bool, colour: int) -> tuple[int, object]:
        """The address of a new `QImage` of a slot's shape, and what must be kept while it is used.

        A slot without a class has no shape, so that its image is empty.
        """
        shape = self._shapes.get(slot, np.zeros((1, 1), bool))
        return _new_image((shape[:, ::-1] if is_reflected else shape) * np.uint32(OPAQUE | colour))

    def is_shown(self, entities: Entities) -> NDArray[np.bool_]:
        """Whether each is more than half opaque. Monochrome boxes never fade."""
        return entities["alpha"] > (-1 if self._monochrome else 0.5)

    def use_own_images(self, entities: Entities) -> None:
        """Give each entity that borrows an image the slots of its own class."""
        for kind in self.borrowed:
            entities["image"][entities["type"] == kind] = kind


@functools.cache
def sprites_of(name: str, restrict_themes: bool, monochrome: bool) -> Sprites:
    with closing(ProcgenEngine(name, visual={"restrict_themes": restrict_themes})) as engine:
        return Sprites(engine.game, name, monochrome)


def _new_image(pixels: NDArray[np.uint32]) -> tuple[int, object]:
    pixels, image = np.ascontiguousarray(pixels), ctypes.create_string_buffer(_IMAGE_BYTES)
    signature = ctypes.CFUNCTYPE(None, c_void_p, c_void_p, *[c_int] * 3, c_void_p, c_void_p)
    construct = signature(library_address(offsets.IMAGE_OVER_PIXELS))
    kind = SOLID if pixels.all() else PREMULTIPLIED  # Tiles need no blending.
    construct(image, pixels.ctypes.data, *pixels.shape[::-1], kind, None, None)
    return ctypes.addressof(image), (pixels, image)  # Qt doesn't copy them.


def _pixels(image: int) -> NDArray[np.uint32]:
    bits, width, height = (
        ctypes.CFUNCTYPE(result, c_void_p)(library_address(method))(image)
        for result, method in [
            (c_size_t, offsets.IMAGE_PIXELS),
            (c_int, offsets.IMAGE_WIDTH),
            (c_int, offsets.IMAGE_HEIGHT),
        ]
    )
    return np.ndarray((height, width), np.uint32, ctypes.string_at(bits, 4 * width * height))


def _outline(shape: NDArray[np.bool_], area: list[float]) -> NDArray[np.float64]:
    """The corners of the shape's pixels that lie furthest in each of some directions."""
    height, width = shape.shape
    rows = np.flatnonzero(shape.any(axis=1))
    left, right = shape[rows].argmax(axis=1), width - shape[rows, ::-1].argmax(axis=1)
    corners = np.hstack([(x, y) for x in (left, right) for y in (rows, rows + 1)])
    x, y = corners[:, (_DIRECTIONS * (height, width) @ corners).argmax(axis=1)]
    area_left, area_top, area_width, area_height = area
    return np.array([area_left + x / width * area_width, area_top + y / height * area_height])
