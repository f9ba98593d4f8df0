"""Whether a stored dataset's episodes can be played here."""

import shlex
import warnings
from collections.abc import Iterable

from dsbuild.engines.backends import backend
from dsbuild.format.document import differing_keys
from dsbuild.format.folder import Folder
from dsbuild.format.frozen import FrozenSpec, stored_info
from dsbuild.format.layout import SPEC
from dsbuild.system.errors import DataError, UsageError


def require_engine(folder: Folder, frozen: FrozenSpec, allowed: Iterable[str]) -> None:
    """Raises unless this dataset's engine can be used here, with the user's consent."""
    spec, name = frozen.spec, frozen.provenance.engine
    spec.capabilities.require("play", f"playing {folder}")
    module = spec.env_module
    if module and module not in ([allowed] if isinstance(allowed, str) else allowed):
        raise UsageError(
            f"playing the episodes of {folder} would import {module!r}, and dsbuild runs only code "
            f"that you name yourself.\nIf you trust it, add `--allow-import {shlex.quote(module)}`."
        )
    if keys := environment_changes(frozen):
        raise DataError(
            f"here {spec.env} has another {', '.join(keys)} than {folder.where(SPEC)} records.\n"
            f"Install the versions that its provenance lists."
        )
    built, here = frozen.provenance.engine_version, backend(spec).versions(spec)[name]
    if built != here:
        warnings.warn(
            f"{folder} was built with {name} {built!r}, not {here!r}, and may play differently",
            stacklevel=2,
        )


def environment_changes(frozen: FrozenSpec) -> list[str]:
    """The facts about its frames and actions that are not here what they were at the start."""
    spec = frozen.spec
    return differing_keys(frozen.environment, stored_info(backend(spec).describe(spec), spec))
