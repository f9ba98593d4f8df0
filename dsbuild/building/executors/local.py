"""Workers as processes on this machine, or one after the other in this process."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from dsbuild.building.plan import Task, Workload
from dsbuild.building.worker import run_worker
from dsbuild.engines.backends import warm_up_for
from dsbuild.spec import Spec
from dsbuild.system.arguments import whole_number
from dsbuild.system.cpus import usable_cpus
from dsbuild.system.processes import run_tasks
from dsbuild.system.progress import OnProgress


@dataclass(frozen=True)
class LocalExecutor:
    jobs: int | None = None
    """Workers that run at once. By default, one for each usable CPU."""

    def __post_init__(self) -> None:
        if self.jobs is not None:
            whole_number("jobs", self.jobs, 1)

    def default_workers(self, spec: Spec) -> int:
        return 1 if spec.has_live_policy else usable_cpus()

    def check(self, workload: Workload, worker_ids: Sequence[int]) -> None:
        """Making the plan has shown that this machine can run it."""

    def run(self, workload: Workload, worker_ids: Sequence[int], on_progress: OnProgress) -> None:
        for _ in run_tasks(
            _run_task,
            workload.tasks(worker_ids),
            jobs=1 if workload.is_live else self.jobs or usable_cpus(),
            on_event=on_progress,
            warm_up=partial(_call_all, [warm_up_for(plan.spec) for plan in workload.plans]),
        ):
            pass


def _call_all(functions: Sequence[Callable[[], None]]) -> None:
    for function in functions:
        function()


def _run_task(task: Task, on_progress: OnProgress) -> None:
    run_worker(*task, on_progress)
