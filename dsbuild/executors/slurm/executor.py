"""Submitting what is neither finished nor queued, and following it."""

import contextlib
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dsbuild.episode import SPLITS
from dsbuild.errors import RunError, UsageError
from dsbuild.executors.follow import Follower
from dsbuild.executors.slurm import commands, scripts
from dsbuild.executors.slurm.commands import QueueEntry
from dsbuild.executors.slurm.scripts import MERGE_JOB_NAME, Script, logs_folder
from dsbuild.executors.slurm.settings import SlurmSettings
from dsbuild.files import publish_bytes
from dsbuild.job import Job
from dsbuild.manifest.folder import LOGS
from dsbuild.manifest.logbook import Submission, read_log, read_submissions
from dsbuild.manifest.status import unfinished_statuses
from dsbuild.progress import OnProgress, ignore
from dsbuild.ranges import name_workers
from dsbuild.spec import Spec

_EPISODES_PER_WORKER = 1000
_MAX_DEFAULT_WORKERS = 1024
_MAX_POLL_SECONDS = 30
_MAX_FAILED_POLLS = 20
_KILL_WAIT_SECONDS = 45


@dataclass(frozen=True)
class SlurmExecutor:
    settings: SlurmSettings
    jobs: int | None = None
    """Workers that a task runs at once. By default, one for each of its CPUs."""
    wait: bool = False
    say: Callable[[str], None] = ignore

    def default_workers(self, spec: Spec) -> int:
        """By the dataset's size, since a login node says nothing about the cluster."""
        episodes = sum(map(spec.total_episodes, SPLITS))
        workers = min(math.ceil(episodes / _EPISODES_PER_WORKER), _MAX_DEFAULT_WORKERS)
        return math.ceil(workers / self._workers_at_once) * self._workers_at_once

    def dry_run(self, job: Job, worker_ids: Sequence[int]) -> str:
        """Both scripts, without asking Slurm. Submitted as one, only the first runs."""
        if not worker_ids:
            return "# Nothing to submit: these workers have finished.\n"
        array, _ = self._array(job, worker_ids, limit=None)
        return f"{array}\n{scripts.merge_script(job, ['ARRAY_JOB_ID'], self.settings)}"

    def check(self, job: Job, worker_ids: Sequence[int]) -> None:
        self.dry_run(job, worker_ids)
        commands.rehearse(self._array(job, worker_ids, commands.array_limit())[0])

    def run(self, job: Job, worker_ids: Sequence[int], on_progress: OnProgress) -> None:
        follower = Follower(job, worker_ids, on_progress) if self.wait else None
        try:
            will_merge = self._submit(job, worker_ids)
            queue = _wait_for_queue(job, follower) if follower else []
        except KeyboardInterrupt as stop:
            stop.add_note(
                f"The jobs go on. Follow them with the same command, "
                f"or stop them with `scancel {_live_job_ids(job) or 'JOB'}`."
            )
            raise
        if follower:
            _require_finished(job, worker_ids)
            if will_merge:
                _require_merged(job, queue, will_merge)

    @property
    def _workers_at_once(self) -> int:
        return self.jobs or self.settings.cpus_per_task or 1

    def _array(self, job: Job, worker_ids: Sequence[int], limit: int | None) -> tuple[Script, int]:
        if limit == 0:
            raise UsageError("this cluster allows no job arrays; run `srun dsbuild build` instead")
        wanted = math.ceil(len(worker_ids) / self._workers_at_once)
        tasks = min(wanted, self.settings.max_tasks, limit or wanted)
        return scripts.build_script(job, worker_ids, tasks, self.settings, self.jobs), tasks

    def _submit(self, job: Job, worker_ids: Sequence[int]) -> int | None:
        """Returns the job that will merge, unless some workers are left to a later command."""
        logs_folder(job).mkdir(exist_ok=True)
        live = _live_jobs(job)
        arrays = {entry.job_id for entry in live if entry.task is not None}
        merges = [entry.job_id for entry in live if entry.name == MERGE_JOB_NAME]
        queued, unfinished = _queued_workers(job, live), set(job.unfinished_workers)
        if skipped := unfinished.intersection(worker_ids, queued):
            self.say(f"{name_workers(skipped, 'is', 'are')} still queued or running")
        if missing := sorted(unfinished.intersection(worker_ids) - queued):
            arrays.add(self._submit_array(job, missing))
        if unfinished - queued - set(missing) or not arrays:
            return None
        if merges and not missing:
            return max(merges)
        merge_id = commands.submit(scripts.merge_script(job, sorted(arrays), self.settings))
        self.say(f"submitted job {merge_id}, which will merge and validate")
        for superseded in merges:  # It would not wait for the new array.
            with contextlib.suppress(RunError):
                commands.cancel_if_pending(superseded)
        return merge_id

    def _submit_array(self, job: Job, worker_ids: Sequence[int]) -> int:
        script, tasks = self._array(job, worker_ids, commands.array_limit())
        job_id = commands.submit(script)
        self.say(
            f"submitted job {job_id}: {name_workers(worker_ids)} "
            f"in an array of {tasks:,}, with logs in {job.folder / LOGS}"
        )
        Submission(job_id=job_id, worker_ids=tuple(worker_ids), num_tasks=tasks).record(job.folder)
        copy = logs_folder(job) / f"build_{job_id}.sh"
        publish_bytes(str(script).encode(), copy, job.folder.scratch, overwrite=True)
        return job_id


