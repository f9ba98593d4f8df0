"""The Slurm executor: it submits what is neither finished nor queued, and follows it."""

import bisect
import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from dsbuild.building.executors.slurm import scripts
from dsbuild.building.executors.slurm.commands import Cluster, Queue, QueueEntry, SubmitLimitError
from dsbuild.building.executors.slurm.scripts import MERGE_JOB_NAME, Script, logs_folder
from dsbuild.building.executors.slurm.settings import SlurmSettings
from dsbuild.building.logs import ProgressPoller, Submission, read_log, unfinished_statuses
from dsbuild.building.plan import Task, Workload
from dsbuild.format.layout import LOGS
from dsbuild.spec import Spec
from dsbuild.spec.episode import SPLITS
from dsbuild.spec.worker_ids import name_workers
from dsbuild.system.errors import RunError, UsageError
from dsbuild.system.progress import OnProgress, ignore

_EPISODES_PER_WORKER = 1000
_MAX_DEFAULT_WORKERS = 1024


@dataclass(frozen=True)
class SlurmExecutor:
    settings: SlurmSettings
    jobs: int | None = None
    """Workers that a task runs at once. By default, one for each of its CPUs."""
    wait: bool = False
    say: Callable[[str], None] = ignore

    def default_workers(self, spec: Spec) -> int:
        """A number that fits the dataset's size. A login node says nothing about the cluster."""
        episodes = sum(map(spec.total_episodes, SPLITS))
        workers = min(math.ceil(episodes / _EPISODES_PER_WORKER), _MAX_DEFAULT_WORKERS)
        return math.ceil(workers / self._workers_at_once) * self._workers_at_once

    def dry_run(self, workload: Workload, worker_ids: Sequence[int]) -> str:
        """Both scripts, without asking Slurm. Submitted as one, only the first runs."""
        if not worker_ids:
            return "# Nothing to submit: these workers have finished.\n"
        array = self._array(workload, worker_ids, self._tasks_for(worker_ids))
        return f"{array}\n{scripts.merge_script(workload, ['ARRAY_JOB_ID'], self.settings)}"

    def check(self, workload: Workload, worker_ids: Sequence[int]) -> None:
        self.dry_run(workload, worker_ids)
        if (cluster := Cluster.from_environment()).array_limit() == 0:
            raise UsageError("this cluster allows no job arrays; run `srun dsbuild build` instead")
        try:
            cluster.test_submit(self._array(workload, worker_ids, tasks=1))
        except SubmitLimitError:
            if not Queue.of(workload).live_jobs():  # Otherwise, there may be nothing to add.
                raise

    def run(self, workload: Workload, worker_ids: Sequence[int], on_progress: OnProgress) -> None:
        poller = ProgressPoller(workload, worker_ids, on_progress) if self.wait else None
        queue = Queue.of(workload)
        try:
            merge_id = self._submit(queue, worker_ids)
            if not poller:
                return
            ended = queue.wait(poller.poll)
            _require_finished(workload, worker_ids)
            if not merge_id and not workload.unfinished_workers:
                merge_id = self._submit_merge(queue, [])
                ended = queue.wait(poller.poll)
        except KeyboardInterrupt as stop:
            stop.add_note(
                f"The jobs go on. Follow them with the same command, "
                f"or stop them with `{queue.cancel_command()}`."
            )
            raise
        if merge_id:
            _require_merged(workload, ended, merge_id)

    @property
    def _workers_at_once(self) -> int:
        return self.jobs or self.settings.cpus_per_task or 1

    def _tasks_for(self, worker_ids: Sequence[int]) -> int:
        return min(math.ceil(len(worker_ids) / self._workers_at_once), self.settings.max_tasks)

    def _array(self, workload: Workload, worker_ids: Sequence[int], tasks: int) -> Script:
        return scripts.build_script(workload, worker_ids, tasks, self.settings, self.jobs)

    def _submit(self, queue: Queue, worker_ids: Sequence[int]) -> int | None:
        """Submit the work, and return the job that will merge, if there is one yet."""
        logs_folder(queue.workload).mkdir(parents=True, exist_ok=True)
        live = queue.live_jobs()
        arrays = {entry.job_id for entry in live if entry.task is not None}
        merges = [entry.job_id for entry in live if entry.name == MERGE_JOB_NAME]
        queued, unfinished = queue.workers_of(live), set(queue.workload.unfinished_workers)
        if skipped := unfinished.intersection(worker_ids, queued):
            self.say(f"{name_workers(skipped, 'is', 'are')} still queued or running")
        if missing := sorted(unfinished.intersection(worker_ids) - queued):
            while merges:  # It would not wait for the new array, and may hold a place that we need.
                with contextlib.suppress(RunError):
                    queue.cluster.run("scancel", "--quiet", "--state=PENDING", str(merges.pop()))
            arrays.add(self._submit_array(queue, missing))
        if unfinished - queued - set(missing) or not arrays:
            return None
        return max(merges) if merges else self._submit_merge(queue, sorted(arrays))

    def _submit_array(self, queue: Queue, worker_ids: Sequence[int]) -> int:
        folder, array = queue.workload.folder, partial(self._array, queue.workload, worker_ids)
        tasks = _tasks_that_fit(queue.cluster, array, self._tasks_for(worker_ids))
        job_id = queue.submit(script := array(tasks))
        self.say(
            f"submitted {queue.name(job_id)}: {name_workers(worker_ids)} "
            f"in an array of {tasks:,}, with logs in {folder.local.where(LOGS)}"
        )
        submission = Submission(
            job_id=job_id,
            cluster=queue.cluster.name,
            worker_ids=tuple(worker_ids),
            num_tasks=tasks,
            games=queue.workload.games,
        )
        folder.replace(submission, f"{LOGS}/build_{job_id}.json")
        folder.storage.replace_bytes(str(script).encode(), f"{LOGS}/build_{job_id}.sh")
        return job_id

    def _submit_merge(self, queue: Queue, array_ids: Sequence[int]) -> int | None:
        try:
            job_id = queue.submit(scripts.merge_script(queue.workload, array_ids, self.settings))
        except SubmitLimitError:
            self.say(
                "your limit of jobs leaves no room for the one that validates; "
                "the last task will still merge"
            )
            return None
        self.say(f"submitted {queue.name(job_id)}, which will merge and validate")
        return job_id


