"""Workers as processes on this machine."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from dsbuild.cpus import usable_cpus
from dsbuild.engines import backend
from dsbuild.job import Job
from dsbuild.processes import run_tasks
from dsbuild.progress import OnProgress
from dsbuild.spec import Spec
from dsbuild.worker import run_worker


@dataclass(frozen=True)
class LocalExecutor:
    jobs: int | None = None
    """Workers that run at once. By default, one for each usable CPU."""

    def default_workers(self, spec: Spec) -> int:
        return usable_cpus()

    def check(self, job: Job, worker_ids: Sequence[int]) -> None:
        """Planning the job has shown that this machine can run it."""

    def run(self, job: Job, worker_ids: Sequence[int], on_progress: OnProgress) -> None:
        for _ in run_tasks(
            partial(run_worker, job),
            worker_ids,
            jobs=self.jobs or usable_cpus(),
            on_event=on_progress,
            warm_up=partial(backend(job.spec).warm_up, job.spec),
            name="worker {}".format,
        ):
            pass