def _live_jobs(job: Job) -> list[QueueEntry]:
    """A task that is being stopped may be cancelled or requeued, so wait until that shows."""
    deadline = time.monotonic() + _KILL_WAIT_SECONDS
    while True:
        live = [entry for entry in commands.read_queue(logs_folder(job)) if not entry.has_ended]
        if all(entry.state != "COMPLETING" for entry in live) or time.monotonic() > deadline:
            return live
        time.sleep(2)


def _queued_workers(job: Job, live: Sequence[QueueEntry]) -> set[int]:
    """An array that was submitted by hand has no record, and might run any worker."""
    arrays = {submission.job_id: submission for submission in read_submissions(job.folder)}
    queued: set[int] = set()
    for entry in live:
        if entry.task is not None:
            if entry.job_id not in arrays:
                return set(job.frozen.worker_ids)
            queued.update(arrays[entry.job_id].workers_of(entry.task))
    return queued


def _wait_for_queue(job: Job, follower: Follower) -> list[QueueEntry]:
    """Returns the last listing, in which all of the dataset's jobs have ended."""
    started, failures = time.monotonic(), 0
    queue: list[QueueEntry] = []
    while True:
        try:
            queue, failures = commands.read_queue(logs_folder(job)), 0
        except RunError:  # A busy controller times out now and then.
            if (failures := failures + 1) > _MAX_FAILED_POLLS:
                raise
        follower.poll()
        ours = [e for e in queue if e.task is not None or e.name == MERGE_JOB_NAME]
        if not failures and all(entry.has_ended for entry in ours):
            return queue
        time.sleep(min(1 + (time.monotonic() - started) / 20, _MAX_POLL_SECONDS))


def _live_job_ids(job: Job) -> str:
    try:
        queue = commands.read_queue(logs_folder(job))
    except RunError:
        return ""
    return " ".join(map(str, sorted({entry.job_id for entry in queue if not entry.has_ended})))


def _require_finished(job: Job, worker_ids: Sequence[int]) -> None:
    wanted = set(worker_ids)
    if failed := [w for w in unfinished_statuses(job.folder, job.frozen) if w.worker_id in wanted]:
        first = next((worker for worker in failed if worker.last_error), failed[0])
        log = f" ({job.folder / first.log})" if first.log else ""
        raise RunError(
            f"{name_workers((worker.worker_id for worker in failed), 'has', 'have')} not finished\n"
            f"  worker {first.worker_id}{log}: {first.last_error or 'its job ended early'}\n"
            f"See `dsbuild info {job.folder.quoted}`. The same command submits what is left."
        )


def _require_merged(job: Job, queue: Sequence[QueueEntry], merge_id: int) -> None:
    """The newest merge job decides: another command may have replaced ours."""
    states = {entry.job_id: entry.state for entry in queue if entry.name == MERGE_JOB_NAME}
    merge_id = max([merge_id, *states])
    name = f"{LOGS}/{scripts.merge_log(merge_id)}"
    log = read_log(job.folder, name)  # Slurm soon forgets a job, and then only its log can tell.
    if states.get(merge_id) != "COMPLETED" and scripts.MERGE_SUCCEEDED not in log:
        raise RunError(
            f"job {merge_id}, which was to merge and validate, ended as "
            f"{states.get(merge_id, 'FAILED')}. From {job.folder / name}:\n"
            + "\n".join(f"  {line}" for line in log.splitlines()[-10:])
        )
