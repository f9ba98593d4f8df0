"""Procgen's frames at any size, with their masks, states and instances."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from dsbuild.engines.interface import Engine, Observed, Step, Steps, scaled
from dsbuild.engines.procgen.engine import ProcgenEngine
from dsbuild.engines.procgen.entities import Cells, FrameState, States
from dsbuild.engines.procgen.identities import Identities
from dsbuild.engines.procgen.masks import Drawing, Instances, Masks
from dsbuild.engines.procgen.sprites import sprites_of
from dsbuild.format.columns import Arrays, stacked
from dsbuild.format.frozen import stored_info
from dsbuild.spec import Spec, games
from dsbuild.spec.environment import Action, Frames


class _Capture(NamedTuple):
    """A frame, and what its ground truth is worked out from."""

    frame: Frames
    mask: NDArray[np.uint8] | None = None
    state: FrameState | None = None
    drawing: Drawing | None = None


class ProcgenRenderer(Engine):
    """An engine that draws as a spec stores. Its `observed.info` is a frame's ground truth."""

    def __init__(self, spec: Spec) -> None:
        name, visual, kinds = spec.env, spec.env_options, spec.ground_truth
        self.engine = engine = ProcgenEngine(name, spec.distribution_mode, visual)
        self.info = stored_info(games.PROCGEN_INFO, spec)
        self._size = size = spec.render_size or games.OBSERVATION_SIZE
        self._sides = self.info.frame_shape[:2]
        self._pixels = np.empty((1, size * size, 4), np.uint8)  # OpenCV is fastest on one row.
        self._draw = engine.game.drawing(self._pixels.ctypes.data, size, spec.antialias)
        self._has_mask = "mask" in kinds
        self._masks: Masks | None = None
        self._states: States | None = None
        self._instances: Instances | None = None
        self._identities = Identities(engine.game, name)
        self._cells = cells = Cells(engine.game, name, self._identities.cells)
        monochrome = bool(visual.get("use_monochrome_assets"))
        # CoinRun makes nothing new but trails, which only show in monochrome.
        self._follows_steps = "instances" in kinds and (name != "coinrun" or monochrome)
        if kinds:
            sprites = sprites_of(name, bool(visual.get("restrict_themes")), monochrome)
            if "instances" in kinds:
                self._instances = Instances(engine.game, sprites, cells, name, visual, size)
            elif self._has_mask:
                self._masks = Masks(engine.game, sprites, name, visual, size)
            if "state" in kinds:
                self._states = States(engine.game, sprites, cells, name, monochrome)

    def start(self, level_seed: int) -> None:
        self.engine.start(level_seed)
        if self._instances:
            self._identities.start()
            self._cells.forget()

    def act(self, action: Action) -> Step:
        step = self.engine.act(action)
        if self._follows_steps:
            self._identities.follow_step()
        return step

    def skip(self, actions: Iterable[int]) -> Steps:
        return super().skip(actions) if self._follows_steps else self.engine.skip(actions)

    def draw(self) -> Frames:
        truth = self._columns([self._capture()])
        frame: Frames = truth.pop("frames")[0]
        self.observed = Observed(frame, {name: rows[0].copy() for name, rows in truth.items()})
        return frame

    def close(self) -> None:
        self.engine.close()

    def _drawn_frame(self) -> Frames:
        """A copy of what was drawn last, as the spec stores it."""
        frame: Any = cv2.cvtColor(self._pixels, cv2.COLOR_BGRA2RGB)
        return scaled(frame.reshape(self._size, self._size, 3), self._sides)

    def _capture(self) -> _Capture:
        game, sides = self.engine.game, self._sides
        self._draw()
        frame = self._drawn_frame()
        if not self.info.ground_truth:
            return _Capture(frame)
        entities = game.entities()
        mask = scaled_mask(self._masks.draw(entities), sides) if self._masks else None
        if not (states := self._states):
            return _Capture(frame, mask)
        entities = states.without_hidden(entities)
        state = states.copy(entities)
        if not self._instances:
            return _Capture(frame, mask, state)
        pixels, objects = self._instances.draw_objects(entities, states.changing, state.replacement)
        drawing = Drawing(scaled_mask(pixels, sides), objects)
        mask = self._instances.mask(drawing) if self._has_mask else None
        return _Capture(frame, mask, state, drawing)

    def _columns(self, rows: list[_Capture]) -> Arrays:
        frames, masks, states, drawings = zip(*rows, strict=True)
        shape, truth = self.info.frame_shape, self.info.ground_truth
        columns: Arrays = {"frames": stacked(frames, shape)}
        if self._has_mask:
            columns["mask"] = stacked(masks, shape[:2])
        if self._states and truth:
            columns |= self._states.columns(states, self._size, shape, truth)
        if self._instances:
            columns["instance_mask"] = self._instances.instance_masks(
                drawings, columns["entity_ids"]
            )
        return columns


def scaled_mask(mask: NDArray[Any], size: tuple[int, int]) -> NDArray[Any]:
    """The mask at `size`. Classes can't be blended, so a pixel takes the one at its centre."""
    if mask.shape == size:
        return mask
    rows, columns = (
        (2 * np.arange(new) + 1) * old // (2 * new)
        for old, new in zip(mask.shape, size, strict=True)
    )
    return np.asarray(mask.take(rows, axis=0).take(columns, axis=1))
