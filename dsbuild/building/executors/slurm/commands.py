"""Slurm's own commands, and one dataset's jobs in its queue. Nothing here needs accounting."""

import contextlib
import os
import re
import shlex
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

from dsbuild.building.executors.slurm.scripts import MERGE_JOB_NAME, Script, logs_folder
from dsbuild.building.logs import read_submissions
from dsbuild.building.plan import Workload
from dsbuild.system.errors import RunError, UsageError

_ENDED = {
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED"),
    *("NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"),
}
# What an enclosing job would leak into ours, and defaults that would change a command's meaning.
_UNWANTED_VARIABLE = re.compile(
    r"SLURM_(?!CONF|JWT)|SQUEUE_|SCANCEL_|SBATCH_(ARRAY_INX|CLUSTERS|ERROR|WAIT$|NO_REQUEUE)"
)
_MAX_POLL_SECONDS = 30
_MAX_FAILED_POLLS = 20
_KILL_WAIT_SECONDS = 45


@dataclass(frozen=True)
class QueueEntry:
    job_id: int
    """An array's tasks share it."""
    task: int | None
    state: str
    name: str

    @property
    def has_ended(self) -> bool:
        return self.state in _ENDED


class SubmitLimitError(RunError):
    """A refusal to queue that many more of the user's jobs. Each task of an array counts."""


@dataclass(frozen=True)
class Cluster:
    name: str | None
    """The value of `--clusters`, which may be a list. None is this machine's own cluster."""

    @classmethod
    def from_environment(cls) -> Self:
        """The cluster that sbatch would submit to. Other commands don't read SBATCH_CLUSTERS."""
        return cls(os.environ.get("SLURM_CLUSTERS") or os.environ.get("SBATCH_CLUSTERS") or None)

    def test_submit(self, script: Script) -> None:
        """Have Slurm check the options and the limits, without submitting anything."""
        try:
            self.sbatch(script, "--test-only")
        except RunError as error:
            if isinstance(error, SubmitLimitError) or "Unable to contact" in str(error):
                raise
            if not re.search("not available|busy", str(error)):  # A real job would wait for that.
                raise UsageError(str(error)) from None

    def array_limit(self) -> int | None:
        # scontrol asks one cluster at a time.
        names = [name for name in self.name.split(",") if name != "all"] if self.name else [None]
        config = "".join(Cluster(name).run("scontrol", "show", "config") for name in names)
        limits = re.findall(r"(?:MaxArraySize|max_array_tasks)\s*=\s*(\d+)", config, re.IGNORECASE)
        return min(map(int, limits), default=None)

    def command(self, program: str, *arguments: str) -> list[str]:
        return [program, *([f"--clusters={self.name}"] if self.name else []), *arguments]

    def sbatch(self, script: Script, mode: str) -> str:
        # The options are repeated: SBATCH_* variables override a script, but not a command line.
        options = [f"--{k}" if v is True else f"--{k}={v}" for k, v in script.options.items()]
        return self.run("sbatch", mode, *options, stdin=str(script))

    def run(self, program: str, *arguments: str, stdin: str = "") -> str:
        try:
            result = subprocess.run(
                self.command(program, *arguments),
                input=stdin,
                env={k: v for k, v in os.environ.items() if not _UNWANTED_VARIABLE.match(k)},
                capture_output=True,
                text=True,
                errors="replace",
            )
        except FileNotFoundError:
            raise UsageError(
                f"Slurm's {program} is not on the PATH. "
                f"Run this on a login node, or see the scripts with --dry-run."
            ) from None
        if not result.returncode:
            return result.stdout
        if limit := re.search(r"\w*SubmitJob\w*", result.stderr):
            raise SubmitLimitError(
                f"Slurm takes no more of your jobs ({limit[0]}). Run the same command when some "
                f"have ended, or choose another --account."
            )
        raise RunError(f"{program} failed:\n{result.stderr.strip()}")


