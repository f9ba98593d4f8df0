"""Building or extending a dataset or a collection, from what the user gave to the manifest."""

import contextlib
import os
import warnings
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeAlias, overload

from dsbuild.building.executors.interface import Executor
from dsbuild.building.executors.local import LocalExecutor
from dsbuild.building.extension import (
    TOTALS,
    cancel_extensions,
    claim_extension,
    extension_flags,
    plan_extensions,
)
from dsbuild.building.plan import Plan, Requests, claim_folder, describe_inherited, plan_builds
from dsbuild.building.requests import divide, divide_existing, read_spec_file, warn_of_unused_tables
from dsbuild.building.workload import Task, WorkerChoice, Workload
from dsbuild.format.folder import Folder
from dsbuild.format.layout import MANIFEST
from dsbuild.format.manifest import Manifest
from dsbuild.locations.advice import cancel_advice
from dsbuild.locations.cautions import warn_of_contents
from dsbuild.locations.members import Member, members_of
from dsbuild.locations.publishing import cancelled, is_cancelled
from dsbuild.spec import Spec
from dsbuild.spec.episode import SPLITS
from dsbuild.spec.recipe import given_fields
from dsbuild.system.cpus import usable_cpus
from dsbuild.system.errors import DataError, UsageError, printable
from dsbuild.system.forks import cached_property
from dsbuild.system.progress import OnProgress, ignore
from dsbuild.system.task_pool import TaskPool
from dsbuild.writing.manifests import as_returned, count, merge_members
from dsbuild.writing.starting import StartNote, require_whole_start

Built: TypeAlias = Manifest | dict[str, Manifest] | None
"""A dataset's manifest, or those of a collection by game. None while workers are unfinished."""

_MAX_PILOT_JOBS = 16


@overload
def build(  # A `Spec` is of one game, so it gives no collection.
    spec: Spec,
    output_dir: str | os.PathLike[str],
    *,
    worker_ids: None = None,
    jobs: int | None = None,
) -> Manifest: ...


@overload
def build(
    spec: Spec | Mapping[str, Any] | str | os.PathLike[str] | None,
    output_dir: str | os.PathLike[str],
    *,
    worker_ids: Iterable[int] | str | None = None,
    jobs: int | None = None,
) -> Built: ...


def build(
    spec: Spec | Mapping[str, Any] | str | os.PathLike[str] | None,
    output_dir: str | os.PathLike[str],
    *,
    worker_ids: Iterable[int] | str | None = None,
    jobs: int | None = None,
) -> Built:
    """Build or resume a dataset on this machine, or a collection if `env` lists games.

    `spec` is a `Spec`, a mapping of its fields, or the path of a recipe or of a spec.json. In a
    folder that was started before, whatever it leaves out comes from there, so `None` resumes.
    `worker_ids` are numbers, or text like `"3,8-15"`. `jobs` workers run at once; by default, one
    for each usable CPU.

    Returns the manifest, or a collection's manifests by game. Returns None if `worker_ids` leaves
    other workers unfinished.
    """
    if isinstance(spec, str | os.PathLike):
        given = given_fields(read_spec_file(spec, {}).fields)
    else:
        warn_of_unused_tables(given := given_fields(spec), {})
    executor, choice = _local(jobs), WorkerChoice.of(worker_ids)
    started = Build.prepare(given, Folder.at(output_dir), executor, choice, will_start=True).start()
    if spec is not None and (inherited := started.inherited):
        warnings.warn(inherited, stacklevel=3)
    return started.run()