def _tasks_that_fit(cluster: Cluster, array: Callable[[int], Script], wanted: int) -> int:
    """The largest array that Slurm takes, less a place for the merge job if places are limited."""

    def is_refused(tasks: int) -> bool:
        try:
            cluster.test_submit(array(tasks))
        except SubmitLimitError:
            return True
        return False

    places = min(wanted + 1, cluster.array_limit() or wanted + 1)
    if not is_refused(places):
        return min(wanted, places)
    return max(1, bisect.bisect(range(1, places), False, key=is_refused) - 1)


def _require_finished(workload: Workload, worker_ids: Sequence[int]) -> None:
    wanted = set(worker_ids)
    if failed := [
        (plan, worker)
        for plan in workload.plans
        for worker in unfinished_statuses(plan.folder, plan.frozen)
        if worker.worker_id in wanted
    ]:
        plan, first = max(failed, key=lambda pair: bool(pair[1].last_error))
        log = f" ({plan.folder.local.where(first.log)})" if first.log else ""
        raise RunError(
            f"{name_workers({w.worker_id for _, w in failed}, 'has', 'have')} not finished\n"
            f"  {Task(plan, first.worker_id)}{log}: "
            f"{first.last_error or 'its job ended early'}\n"
            f"See `dsbuild info {workload.folder.quoted}`. The same command submits what is left."
        )


def _require_merged(workload: Workload, queue: Sequence[QueueEntry], merge_id: int) -> None:
    """Raise unless the newest merge job succeeded. Another command may have replaced ours."""
    states = {entry.job_id: entry.state for entry in queue if entry.name == MERGE_JOB_NAME}
    merge_id = max([merge_id, *states])
    name = f"{LOGS}/{scripts.merge_log(merge_id)}"
    # Slurm soon forgets a job, and then only its log can tell.
    log = read_log(workload.folder, name)
    if states.get(merge_id) != "COMPLETED" and scripts.MERGE_SUCCEEDED not in log:
        raise RunError(
            f"job {merge_id}, which was to merge and validate, ended as "
            f"{states.get(merge_id, 'FAILED')}. From {workload.folder.local.where(name)}:\n"
            + "\n".join(f"  {line}" for line in log.splitlines()[-10:])
        )
