"""A policy that the caller hands over as an object, or as a function of frames."""

from collections.abc import Sequence
from typing import Any

from dsbuild.play.policies.interface import FunctionPolicy, Policy
from dsbuild.spec.environment import Frames
from dsbuild.system.arguments import whole_number
from dsbuild.system.arrays import as_numpy
from dsbuild.system.errors import UsageError


def as_policy(given: Any, n_envs: int) -> Policy[Any]:
    """A policy that plays as `given` does, whose actions may be a tensor on any device."""
    if isinstance(given, type):
        raise UsageError(f"policy should be an instance of {given.__name__}, not the class")
    if hasattr(given, "start") and hasattr(given, "act"):
        claimed: Any = getattr(given, "batch_size", None)
        size = whole_number("a policy's batch_size", claimed, 1)
        return FunctionPolicy(size, given.start, lambda *both: as_numpy(given.act(*both)))
    if not callable(given):
        raise UsageError(
            f"policy should be a name, a dsbuild.Policy or a function of frames, not {given!r:.80}"
        )

    def choose(frames: Frames, _: Sequence[None]) -> Any:
        frames.setflags(write=True)  # PyTorch warns otherwise, and nothing else uses this copy.
        return as_numpy(given(frames))

    return FunctionPolicy(n_envs, lambda _: None, choose)


def name_of(given: object) -> str:
    return str(getattr(given, "__qualname__", type(given).__name__)).rpartition("<locals>.")[2]
