"""Masks, which the game draws itself: with silhouettes for its images, and with no background.

So a mask has the frame's geometry and its order of layers by construction. Each colour in that
picture stands for one class.
"""

import functools
import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from dsbuild.engines.procgen.memory import Entities, EntityVector, Game, select
from dsbuild.engines.procgen.sprites import Sprites, class_colour
from dsbuild.spec.classes import Look, classes_of

_PUFF_OPACITY = 120  # of the white that Jumper paints under a second jump
_BULLET, _TRAIL = 4, 5  # in Bossfight
_HELD_KEY = 11  # In Heist, its theme says whether it is shown.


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
        return {
            "images": images.ctypes.data,
            "images_end": images.ctypes.data + images.nbytes,
            "reflections": reflections.ctypes.data,
            "reflections_end": reflections.ctypes.data + reflections.nbytes,
        }

    def draw(self, entities: Entities) -> NDArray[np.uint8]:
        """The mask of the current frame, which has these entities."""
        changes = self._changes
        if self._needs_edits(entities):
            changes = changes | self._stand_ins.fill(self._edited(entities))
        self._paint(changes)
        # As an int32, 0xFFRRGGBB counts from the palette's end to position 0xRRGGBB.
        return self._palette.take(self._pixels)

    def _paint(self, changes: Mapping[str, object]) -> None:
        """Have the game draw with other values in these fields. It is left as it was."""
        fields = self._game.fields
        originals = {name: getattr(fields, name) for name in changes}
        try:
            for name, value in changes.items():
                setattr(fields, name, value)
            self._draw()
        finally:  # The game would free our silhouettes when it closes.
            for name, value in originals.items():
                setattr(fields, name, value)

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


def new_palette(classes: tuple[tuple[Look, ...], ...], monochrome: bool) -> NDArray[np.uint8]:
    """The class of each 0xRRGGBB. Only the few pages that are written take up memory."""
    palette = np.zeros(1 << 24, np.uint8)
    for number, looks in enumerate(classes):
        for look in looks:
            if isinstance(look, str):
                colour = int(look.removeprefix("#"), 16)
            else:
                colour = _monochrome_colour(look) if monochrome else class_colour(number)
            palette[[colour, under_puff(colour)]] = number
    return palette


_shared_palette = functools.cache(new_palette)


def _monochrome_colour(image: int) -> int:
    """An image's colour, as the game's `color_for_type` chooses it for theme 0."""
    code = 29 * (image + 1) % 64
    return int.from_bytes(bytes(64 * digit + 63 for digit in (code // 16, code // 4 % 4, code % 4)))


def under_puff(colour: int) -> int:
    through = (255 - _PUFF_OPACITY) / 255
    return int.from_bytes(bytes(_PUFF_OPACITY + round(c * through) for c in colour.to_bytes(3)))
