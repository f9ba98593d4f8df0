"""Executors decide where workers run. Each of them ends in `run_worker`."""

from collections.abc import Sequence
from typing import Protocol

from dsbuild.job import Job
from dsbuild.progress import OnProgress
from dsbuild.spec import Spec


class Executor(Protocol):
    def default_workers(self, spec: Spec) -> int:
        """The `num_workers` of a new dataset whose user named none."""

    def check(self, job: Job, worker_ids: Sequence[int]) -> None:
        """Raise if `run` is bound to fail. The folder is not claimed yet: leave nothing in it."""

    def run(self, job: Job, worker_ids: Sequence[int], on_progress: OnProgress) -> None:
        """Run these workers of a started job, or queue them. Raise if one of them fails."""
