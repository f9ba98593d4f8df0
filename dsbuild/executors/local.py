"""Workers as processes on this machine."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from dsbuild.engines import backend
from dsbuild.job import Job
from dsbuild.processes import run_tasks
from dsbuild.progress import OnProgress
from dsbuild.worker import run_worker


@dataclass(frozen=True)
class LocalExecutor:
    jobs: int

    def run(self, job: Job, worker_ids: Sequence[int], on_progress: OnProgress) -> None:
        for _ in run_tasks(
            partial(run_worker, job),
            worker_ids,
            jobs=self.jobs,
            on_event=on_progress,
            warm_up=partial(backend(job.spec).warm_up, job.spec),
            name="worker {}".format,
        ):
            pass
