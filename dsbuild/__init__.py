"""Reproducible episode datasets for world models and offline RL.

The names here are the whole public API. Each is imported on first use, so that `dsbuild --help`
is quick and reading a dataset loads no engine.
"""

import importlib
from typing import TYPE_CHECKING, Any

from dsbuild.registration import register_with_gymnasium
from dsbuild.version import __version__ as __version__

if TYPE_CHECKING:
    from dsbuild.builder import build as build

_HOMES = {
    "build": "builder",
    "merge": "checks",
    "validate": "checks",
    "repair": "checks",
    "open": "reader",
    "Spec": "spec",
    "Manifest": "manifest.manifest",
    "Policy": "policy.interface",
    "PolicyContext": "policy.interface",
    "EpisodeContext": "policy.interface",
    "EnvInfo": "environment",
    "DsbuildError": "errors",
    "UsageError": "errors",
    "DataError": "errors",
    "RunError": "errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dsbuild' has no attribute {name!r}")
    return getattr(importlib.import_module(f"dsbuild.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*_HOMES, "__version__"]


register_with_gymnasium()
