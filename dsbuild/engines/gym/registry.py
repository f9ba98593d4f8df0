"""Handing an environment that a script or a notebook registered to other processes."""

import pickle
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import cloudpickle
import gymnasium
from gymnasium.envs import registration

from dsbuild.spec import GYMNASIUM_PREFIX, Spec
from dsbuild.system.errors import UsageError
from dsbuild.system.user_code import explain

_received: dict[str, bytes] = {}
"""Pickled registrations. Loading one may import a library that starts threads, so it waits until
after the fork."""


def registration_of(spec: Spec) -> str | registration.EnvSpec:
    """What to pass to `gymnasium.make`."""
    if spec.env in _received:
        received: registration.EnvSpec = pickle.loads(_received[spec.env])
        return received
    return spec.env.removeprefix(GYMNASIUM_PREFIX)


@dataclass(frozen=True)
class RegisterEnvironment:
    """A function that does nothing here. Unpickled elsewhere, it registers the environment."""

    spec: Spec

    def __call__(self) -> None:
        pass

    def __reduce__(self) -> tuple[Any, ...]:
        pickled = _received.get(self.spec.env) or _pickle_registration(self.spec)
        return partial, (_receive, self.spec.env, pickled)


def _receive(env: str, pickled: bytes | None) -> None:
    if pickled:
        _received[env] = pickled


def _pickle_registration(spec: Spec) -> bytes | None:
    if spec.env_module not in (None, "__main__"):
        return None  # Importing the module registers it.
    namespace, name, version = registration.parse_env_id(spec.env.rpartition(":")[2])
    if version is None:
        version = registration.find_highest_version(namespace, name)
    if not (found := gymnasium.registry.get(registration.get_env_id(namespace, name, version))):
        return None
    try:
        if isinstance(found.entry_point, str) and found.entry_point.startswith("__main__:"):
            creator: Any = registration.load_env_creator(found.entry_point)
            found = replace(found, entry_point=creator)
        return bytes(cloudpickle.dumps(found))
    except Exception as error:
        raise UsageError(
            f"{spec.env} can't be handed to other processes: {explain(error)}\n"
            "Register it in a module and name that, as in gymnasium:MODULE:ID, or use one job."
        ) from error
