"""The Procgen games as Gymnasium environments, with exactly the pixels that datasets hold."""

from collections.abc import Iterable
from typing import Any, SupportsInt

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.utils import EzPickle

from dsbuild.engines.backends import backend, open_renderer
from dsbuild.engines.interface import Engine, scaled
from dsbuild.spec import EngineName, Spec
from dsbuild.spec.environment import Frames
from dsbuild.spec.level_sets import ALL_LEVELS, LEVEL_RANGES
from dsbuild.system.errors import UsageError
from dsbuild.system.failures import public


class ProcgenEnv(gymnasium.Env[Frames, np.int64], EzPickle):
    """One Procgen game as a Gymnasium environment.

    `reset(seed=s)` plays level `s`; without a seed, it draws one of the train split's levels. With
    `start_level` or `num_levels`, both choose among `num_levels` levels from `start_level` on,
    where 0 means all. `visual` takes the options in `games.ENV_OPTIONS`. The four arguments before
    it are the spec's fields of those names, and `info` has the ground truth's columns.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012

    @public
    def __init__(
        self,
        game: str,
        *,
        distribution_mode: str = "hard",
        num_levels: int = 0,
        start_level: int = 0,
        engine: EngineName | None = None,
        render_mode: str | None = None,
        render_size: int | None = None,
        antialias: bool = False,
        resize: str | tuple[int, int] | None = None,
        ground_truth: str | Iterable[str] = (),
        **visual: bool | int | None,
    ) -> None:
        chosen = {
            "distribution_mode": distribution_mode,
            "engine": engine,
            "resize": resize,
            "render_size": render_size,
            "antialias": antialias,
            "ground_truth": ground_truth,
        }
        levels = {"num_levels": num_levels, "start_level": start_level}
        EzPickle.__init__(self, game, render_mode=render_mode, **chosen, **levels, **visual)
        self._spec = Spec.parse({"env": game, "env_options": visual, **chosen})
        self._levels = _level_range(start_level, num_levels)
        backend(self._spec).describe(self._spec)  # It says why an engine can't be loaded here.
        self._engine: Engine | None = open_renderer(self._spec)
        self._info = self._engine.info
        self.class_names = self._info.ground_truth.classes if self._info.ground_truth else ()
        """The name of each class in the ground truth."""
        self._frame: Frames | None = None
        self._playing = False
        self.render_mode = render_mode
        self.observation_space = spaces.Box(0, 255, self._info.frame_shape, np.uint8)
        self.action_space = spaces.Discrete(len(self._info.action_names))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Frames, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is None:
            levels = self._levels or LEVEL_RANGES["train"]
            self._level_seed = levels[self.np_random.integers(len(levels))]
        else:
            levels = self._levels or ALL_LEVELS
            self._level_seed = levels[seed % len(levels)]
        self._engine = self._engine or open_renderer(self._spec)
        self._engine.start(self._level_seed)
        self._playing = True
        return self._observe(self._engine, is_success=False)

    def step(self, action: SupportsInt) -> tuple[Frames, float, bool, bool, dict[str, Any]]:
        if not (self._engine and self._playing):
            raise gymnasium.error.ResetNeeded("no episode is running; call reset() first")
        if not 0 <= (index := int(action)) < len(self._info.action_names) or index != action:
            raise gymnasium.error.InvalidAction(f"{action!r} is not in {self.action_space}")
        reward, ending = self._engine.act(index)
        self._playing = ending is None
        outcome, terminated = ending or (None, False)
        frame, info = self._observe(self._engine, is_success=outcome == "success")
        return frame, reward, terminated, outcome == "timeout", info

    def _observe(self, engine: Engine, is_success: bool) -> tuple[Frames, dict[str, Any]]:
        self._frame = scaled(engine.draw(), self._info.frame_shape[:2])
        info = {"level_seed": self._level_seed, "is_success": is_success}
        return self._frame.copy(), {**info, **engine.observed.info} if engine.observed else info

    def render(self) -> Any:
        return self._frame.copy() if self.render_mode and self._frame is not None else None

    def close(self) -> None:
        """Frees the engine. Another `reset` opens a new one."""
        if self._engine:
            self._engine.close()
        self._engine = None

    @property
    def replay_fields(self) -> dict[str, Any]:
        """The fields of a spec that draws the same frames."""
        drawing = {"env_options", "render_size", "antialias", "resize"}
        return self._spec.model_dump(include={"env", "engine", "distribution_mode", *drawing})

    def get_action_meanings(self) -> list[str]:
        return [name.upper() for name in self._info.action_names]


def _level_range(start: int, count: int) -> range | None:
    if count < 0 or start < 0 or start + max(count, 1) > len(ALL_LEVELS):
        raise UsageError(f"start_level and num_levels should stay within 0 to {ALL_LEVELS[-1]}")
    return ALL_LEVELS[start:][: count or None] if start or count else None
