"""Workers seen from outside: how far each one is, where it logs, and why it stopped.

The logs are no part of the dataset. They only explain, so a file that is damaged is passed over,
and one that can't be written is no error.
"""

import contextlib
import fnmatch
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import ClassVar, TypeVar

from pydantic import Field

from dsbuild.building.plan import Plan, Workload
from dsbuild.format.document import Count, Document, SystemText
from dsbuild.format.folder import Folder
from dsbuild.format.frozen import FrozenSpec
from dsbuild.format.layout import LOGS, receipt_name
from dsbuild.format.receipt import Receipt
from dsbuild.spec.episode import SPLITS, Split
from dsbuild.system.errors import DataError, FileError
from dsbuild.system.progress import OnProgress, Progress

_Entry = TypeVar("_Entry", bound=Document)

_TAIL_BYTES = 1 << 16
_MAX_ERROR_LENGTH = 10_000
_ERROR_LINE = re.compile(r"^.*(?:\berror|Error): .*", re.MULTILINE)


class LastRun(Document):
    """A worker's latest run. It is removed when the worker finishes."""

    max_bytes: ClassVar[int] = 1 << 20

    log: SystemText | None = Field(description="Relative to the dataset, if it is inside.")
    error: SystemText | None = None


class Submission(Document):
    """A Slurm job array. Its task `t` runs every `num_tasks`th of the workers, from the `t`th."""

    job_id: Count
    cluster: str | None = Field(default=None, pattern=r"^[\w.,-]+$")
    worker_ids: tuple[Count, ...]
    num_tasks: int = Field(ge=1)
    games: tuple[str, ...] = Field(default=(), description="Of a collection.")

    def workers_of(self, task: int) -> tuple[int, ...]:
        return self.worker_ids[task :: self.num_tasks]


@dataclass(frozen=True)
class WorkerStatus:
    worker_id: int
    total_episodes: int
    stored_episodes: dict[Split, int]
    """The episodes that lie whole in published shards."""
    last_error: str | None
    log: str | None


class ProgressPoller:
    """Reports the progress of workers on other machines, from the receipts that they publish.

    Make it before the workers start: its first reports are what earlier runs did.
    """

    def __init__(
        self, workload: Workload, worker_ids: Sequence[int], on_progress: OnProgress
    ) -> None:
        self._workload, self._on_progress = workload, on_progress
        self._watched = {
            (plan.spec.env, worker_id): Progress(worker_id, env=plan.spec.env)
            for plan, worker_id in workload.tasks(worker_ids)
        }
        self._last_read: dict[tuple[str, int, Split], Receipt] = {}
        self.poll()

    def poll(self) -> None:
        for plan in self._workload.plans:
            unfinished = set(plan.unfinished_workers)
            for key in [key for key in self._watched if key[0] == plan.spec.env]:
                self._watched[key] = progress = self._with_new_receipts(plan, self._watched[key])
                self._on_progress(progress)
                if progress.worker_id not in unfinished:
                    del self._watched[key]

    def _with_new_receipts(self, plan: Plan, progress: Progress) -> Progress:
        worker_id = progress.worker_id
        for split in SPLITS:
            last = self._last_read.get(key := (progress.env, worker_id, split))
            with contextlib.suppress(DataError):  # Its worker will say what is damaged.
                for receipt, _ in plan.folder.receipts(plan.frozen, split, worker_id, after=last):
                    for entry in receipt.new_episodes:
                        progress = progress.after(entry.outcome, entry.length)
                    self._last_read[key] = receipt
        return progress


def unfinished_statuses(folder: Folder, frozen: FrozenSpec) -> Iterator[WorkerStatus]:
    runs = _read_last_runs(folder)
    logged_error = cache(lambda log: _last_error(folder, log))
    for worker_id in folder.unfinished_workers(frozen):
        run = runs.get(worker_id, LastRun(log=None))
        error = run.error or (logged_error(run.log) if run.log else None)
        stored = dict.fromkeys(SPLITS, 0)
        for split in SPLITS:
            try:
                stored[split] = _stored_episodes(folder, frozen, split, worker_id)
            except DataError as damage:
                error = str(damage)
        total = sum(len(frozen.share(split, worker_id)) for split in SPLITS)
        yield WorkerStatus(worker_id, total, stored, error, run.log)


