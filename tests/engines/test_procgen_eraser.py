"""Leaving objects out of frames, checked against the masks and entities of the same frames."""

import cv2
import numpy as np
import pytest

from dsbuild.engines.procgen.eraser import Eraser
from dsbuild.engines.procgen.renderer import ProcgenRenderer
from dsbuild.spec import Spec
from dsbuild.spec.games import GAMES

pytestmark = pytest.mark.official_engine

SCENERY = {
    *("background", "wall", "lava", "road", "water", "dirt", "cloud"),
    *("bullet_trail", "exhaust", "dust", "explosion"),
    *("compass", "compass_reading", "charge_bar", "legend", "time_bar", "progress_bar"),
}
USUAL = {"bossfight", "chaser", "coinrun"}


@pytest.mark.parametrize(
    "game", [g if g in USUAL else pytest.param(g, marks=pytest.mark.extras) for g in GAMES]
)
def test_each_class_goes_from_where_its_mask_is_and_the_game_goes_on(game):
    spec = Spec.parse({"env": game, "render_size": 128, "ground_truth": "mask"})
    eraser, renderer = Eraser(spec), ProcgenRenderer(spec)
    names, rng = renderer.info.ground_truth.classes, np.random.default_rng(0)
    for level in range(4):
        for engine in (eraser, renderer):
            engine.start(level)
        for step, action in enumerate(rng.integers(15, size=60).tolist()):
            if [engine.act(action)[1] for engine in (eraser, renderer)] != [None, None]:
                break
            if step % 10:
                continue
            frame, mask = renderer.draw(), renderer.observed.info["mask"]
            assert np.array_equal(eraser.draw(), frame)
            numbers, classes = eraser.objects()
            assert not SCENERY & {names[kind] for kind in classes}
            for kind in (kind for kind in np.unique(mask) if names[kind] not in SCENERY):
                changed = (eraser.without(numbers[classes == kind]) != frame).any(axis=-1)
                assert changed[mask == kind].mean() > 0.7, names[kind]
                if game != "bossfight":  # Its shield is translucent, and so has little mask.
                    near = cv2.dilate((mask > 0).astype(np.uint8), np.ones((9, 9), np.uint8))
                    assert near[changed].mean() > 0.9, names[kind]