def extend(
    path: str | os.PathLike[str],
    *,
    worker_ids: Iterable[int] | str | None = None,
    jobs: int | None = None,
    cancel: bool = False,
    **fields: Any,
) -> Built:
    """Grow a dataset or a collection to larger totals, playing only the new episodes.

    `fields` are totals like `total_episodes_train=5000` or `total_frames_val="1M"`, and
    `num_workers` for the number of new workers. `policy` and `env` name your own code, as when
    resuming. The other arguments, and the result, are those of `build`.

    `cancel` gives up an unfinished extension instead, and returns to the finished dataset.
    """
    given, executor, choice = given_fields(fields), _local(jobs), WorkerChoice.of(worker_ids)
    if cancel is not False:
        if cancel is not True or worker_ids is not None:
            raise UsageError("cancel is True or False, and goes for all workers")
        return as_returned(cancel_extensions(given, members_of(path)))
    return Build.prepare_extension(given, Folder.at(path), executor, choice).start().run()


def plan_build(given: Mapping[str, Any], folder: Folder) -> "Build":
    return Build.prepare(given, folder, LocalExecutor(), WorkerChoice())


def _local(jobs: int | None) -> LocalExecutor:
    if jobs is not None and jobs < 1:
        raise UsageError(f"jobs should be at least 1, not {jobs}")
    return LocalExecutor(jobs)