def task_log(job_id: int | str, task: int | str) -> str:
    """The file name, in DIR/logs, of an array task's output."""
    return f"build_{job_id}_{task}.log"


def record_run(folder: Folder, worker_id: int, error: str | None = None) -> None:
    """Replace what is known of the worker by this process's log, and its error if it has one."""
    run = LastRun(log=_own_log(folder), error=error and error[-_MAX_ERROR_LENGTH:])
    if run.log or run.error:
        with contextlib.suppress(OSError):
            folder.replace(run, _run_name(worker_id))
    else:
        forget_run(folder, worker_id)


def forget_run(folder: Folder, worker_id: int) -> None:
    with contextlib.suppress(OSError):
        folder.storage.remove(_run_name(worker_id))


def read_submissions(folder: Folder) -> list[Submission]:
    """The job arrays that were submitted, oldest first."""
    return [submission for _, submission in _read_all(folder, "build_*.json", Submission).values()]


def _read_last_runs(folder: Folder) -> dict[int, LastRun]:
    """The latest that is known of each worker, from itself or from whoever submitted it."""
    dated: dict[int, tuple[float, LastRun]] = {}
    for when, array in _read_all(folder, "build_*.json", Submission).values():
        for position, worker_id in enumerate(array.worker_ids):
            log = task_log(array.job_id, position % array.num_tasks)
            dated[worker_id] = when, LastRun(log=f"{LOGS}/{log}")
    for name, (when, run) in _read_all(folder, "worker_*.json", LastRun).items():
        if match := re.fullmatch(r"worker_([0-9]+)\.json", name):
            submitted, task = dated.get(int(match[1]), (when, run))
            if when >= submitted or not folder.local.storage.exists(task.log or ""):
                dated[int(match[1])] = when, run
    return {worker_id: run for worker_id, (_, run) in dated.items()}


def read_log(folder: Folder, name: str) -> str:
    """The end of a log. Only those in DIR/logs are read: a stranger may have written the name."""
    storage = folder.local.storage
    with contextlib.suppress(FileError, ValueError):
        if posixpath.dirname(name) == LOGS and not storage.links_outside(name):
            start = max(0, storage.size(name) - _TAIL_BYTES)
            return storage.read(name, start).decode(errors="replace")
    return ""


def _last_error(folder: Folder, log: str) -> str | None:
    """The log's last error, which is all that a killed task, or one that never began, leaves."""
    lines: list[str] = _ERROR_LINE.findall(read_log(folder, log))
    return lines[-1].removeprefix("error: ") if lines else None


def _stored_episodes(folder: Folder, frozen: FrozenSpec, split: Split, worker_id: int) -> int:
    if not (numbers := folder.receipt_numbers(split, worker_id)):
        return 0
    receipt, _ = folder.receipt(frozen, receipt_name(split, worker_id, numbers[-1]))
    return receipt.cursor.episode_index - frozen.share(split, worker_id).start


def _run_name(worker_id: int) -> str:
    return f"{LOGS}/worker_{worker_id:02d}.json"


def _own_log(folder: Folder) -> str | None:
    """The file that a launcher sends our standard error to."""
    path, root = Path(os.path.realpath("/proc/self/fd/2")), folder.path
    if not path.is_file():
        return None
    return str(path.relative_to(root) if path.is_relative_to(root) else path)


def _read_all(folder: Folder, pattern: str, kind: type[_Entry]) -> dict[str, tuple[float, _Entry]]:
    """The entries by file name, with the time of writing, oldest first."""
    entries = {}
    for name in fnmatch.filter(folder.storage.names_in(LOGS), pattern):
        with contextlib.suppress(FileError):
            path = f"{LOGS}/{name}"
            entries[name] = folder.storage.modified(path), folder.load(kind, path)
    return dict(sorted(entries.items(), key=lambda item: item[1][0]))
