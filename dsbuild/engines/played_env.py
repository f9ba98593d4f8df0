"""The environment that a dataset played, with the dataset's own frames and actions.

Exported datasets hold these classes' names and arguments, so they never change.
"""

from collections.abc import Sequence
from typing import Any, SupportsFloat, TypeAlias

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec, WrapperSpec
from gymnasium.utils import RecordConstructorArgs

from dsbuild.engines.backends import open_renderer
from dsbuild.engines.gym.engine import Env, GymEngine, one_number
from dsbuild.engines.interface import Engine, scaled
from dsbuild.spec import Spec
from dsbuild.spec.environment import Frames
from dsbuild.spec.games import OBSERVATION_SIZE

_Wrapper: TypeAlias = gymnasium.Wrapper[Frames, Any, Any, Any]
_Start: TypeAlias = tuple[Frames, dict[str, Any]]
_Step: TypeAlias = tuple[Frames, SupportsFloat, bool, bool, dict[str, Any]]


def env_spec(spec: Spec) -> EnvSpec:
    """What `gymnasium.make` needs. Working it out imports none of the user's code."""
    wrappers = []
    if spec.game:
        name, entry_point = f"dsbuild/{spec.env}-v0", "dsbuild.engines.procgen_env:ProcgenEnv"
        chosen = {"distribution_mode": spec.distribution_mode, "engine": spec.engine}
        arguments = {"game": spec.env, **chosen, **spec.env_options}
    else:
        name, entry_point = spec.env.rpartition(":")[2], f"{__name__}:PlayedEnv"
        arguments = {"played_env": spec.env, **spec.env_options}
        if spec.observations:
            arguments["played_observations"] = list(spec.observations)
    if spec.render_size or spec.antialias:
        drawing = {"env", "distribution_mode", "env_options", "render_size", "antialias"}
        fields = spec.model_dump(mode="json", include=drawing)
        wrappers.append(WrapperSpec("Redrawn", f"{__name__}:Redrawn", {"fields": fields}))
    if spec.resize:
        wrappers.append(WrapperSpec("Resized", f"{__name__}:Resized", {"size": spec.resize}))
    return EnvSpec(
        name,
        entry_point,
        max_episode_steps=spec.length_limit,
        kwargs=arguments,
        additional_wrappers=tuple(wrappers),
    )


class PlayedEnv(_Wrapper):
    """A Gymnasium environment, which gives RGB pictures and takes actions as they are stored."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012
    render_mode: str | None = None

    def __init__(
        self,
        played_env: str,
        render_mode: str | None = None,
        played_observations: Sequence[str] = (),
        **options: Any,
    ) -> None:
        fields = {"env": played_env, "env_options": options, "observations": played_observations}
        self._engine = GymEngine(Spec.parse(fields))
        super().__init__(self._engine.env)
        info, self.render_mode = self._engine.info, render_mode
        self._frame: Frames | None = None
        self.observation_space = _pictures(info.frame_shape[:2])
        if info.num_actions:
            self.action_space = spaces.Discrete(info.num_actions)
        else:
            self.action_space = spaces.Box(*np.array([info.action_low, info.action_high], "f4"))

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        """The environment's spec without wrappers, because this class makes its own again."""
        return self.unwrapped.spec

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> _Start:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._picture(observation, info), info

    def step(self, action: Any) -> _Step:
        decoded = self._engine.decode(action)
        observation, reward, terminated, truncated, info = self.env.step(decoded)
        return self._picture(observation, info), one_number(reward), terminated, truncated, info

    def render(self) -> Any:
        return self._frame if self.render_mode else None

    def _picture(self, observation: Any, info: dict[str, Any]) -> Frames:
        self._engine.observe(observation, info)
        self._frame = self._engine.draw().copy()
        return self._frame.copy()


class Redrawn(_Wrapper, RecordConstructorArgs):
    """A Procgen game's frames as a spec with these fields stores them."""

    def __init__(self, env: Env, fields: dict[str, Any]) -> None:
        RecordConstructorArgs.__init__(self, fields=fields)
        super().__init__(env)
        self._drawing = Spec.parse(fields)
        self._renderer: Engine | None = None
        self.observation_space = _pictures((self._drawing.render_size or OBSERVATION_SIZE,) * 2)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> _Start:
        _, info = self.env.reset(seed=seed, options=options)
        self._renderer = self._renderer or open_renderer(self._drawing)
        return self._renderer.reset(info["level_seed"]).copy(), info

    def step(self, action: Any) -> _Step:
        _, reward, terminated, truncated, info = self.env.step(action)
        assert self._renderer, "the game has refused a step before its reset"
        frame, _, _ = self._renderer.step(int(action))
        return frame.copy(), reward, terminated, truncated, info

    def close(self) -> None:
        if self._renderer:
            self._renderer.close()
        self._renderer = None
        super().close()


class Resized(gymnasium.ObservationWrapper[Frames, Any, Frames], RecordConstructorArgs):
    """The spec's `resize`."""

    def __init__(self, env: Env, size: tuple[int, int]) -> None:
        RecordConstructorArgs.__init__(self, size=size)
        gymnasium.ObservationWrapper.__init__(self, env)
        self._size = size[0], size[1]
        self.observation_space = _pictures(self._size)

    def observation(self, observation: Frames) -> Frames:
        return scaled(observation, self._size)


def _pictures(sides: tuple[int, ...]) -> spaces.Space[Any]:
    return spaces.Box(0, 255, (*sides, 3), np.uint8)