@dataclass(frozen=True)
class Build:
    """The workers that one command runs. Preparing checks and plans; `start` claims the folders."""

    workload: Workload
    requests: Requests
    claim: Callable[[Plan, Mapping[str, Any]], Plan]
    executor: Executor
    choice: WorkerChoice
    note: StartNote

    @classmethod
    def prepare(
        cls,
        given: Mapping[str, Any],
        folder: Folder,
        executor: Executor,
        choice: WorkerChoice,
        will_start: bool = False,
    ) -> Self:
        """A checked build. It writes nothing, except the note if it `will_start` after a pilot."""
        requests = divide(given, members_of(folder))
        default_workers = partial(_default_workers, executor, choice, "a new folder")
        collection = None if folder in requests else folder
        note = StartNote(folder, [own["env"] for own in requests.values()] if collection else [])
        before_pilots = note.write if will_start else lambda: None
        with note.undone_if_refused():
            jobs = _pilot_jobs(executor)
            plans = plan_builds(requests, default_workers, jobs, collection, before_pilots)
        return cls(Workload.of(folder, plans), requests, claim_folder, executor, choice, note)

    @classmethod
    def prepare_extension(
        cls, given: Mapping[str, Any], folder: Folder, executor: Executor, choice: WorkerChoice
    ) -> Self:
        members = members_of(folder)
        if members.is_collection and (members.unstarted or not given.keys() & TOTALS):
            require_whole_start(members)
        named = divide_existing(given, members)
        default_workers = partial(_default_workers, executor, choice, "a new extension")
        plans = plan_extensions(folder, named, default_workers, _pilot_jobs(executor))
        if not (given.keys() & TOTALS or any(plan.frozen.earlier_sizes for plan in plans)):
            raise UsageError(
                f"to extend {folder}, give a larger total, like --total-episodes-train"
            )
        workload = Workload.of(folder, plans, extension_flags(given, plans))
        requests = {member.folder: own for member, own in named.items()}
        note = StartNote(folder, workload.games)
        return cls(workload, requests, claim_extension, executor, choice, note)

    @cached_property
    def selected(self) -> list[int]:
        return self.choice.among(len(self.workload.worker_ids))

    @cached_property
    def tasks(self) -> list[Task]:
        """The selected workers that were unfinished at the start."""
        return self.workload.tasks(self.selected)

    @property
    def todo(self) -> list[int]:
        return sorted({task.worker_id for task in self.tasks})

    @property
    def total_episodes(self) -> int:
        return sum(len(plan.frozen.share(split, w)) for split in SPLITS for plan, w in self.tasks)

    @property
    def inherited(self) -> str | None:
        """Names the values that come from the folder, for the first dataset that has any."""
        notes = (
            describe_inherited(plan, self.requests[plan.folder]) for plan in self.workload.plans
        )
        return next(filter(None, notes), None)

    def start(self) -> Self:
        """The build to run, once claimed: another process may have chosen num_workers first."""
        workload, note = self.workload, self.note
        with note.undone_if_refused():
            if self.todo:
                self.executor.check(workload, self.todo)
            if workload.games and not all(plan.is_claimed for plan in workload.plans):
                note.write()
            plans = [self.claim(plan, self.requests[plan.folder]) for plan in workload.plans]
        note.remove()
        for flaw in dict.fromkeys(f for p in plans for f in p.frozen.provenance.not_reproducible):
            warnings.warn(f"this dataset is not reproducible: {printable(flaw)}", stacklevel=1)
        return replace(self, workload=Workload.of(workload.folder, plans, workload.extension))

    def run(self, on_progress: OnProgress = ignore) -> Built:
        """The manifests, which whoever finishes last writes, and then collection.json."""
        workload = self.workload
        # A manifest that was there before its workers ran says nothing about what they wrote.
        stale = {p.folder for p, _ in self.tasks}
        stale = {folder for folder in stale if folder.storage.exists(MANIFEST)}
        try:
            if self.todo:
                self.executor.run(workload, self.todo, on_progress)
        except KeyboardInterrupt as stop:
            if not hasattr(stop, "__notes__"):  # or else the executor knows better
                stop.add_note(f"Finished shards are kept. Resume with `{workload.resume_command}`.")
            if any(plan.frozen.num_extensions and plan.folder in stale for plan in workload.plans):
                stop.add_note(cancel_advice(workload.folder))
            raise

        extensions = [plan for plan in workload.plans if plan.frozen.num_extensions]
        finished = [plan for plan in extensions if not plan.unfinished_workers]
        try:
            manifests = self._merge(stale)
        except DataError:
            # Cancelling removes the workers' files before it restores spec.json.
            if any(plan.unfinished_workers for plan in finished):
                raise cancelled(workload.folder) from None
            raise
        if any(is_cancelled(plan.folder, plan.frozen) for plan in extensions):
            raise cancelled(workload.folder)
        if manifests is None:
            return None
        warn_of_contents(manifests.values())
        return as_returned(manifests)

    def _merge(self, stale: Container[Folder]) -> dict[str, Manifest] | None:
        folder, ours = self.workload.folder, {plan.folder for plan in self.workload.plans}
        members, done = members_of(folder), {}
        for member in (member for member in members if not member.unfinished_workers):
            if member.folder not in stale and (manifest := _intact_manifest(member, ours)):
                done[member.name] = manifest
            elif member.folder in ours:
                done[member.name] = count(member, TaskPool()).publish()
        if any(member.unfinished_workers for member in members):
            return None
        return merge_members(members_of(folder), TaskPool(), done)

    @property
    def other_unfinished_games(self) -> list[str]:
        """The unfinished games of the collection that this command was not asked for."""
        games = (
            member.name for member in members_of(self.workload.folder) if member.unfinished_workers
        )
        return [game for game in games if game and game not in self.workload.games]


def _default_workers(executor: Executor, choice: WorkerChoice, where: str, spec: Spec) -> int:
    if choice.worker_ids is not None:
        raise UsageError(f"on {where}, --worker-id needs --num-workers to know its share")
    return executor.default_workers(spec) * choice.num_nodes


def _pilot_jobs(executor: Executor) -> int:
    """A pilot runs on this machine, wherever the workers will."""
    return min(executor.jobs or _MAX_PILOT_JOBS, usable_cpus())


def _intact_manifest(member: Member, ours: Container[Folder]) -> Manifest | None:
    """The manifest of a dataset that looks finished, so that its receipts need not be read.

    Games that the command was not asked for may be light copies.
    """
    with contextlib.suppress(DataError):
        is_done = member.state == "finished" or (
            member.state == "light" and member.folder not in ours
        )
        manifest = member.own_manifest
        if is_done and isinstance(manifest, Manifest) and manifest.spec == member.frozen.spec:
            return manifest
    return None
