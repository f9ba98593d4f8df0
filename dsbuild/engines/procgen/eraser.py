"""Which of the things in a frame are objects, and the frame as it would be without some of them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dsbuild.engines.procgen.entities import CELL_OBJECTS, CHANGING
from dsbuild.engines.procgen.memory import EntityVector, as_vector, select
from dsbuild.engines.procgen.renderer import ProcgenRenderer
from dsbuild.engines.procgen.sprites import sprites_of
from dsbuild.spec import Spec
from dsbuild.spec.classes import classes_of
from dsbuild.spec.environment import Frames

_SCENERY = {"wall", "cloud", "legend", "trail", "bullet_trail", "exhaust", "dust", "explosion"}
"""The classes of entity that are terrain, decoration, or effects that fade."""

_SPACE, _ORB = 100, 1002  # types of cell. Chaser paints its orbs, so they have no image.


class Eraser(ProcgenRenderer):
    """An engine that can leave objects out. It numbers the entities, and then the grid's cells."""

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec.redrawn({"ground_truth": ()}))
        name, visual = spec.env, spec.env_options
        looks = (bool(visual.get(key)) for key in ("restrict_themes", "use_monochrome_assets"))
        self._sprites, names = sprites_of(name, *looks), list(classes_of(name, visual))
        self._changing, self._stand_ins = CHANGING.get(name, 0), EntityVector()
        is_object = np.array([kind not in _SCENERY for kind in names])
        self._image_classes = self._sprites.classes * is_object[self._sprites.classes]
        self._cell_classes = np.zeros(_ORB + 1, np.uint8)
        for kind, (image, _) in CELL_OBJECTS.get(name, {}).items():
            self._cell_classes[kind] = self._image_classes[image]
        if "orb" in names:
            self._cell_classes[_ORB] = names.index("orb")

    def objects(self) -> tuple[NDArray[np.intp], NDArray[np.uint8]]:
        """The numbers and the classes of the objects in view, in the frame that was just drawn."""
        game, entities = self.engine.game, self.engine.game.entities()
        self._sprites.use_own_images(entities)
        images = entities["image"]
        images[images == self._changing] = game.image_for_type(self._changing)
        radii = np.hypot(entities["rx"], entities["ry"])
        shown = self._in_view(entities["x"], entities["y"], radii) | entities["is_fixed_to_screen"]

        cells = self._cell_classes.take(np.frombuffer(game.grid(), np.int32))
        rows, columns = np.divmod(places := cells.nonzero()[0], game.fields.grid_width)
        cells[places] *= self._in_view(columns + 0.5, rows + 0.5, 0.5)
        classes = np.concatenate([self._image_classes.take(images) * shown, cells])
        return classes.nonzero()[0], classes[classes > 0]

    def without(self, numbers: NDArray[np.intp]) -> Frames:
        """The current frame without these of its `objects`."""
        game = self.engine.game
        entities, grid = game.entities(), np.frombuffer(game.grid(), np.int32).copy()
        is_entity = numbers < len(entities)
        grid[numbers[~is_entity] - len(entities)] = _SPACE
        # An entity's copies go with it: in Bossfight, a trail begins as one that covers its bullet.
        x, y, images = entities["x"], entities["y"], entities["image"]
        gone = numbers[is_entity, None]
        is_gone = ((x == x[gone]) & (y == y[gone]) & (images == images[gone])).any(axis=0)
        others = self._stand_ins.fill(select(entities, (~is_gone).nonzero()[0]))
        game.draw_changed(self._draw, others | as_vector("grid", grid))
        return self._drawn_frame()

    def _in_view(self, x: NDArray[Any], y: NDArray[Any], radii: Any) -> NDArray[np.bool_]:
        unit, extent, left, bottom = self.engine.game.fields.view
        across, up = x - (left / unit + extent / 2), y - (bottom / unit + extent / 2)
        return np.asarray(np.maximum(abs(across), abs(up)) < extent / 2 + radii)
