"""EnvPool's build of Procgen: the same levels and physics, drawn by another version of Qt."""

from importlib.metadata import version
from types import ModuleType
from typing import Any

import numpy as np

from dsbuild.engines.interface import Engine, Step, procgen_ending, require_room_for_assets
from dsbuild.spec import Spec, games
from dsbuild.spec.environment import Action, EnvInfo, Frames
from dsbuild.system.errors import import_extra
from dsbuild.system.failures import LibraryError
from dsbuild.system.user_code import stdout_to_stderr


class EnvPoolEngine(Engine):
    """A pool of one game. It makes a new pool for each level, as a pool's levels are fixed."""

    info = games.PROCGEN_INFO

    def __init__(self, spec: Spec) -> None:
        self._envpool = _import_envpool()
        require_room_for_assets("envpool", megabytes=800)
        self._task = f"{spec.env.capitalize()}{spec.distribution_mode.capitalize()}-v0"
        self._options = games.VISUAL_OPTIONS | spec.env_options
        self._time_limit = games.time_limit(spec.env, spec.distribution_mode)
        self._pool: Any = None

    def start(self, level_seed: int) -> None:
        self._pool = self._envpool.make_gymnasium(
            self._task, start_level=level_seed, num_levels=1, channel_first=False, **self._options
        )
        with stdout_to_stderr():  # The level generator prints warnings.
            self._frame: Frames = self._pool.reset()[0][0]

    def act(self, action: Action) -> Step:
        frames, rewards, terminated, truncated, info = self._pool.step(np.array([action], np.int32))
        self._frame, ending = frames[0], None
        # `truncated` can't tell a timeout: EnvPool has the wrong limit for Jumper's memory mode.
        if terminated[0] or truncated[0]:
            out_of_time = info["elapsed_step"][0] >= self._time_limit
            ending = procgen_ending(info["prev_level_complete"][0], out_of_time)
        return float(rewards[0]), ending

    def draw(self) -> Frames:
        return self._frame

    def close(self) -> None:
        self._pool = None  # A pool stops its threads only when it is destroyed.


def describe(spec: Spec) -> EnvInfo:
    _import_envpool()
    return games.PROCGEN_INFO


def versions(spec: Spec) -> dict[str, str]:
    return {"envpool": version("envpool")}


def warm_up(spec: Spec) -> None:
    """Does nothing: loading the assets starts Qt's threads, which would hang a forked worker."""


def open_engine(spec: Spec) -> EnvPoolEngine:
    return EnvPoolEngine(spec)


def _import_envpool() -> ModuleType:
    purpose = "playing Procgen without OpenAI's x86-64 Linux engine"
    envpool = import_extra("envpool", extra="envpool", purpose=purpose)
    try:
        envpool.make_spec("CoinrunHard-v0")
    except ImportError as error:
        raise LibraryError.because("EnvPool's Procgen", error.__cause__ or error) from error
    return envpool