@dataclass
class Queue:
    """One dataset's jobs. They stay on one cluster, since a job can't wait for another's."""

    workload: Workload
    cluster: Cluster

    @classmethod
    def of(cls, workload: Workload) -> Self:
        """The queue of the cluster that still has jobs of this dataset, or else of the user's."""
        chosen = Cluster.from_environment()
        for submission in read_submissions(workload.folder)[-1:]:
            earlier = cls(workload, Cluster(submission.cluster))
            with contextlib.suppress(RunError):  # The folder may have come from another site.
                if earlier.cluster == chosen or earlier._unended():
                    return earlier
        return cls(workload, chosen)

    def submit(self, script: Script) -> int:
        """The job's id. From then on, this is the queue of the cluster that took it."""
        answer = self.cluster.sbatch(script, "--parsable")
        if not (job := re.search(r"^(\d+)(?:;(.+))?$", answer, re.MULTILINE)):
            raise RunError(f"sbatch gave no job id, but this: {answer!r}")
        self.cluster = Cluster(job[2] or self.cluster.name)
        return int(job[1])

    def name(self, job_id: int) -> str:
        return f"job {job_id} on {self.cluster.name}" if self.cluster.name else f"job {job_id}"

    def live_jobs(self) -> list[QueueEntry]:
        """The jobs that go on, once it shows whether a stopping task is cancelled or requeued."""
        deadline = time.monotonic() + _KILL_WAIT_SECONDS
        while True:
            live = self._unended()
            if all(entry.state != "COMPLETING" for entry in live) or time.monotonic() > deadline:
                return live
            time.sleep(2)

    def workers_of(self, jobs: Sequence[QueueEntry]) -> set[int]:
        """The jobs' workers. An array that was submitted by hand has no record, so may run any."""
        arrays = {array.job_id: array for array in read_submissions(self.workload.folder)}
        workers: set[int] = set()
        for entry in jobs:
            if entry.task is not None:
                if entry.job_id not in arrays:
                    return set(self.workload.worker_ids)
                if set(arrays[entry.job_id].games).issuperset(self.workload.games):
                    workers.update(arrays[entry.job_id].workers_of(entry.task))
        return workers

    def wait(self, meanwhile: Callable[[], None]) -> list[QueueEntry]:
        """Wait, and return the last listing, in which all of the dataset's jobs have ended."""
        started, failures = time.monotonic(), 0
        jobs: list[QueueEntry] = []
        while True:
            try:
                jobs, failures = self._read(), 0
            except RunError:  # A busy controller times out now and then.
                if (failures := failures + 1) > _MAX_FAILED_POLLS:
                    raise
            meanwhile()
            ours = [job for job in jobs if job.task is not None or job.name == MERGE_JOB_NAME]
            if not failures and all(job.has_ended for job in ours):
                return jobs
            time.sleep(min(1 + (time.monotonic() - started) / 20, _MAX_POLL_SECONDS))

    def cancel_command(self) -> str:
        ids: list[str] = []
        with contextlib.suppress(RunError):
            ids += map(str, sorted({entry.job_id for entry in self._unended()}))
        return shlex.join(self.cluster.command("scancel", *(ids or ["JOB"])))

    def _unended(self) -> list[QueueEntry]:
        return [entry for entry in self._read() if not entry.has_ended]

    def _read(self) -> list[QueueEntry]:
        """The user's jobs in the logs' folder, with those that ended in the last few minutes."""
        listing = self.cluster.run(
            "squeue",
            *(f"--user={os.getuid()}", "--all", "--states=all", "--array", "--noheader"),
            "--format=%F|%K|%T|%j|%Z",
        )
        pattern = rf"^(\d+)\|([^|]*)\|(\w+)\|(.*)\|{re.escape(str(logs_folder(self.workload)))}$"
        return [
            QueueEntry(int(job_id), int(task) if task.isdigit() else None, state, name)
            for job_id, task, state, name in re.findall(pattern, listing, re.MULTILINE)
        ]
