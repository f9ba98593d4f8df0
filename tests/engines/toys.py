"""Small Gymnasium environments, whose options make them behave in every way that real ones do."""

import os

import gymnasium
import numpy as np
from gymnasium import spaces

TOY = "gymnasium:tests.engines.toys:Toy-v0"


def picture(seed, step):
    """The 6x8 RGB picture of a step, with no symmetry to hide a mix-up."""
    return np.random.default_rng([seed, step]).integers(256, size=(6, 8, 3), dtype=np.uint8)


def _box(shape, high=255, dtype=np.uint8, low=0):
    return spaces.Box(low, high, shape, dtype)


OBSERVATIONS = {
    "rgb": (_box((6, 8, 3)), lambda rgb: rgb),
    "channels_first": (_box((3, 6, 8)), lambda rgb: rgb.transpose(2, 0, 1)),
    "grey": (_box((6, 8)), lambda rgb: rgb[..., 0]),
    "grey_last": (_box((6, 8, 1)), lambda rgb: rgb[..., :1]),
    "grey_first": (_box((1, 6, 8)), lambda rgb: rgb[None, ..., 0]),
    "float_1": (_box((6, 8, 3), 1, np.float32), lambda rgb: np.float32(rgb / 255)),
    "float_255": (_box((6, 8, 3), 255, np.float64), np.float64),
    "int64": (_box((6, 8, 3), 255, np.int64), np.int64),
    "dict": (
        spaces.Dict(pixels=_box((6, 8, 3)), state=_box((2,))),
        lambda rgb: {"pixels": rgb, "state": rgb[0, 0, :2]},
    ),
    "vector": (_box((3,)), lambda rgb: rgb[0, 0]),
    "four_channels": (_box((6, 8, 4)), lambda rgb: rgb[..., [0, 1, 2, 0]]),
    "either_way": (_box((3, 8, 3)), lambda rgb: rgb[:3]),
    "signed": (_box((6, 8, 3), 1, np.float64, low=-1), lambda rgb: rgb / 127.5 - 1),
    "classes": (_box((6, 8), 9), lambda rgb: rgb[..., 0] % 10),
    "symbolic": (spaces.Dict(image=_box((6, 8, 3))), lambda rgb: {"image": rgb % 10}),
    "beyond_its_bounds": (_box((6, 8, 3), 1, np.float32), np.float32),
    "not_a_number": (_box((6, 8, 3), 1, np.float32), lambda rgb: rgb * np.nan),
    "transposed": (_box((6, 8, 3)), lambda rgb: rgb.transpose(1, 0, 2)),
}
ACTIONS = {
    "discrete": spaces.Discrete(3),
    "offset": spaces.Discrete(3, start=-1),
    "multi": spaces.MultiDiscrete([2, 3], start=[0, 10]),
    "buttons": spaces.MultiBinary(3),
    "continuous": spaces.Box(-1, 1, (2,), np.float32),
    "matrix": spaces.Box(-0.1, 0.1, (2, 2), np.float64),
    "unbounded": spaces.Box(-np.inf, np.inf, (2,), np.float32),
    "tuple": spaces.Tuple([spaces.Discrete(2)]),
}


class Toy(gymnasium.Env):
    """Lasts 5 to 11 steps, by its seed. A step's reward is the sum of its action."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(
        self,
        observation="rgb",
        actions="discrete",
        renders=None,
        ending=("terminated",),
        flaw=None,
        render_mode=None,
    ):
        self.observation_space, self._observe = OBSERVATIONS[observation]
        self.action_space = ACTIONS[actions]
        if not renders:
            self.metadata = {"render_modes": []}
        self.render_mode = render_mode
        self._renders, self._ending, self._flaw = renders, ending, flaw
        self._resets = 0

    def reset(self, *, seed=None, options=None):
        self._seed, self._step = seed, 0
        self._resets += 1
        if self._flaw == "remembers":
            self._seed += self._resets
        return self._observe(picture(self._seed, 0)), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self._step += 1
        reward = np.sum(action)
        if self._flaw == "random" and self._step == 3:
            reward = np.random.default_rng().random()
        elif self._flaw == "crashes":
            raise KeyError("gravity")
        elif self._flaw == "chatty":
            print("from Python")
            os.write(1, b"from C\n")
        elif self._flaw == "edits_its_action":
            action *= 0
        flags = self._ending if self._step == 5 + self._seed % 7 else ()
        info = {"is_success": np.float32("is_success" in flags)}
        observation = self._observe(picture(self._seed, self._step))
        return observation, reward, "terminated" in flags, "truncated" in flags, info

    def render(self):
        if self.render_mode == "rgb_array":
            return OBSERVATIONS[self._renders][1](255 - picture(self._seed, self._step))
        return None


gymnasium.register("Toy-v0", Toy)
gymnasium.register(
    "StackedToy-v0", lambda: gymnasium.wrappers.FrameStackObservation(Toy("grey"), stack_size=3)
)
