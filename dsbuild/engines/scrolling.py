"""How a game's camera moves, and which pixels it brings into view."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dsbuild.spec import Spec, games

# The side of the view, in cells. These four games scroll both ways, and the next two only upwards.
_FOLLOWING = {
    "caveflyer": {"easy": 10, "hard": 16, "memory": 16},
    "coinrun": {"easy": 13, "hard": 13},
    "jumper": {"easy": 12, "hard": 16, "memory": 16},
    "ninja": {"easy": 10, "hard": 16},
}
_RISING = {"climber": {"easy": 16, "hard": 20}, "fruitbot": {"easy": 10, "hard": 20}}
_FOLLOWING_IN_MEMORY_MODE = {"dodgeball": 16, "heist": 8, "maze": 8, "miner": 8}


class View(NamedTuple):
    """A square of the world, which keeps its distance from the agent on one axis or on both."""

    cells: int
    follows_x: bool = True

    def unseen(
        self, agent: NDArray[np.float32], context: int, size: tuple[int, ...]
    ) -> NDArray[np.bool_]:
        """A mask `(T, H, W)` for the frames after the context, given all frames' `agent` states."""
        left = agent[:, 0] / self.cells if self.follows_x else np.zeros(len(agent))
        top = -agent[:, 1] / self.cells  # The game's y points up.
        rows, columns = _in_view(top, context, size[0]), _in_view(left, context, size[1])
        unseen = np.empty((len(rows), *size), np.bool_)
        for frame, down, across in zip(unseen, rows, columns, strict=True):
            frame[:] = down.T @ across == 0
        return unseen


def view_of(spec: Spec) -> View | None:
    """The game's view. None if it shows the whole world at once, or if `spec.game` is unknown."""
    game, mode = spec.env, spec.distribution_mode
    if game in _FOLLOWING_IN_MEMORY_MODE:  # These ignore `center_agent`.
        return View(_FOLLOWING_IN_MEMORY_MODE[game]) if mode == "memory" else None
    sides = (_FOLLOWING | _RISING).get(game)
    if sides and (games.VISUAL_OPTIONS | spec.env_options)["center_agent"]:
        return View(sides[mode], follows_x=game in _FOLLOWING)
    return None


def _in_view(edges: NDArray[np.floating], context: int, pixels: int) -> NDArray[np.float32]:
    """`(T, C, pixels)`: 1 where the centre of a future frame's pixel lies within a context's frame.

    `edges` says where each frame starts on this axis, in widths of the view.
    """
    centres = edges[context:, None, None] + (np.arange(pixels) + 0.5) / pixels
    within = centres - edges[:context, None]
    return np.asarray((within >= 0) & (within <= 1), np.float32)
