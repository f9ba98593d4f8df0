"""Executors decide where workers run. Each of them ends in `run_worker`."""

from collections.abc import Sequence
from typing import Protocol

from dsbuild.job import Job
from dsbuild.progress import OnProgress


class Executor(Protocol):
    def run(self, job: Job, worker_ids: Sequence[int], on_progress: OnProgress) -> None:
        """Run these workers of a started job, and raise if one of them fails."""
