"""Reproducible episode datasets for world models and offline RL.

The names here are the whole public API. Each is imported on first use, so that `dsbuild --help`
is quick and reading a dataset loads no engine.
"""

import functools
import importlib
import os
from typing import TYPE_CHECKING, Any

from dsbuild.system.import_hook import when_imported
from dsbuild.system.version import __version__ as __version__

if TYPE_CHECKING:
    from dsbuild.building.builder import build as build
    from dsbuild.building.builder import extend as extend
    from dsbuild.building.recording import RecordEpisodes as RecordEpisodes
    from dsbuild.checking.validation import validate as validate
    from dsbuild.exporting.converting import export as export
    from dsbuild.format.manifest import Manifest as Manifest
    from dsbuild.locations.findings import Finding as Finding
    from dsbuild.locations.findings import Report as Report
    from dsbuild.measuring.evaluating.evaluation import Evaluation as Evaluation
    from dsbuild.measuring.evaluating.playing import evaluate as evaluate
    from dsbuild.measuring.scoring.scorer import score as score
    from dsbuild.measuring.scoring.scores import Comparison as Comparison
    from dsbuild.measuring.scoring.scores import Scores as Scores
    from dsbuild.outputs.preview.writing import preview as preview
    from dsbuild.outputs.report.page import report as report
    from dsbuild.play.policies.interface import EpisodeContext as EpisodeContext
    from dsbuild.play.policies.interface import Policy as Policy
    from dsbuild.play.policies.interface import PolicyContext as PolicyContext
    from dsbuild.reading.chunks import Chunks as Chunks
    from dsbuild.reading.dataset import Dataset as Dataset
    from dsbuild.reading.dataset import open as open
    from dsbuild.reading.episodes import Branch as Branch
    from dsbuild.reading.episodes import Episode as Episode
    from dsbuild.reading.loaders.batches import Batches as Batches
    from dsbuild.reading.loaders.torch_loader import TorchLoader as TorchLoader
    from dsbuild.reading.loaders.windows import Windows as Windows
    from dsbuild.spec import Spec as Spec
    from dsbuild.spec.environment import EnvInfo as EnvInfo
    from dsbuild.system.errors import DataError as DataError
    from dsbuild.system.errors import DsbuildError as DsbuildError
    from dsbuild.system.errors import RunError as RunError
    from dsbuild.system.errors import UsageError as UsageError
    from dsbuild.transfer.copying import Transfer as Transfer
    from dsbuild.transfer.pulling import pull as pull
    from dsbuild.transfer.pushing import push as push
    from dsbuild.writing.derived.deriving import derive as derive
    from dsbuild.writing.merging import merge as merge
    from dsbuild.writing.repairing import Repairs as Repairs
    from dsbuild.writing.repairing import repair as repair
    from dsbuild.writing.writer import Writer as Writer

_HOMES = {
    "build": "building.builder",
    "extend": "building.builder",
    "Writer": "writing.writer",
    "RecordEpisodes": "building.recording",
    "merge": "writing.merging",
    "validate": "checking.validation",
    "repair": "writing.repairing",
    "evaluate": "measuring.evaluating.playing",
    "Evaluation": "measuring.evaluating.evaluation",
    "push": "transfer.pushing",
    "pull": "transfer.pulling",
    "preview": "outputs.preview.writing",
    "report": "outputs.report.page",
    "export": "exporting.converting",
    "score": "measuring.scoring.scorer",
    "Scores": "measuring.scoring.scores",
    "Comparison": "measuring.scoring.scores",
    "open": "reading.dataset",
    "derive": "writing.derived.deriving",
    "Dataset": "reading.dataset",
    "Chunks": "reading.chunks",
    "Windows": "reading.loaders.windows",
    "Batches": "reading.loaders.batches",
    "TorchLoader": "reading.loaders.torch_loader",
    "Episode": "reading.episodes",
    "Branch": "reading.episodes",
    "Spec": "spec",
    "Manifest": "format.manifest",
    "Report": "locations.findings",
    "Finding": "locations.findings",
    "Repairs": "writing.repairing",
    "Transfer": "transfer.copying",
    "Policy": "play.policies.interface",
    "PolicyContext": "play.policies.interface",
    "EpisodeContext": "play.policies.interface",
    "EnvInfo": "spec.environment",
    "DsbuildError": "system.errors",
    "UsageError": "system.errors",
    "DataError": "system.errors",
    "RunError": "system.errors",
}
# These two import Grain and PyTorch, which `from dsbuild import *` and `help` must not need.
__all__ = [name for name in _HOMES if name not in ("Batches", "TorchLoader")]


@functools.cache
def _load(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dsbuild' has no attribute {name!r}")
    from dsbuild.system.failures import public

    value = getattr(public(importlib.import_module)(f"dsbuild.{_HOMES[name]}"), name)
    if not isinstance(value, type):
        value = public(value)
        value.__module__ = __name__  # This is where pickle finds it.
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


if not TYPE_CHECKING:  # Or a type checker would accept any name.
    __getattr__ = _load


# ONNX Runtime reads this once, when it is imported: by us, or by a user's policy. Without it, it
# keeps a device id and a store of telemetry events in the user's home.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
when_imported("gymnasium", then_import="dsbuild.engines.registration")
