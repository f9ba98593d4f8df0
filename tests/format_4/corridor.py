"""The environment and the policy of the stored format 4 build. Never change what they do."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Corridor(gymnasium.Env):
    """A dot that walks to either end, with a text that names one. It reports no success."""

    observation_space = spaces.Dict(
        pixels=spaces.Box(0, 255, (8, 8, 3), np.uint8), mission=spaces.Text(20)
    )
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self._place, self._shade = 2 + seed % 4, seed % 251
        return self._observation(), {}

    def step(self, action):
        self._place += 1 if action else -1
        return self._observation(), float(self._place == 7), self._place in (0, 7), False, {}

    def _observation(self):
        picture = np.full((8, 8, 3), self._shade, np.uint8)
        picture[4, self._place] = 255
        return {"pixels": picture, "mission": "right" if self._shade % 2 else "left"}


def walk(frames):
    return frames[:, 0, 0, 0] % 2


gymnasium.register("Corridor-v0", Corridor)
