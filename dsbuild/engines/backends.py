"""The module of the engine that a spec asks for, and what each such module provides."""

import functools
import importlib
from collections.abc import Callable
from typing import Protocol, cast

from dsbuild.engines.interface import Engine
from dsbuild.engines.procgen.libenv import LIBRARY
from dsbuild.format.frozen import stored_info
from dsbuild.spec import EngineName, Spec
from dsbuild.spec.capabilities import ENGINES, Capabilities
from dsbuild.spec.environment import EnvInfo
from dsbuild.spec.model import MAX_EPISODE_LENGTH, USUAL_LENGTH_LIMIT
from dsbuild.system.errors import UsageError

_MODULES: dict[EngineName, str] = {
    "procgen": "dsbuild.engines.procgen.engine",
    "envpool": "dsbuild.engines.envpool",
    "gymnasium": "dsbuild.engines.gym.engine",
}


class Backend(Protocol):
    """The functions that every engine's module provides."""

    def describe(self, spec: Spec) -> EnvInfo:
        """The engine's frame shape and actions. Raises if it can't play this spec here."""

    def versions(self, spec: Spec) -> dict[str, str]:
        """Versions by package name: the engine's, and those of packages that affect its frames."""

    def warm_up(self, spec: Spec) -> None:
        """Load assets now, so that workers forked afterwards share them."""

    def open_engine(self, spec: Spec) -> Engine: ...


def capabilities_here(spec: Spec) -> Capabilities:
    """`spec.capabilities`, but EnvPool stands in for OpenAI's engine where that is missing."""
    if spec.game and not spec.engine and not LIBRARY.exists():
        return ENGINES["envpool"]
    return spec.capabilities


def backend(spec: Spec) -> Backend:
    """Raises `UsageError` if the engine can't do what the spec asks for."""
    engine = capabilities_here(spec)
    engine.require("play", f"playing {spec.env}")
    if reason := spec.refusal_by(engine):
        raise UsageError(reason)
    return cast(Backend, importlib.import_module(_MODULES[engine.name]))


def open_renderer(spec: Spec) -> Engine:
    """An engine that records the frames that the spec stores, and not those that policies see."""
    module = backend(spec)
    if (spec.drawing_fields or spec.resize) and capabilities_here(spec).can("draw"):
        from dsbuild.engines.procgen.renderer import ProcgenRenderer

        return ProcgenRenderer(spec)
    engine = module.open_engine(spec)
    engine.info = stored_info(engine.info, spec)
    return engine


def layout_hasher(spec: Spec) -> Callable[[int], bytes]:
    """A function from a level seed to a hash of that level's geometry."""
    from dsbuild.engines.procgen.engine import open_engine

    return open_engine(spec).layout


def warm_up_for(spec: Spec) -> Callable[[], None]:
    """What to call before forking the processes that play this spec.

    It can be pickled, and then gives a fresh interpreter what that needs in order to play.
    """
    if spec.game:
        return functools.partial(backend(spec).warm_up, spec)
    from dsbuild.engines.gym.engine import RegisterEnvironment

    return RegisterEnvironment(spec)


def copies_are_independent(spec: Spec, info: EnvInfo) -> bool:
    """Whether one process can play several episodes at once. It may play some to find out."""
    if spec.capabilities.is_deterministic:
        return True
    from dsbuild.engines.gym import trials

    return trials.copies_are_independent(spec, info)


def with_time_limit(spec: Spec, otherwise: int = USUAL_LENGTH_LIMIT) -> Spec:
    """The spec with a `max_episode_length`: as given, or the environment's, or `otherwise`."""
    spec.capabilities.require("play", f"playing {spec.env}")
    if spec.max_episode_length:
        return spec
    if spec.game:
        limit = spec.game.time_limit
    else:
        from dsbuild.engines.gym import trials

        limit = min(trials.time_limit(spec) or otherwise, MAX_EPISODE_LENGTH)
    # A dump would lose a live policy.
    return Spec.parse(spec.model_dump() | {"max_episode_length": limit, "policy": spec.policy})


def reports_success(spec: Spec) -> bool | None:
    """Whether the environment says which episodes are a success. None if a trial leaves it open."""
    if spec.game:
        return True
    from dsbuild.engines.gym import trials

    return trials.reports_success(spec)
