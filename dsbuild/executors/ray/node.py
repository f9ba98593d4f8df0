"""What runs on Ray's nodes."""

import os
import time
from pathlib import Path

from dsbuild.errors import DsbuildError, RunError
from dsbuild.executors.ray.luggage import Luggage
from dsbuild.job import Job
from dsbuild.manifest.folder import SPEC
from dsbuild.manifest.frozen import FrozenSpec
from dsbuild.version import __version__
from dsbuild.worker import run_worker

_PATIENCE_SECONDS = 10


def inspect(token: Path, version: str) -> str | None:
    """What keeps this node from joining a build whose driver wrote `token`, if anything."""
    if version != __version__:
        return f"has dsbuild {__version__}, not {version}"
    if not _appears(token):
        return "does not see the same folder"
    return None if os.access(token.parent, os.W_OK) else "may not write to the folder"


def work(job: Job, luggage: Luggage, worker_id: int) -> DsbuildError | None:
    """Our errors are returned: Ray would wrap a raised one in a traceback."""
    try:
        # A node that joined late was never inspected, and must not build on a disk of its own.
        if not _appears(job.folder / SPEC) or FrozenSpec.of(job.folder) != job.frozen:
            raise RunError(f"worker {worker_id} ran on a node that does not see {job.folder}")
        with luggage.unpacked(job) as here:
            run_worker(here, worker_id)
    except DsbuildError as error:
        return error
    return None


def _appears(path: Path) -> bool:
    """A network file system may take a moment to show another machine's file."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not os.access(path, os.F_OK):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.2)
    return True
