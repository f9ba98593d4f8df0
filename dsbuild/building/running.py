"""Running a planned build or extension: claim the folders, run the workers, and merge."""

import contextlib
import warnings
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias

from dsbuild.building.executors.interface import Executor, WorkerChoice
from dsbuild.building.plan import Plan, Task, Workload
from dsbuild.building.requests import Requests
from dsbuild.building.resuming import describe_inherited, resume
from dsbuild.format.folder import Folder
from dsbuild.format.frozen import FrozenSpec
from dsbuild.format.layout import LOGS, MANIFEST, SPEC, STARTING, extension_name
from dsbuild.format.manifest import Manifest
from dsbuild.locations.advice import cancel_advice, warn_of_contents
from dsbuild.locations.members import Member, as_returned, members_of
from dsbuild.locations.publishing import cancelled, is_cancelled, publish_spec
from dsbuild.spec.episode import SPLITS
from dsbuild.system.errors import (
    DataError,
    DsbuildError,
    FileError,
    MissingFileError,
    UsageError,
    printable,
)
from dsbuild.system.forks import cached_property
from dsbuild.system.progress import OnProgress, ignore
from dsbuild.system.storage import SCRATCH
from dsbuild.system.task_pool import TaskPool
from dsbuild.writing.manifests import merge_member, merge_members

Built: TypeAlias = Manifest | dict[str, Manifest] | None
"""A dataset's manifest, or those of a collection by game. None while workers are unfinished."""


@dataclass
class StartNote:
    """A file that says that a command has begun, for as long as the folder lacks its specs.

    A pilot may play for minutes before spec.json is written, and a collection's games are begun one
    by one. Without the note, resuming after a kill would build the default spec, or fewer games.
    """

    folder: Folder
    members: Iterable[Member]
    """Those that the command begins."""
    _made: list[str] = field(default_factory=list)
    """The note and the folders around it, as far as they were not there before."""

    def write(self) -> None:
        storage, names = self.folder.storage, ",".join(member.name for member in self.members)
        self._made += [n for n in (STARTING, LOGS, SCRATCH, "") if not storage.exists(n)]
        with _first_write(self.folder):
            storage.replace_bytes(names.encode(), STARTING)

    def remove(self) -> None:
        if self.folder.storage.exists(STARTING):
            self.folder.storage.remove(STARTING)

    @contextlib.contextmanager
    def undone_if_refused(self) -> Iterator[None]:
        try:
            yield
        except DsbuildError:
            for name in self._made:
                with contextlib.suppress(OSError, DsbuildError):
                    if name == STARTING or not self.folder.storage.is_remote:
                        self.folder.storage.remove(name)
            raise


@dataclass(frozen=True)
class Build:
    """The workers that one command runs, and where. Call `start`, and then `run` its result."""

    workload: Workload
    requests: Requests
    """What the user gave for each of the workload's plans, in their order."""
    executor: Executor
    choice: WorkerChoice
    note: StartNote

    @cached_property
    def selected(self) -> list[int]:
        return self.choice.among(len(self.workload.worker_ids))

    @cached_property
    def tasks(self) -> list[Task]:
        """The selected workers that were unfinished at the start."""
        return self.workload.tasks(self.selected)

    @property
    def todo(self) -> list[int]:
        """The ids of the workers that the executor is given."""
        return sorted({task.worker_id for task in self.tasks})

    @property
    def inherited(self) -> str | None:
        """Names the values that come from the folder, for the first dataset that has any."""
        notes = map(describe_inherited, self.workload.plans, self.requests.values())
        return next(filter(None, notes), None)

    def start(self) -> Self:
        """The build to run, once claimed: another process may have chosen num_workers first."""
        workload, note = self.workload, self.note
        with note.undone_if_refused():
            if self.todo:
                self.executor.check(workload, self.todo)
            if len(workload.plans) > 1 and not all(plan.is_claimed for plan in workload.plans):
                note.write()
            plans = tuple(map(claim, workload.plans, self.requests.values()))
        note.remove()
        for flaw in dict.fromkeys(f for p in plans for f in p.frozen.provenance.not_reproducible):
            warnings.warn(f"this dataset is not reproducible: {printable(flaw)}", stacklevel=1)
        return replace(self, workload=replace(workload, plans=plans))

    def run(self, on_progress: OnProgress = ignore) -> Built:
        """The manifests, which whoever finishes last writes, and then collection.json."""
        workload = self.workload
        # A manifest that was there before its workers ran says nothing about what they wrote.
        stale = {plan.folder for plan, _ in self.tasks}
        stale = {folder for folder in stale if folder.storage.exists(MANIFEST)}
        extensions = [plan for plan in workload.plans if plan.frozen.num_extensions]
        try:
            if self.todo:
                self.executor.run(workload, self.todo, on_progress)
        except KeyboardInterrupt as stop:
            if not hasattr(stop, "__notes__"):  # or else the executor knows better
                stop.add_note(f"Finished shards are kept. Resume with `{workload.resume_command}`.")
            if any(plan.folder in stale for plan in extensions):
                stop.add_note(cancel_advice(workload.folder))
            raise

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
        """Merge each of our datasets that has finished. None while any member has not."""
        folder, ours = self.workload.folder, {plan.folder for plan in self.workload.plans}
        members, done = members_of(folder), {}
        for member in members:
            if member.unfinished_workers:
                continue
            if member.folder not in stale and (manifest := _intact_manifest(member, ours)):
                done[member.name] = manifest
            elif member.folder in ours:
                done[member.name] = merge_member(member, TaskPool())
        if any(member.unfinished_workers for member in members):
            return None
        return merge_members(members_of(folder), TaskPool(), done)


def claim(plan: Plan, given: Mapping[str, Any]) -> Plan:
    """Publish the plan's spec.json. If another process was first, join it, if its spec fits."""
    folder = plan.folder
    folder.storage.require_safe_writes()
    with _first_write(folder):
        if not folder.storage.exists(SPEC) and folder.publish(plan.frozen, SPEC):
            return plan
        if plan.frozen.extends(folder.frozen_spec()):
            _publish_extension(plan)
    frozen = folder.frozen_spec()
    if frozen == plan.frozen:
        return plan
    if not plan.frozen.num_extensions:
        return resume(plan.member, given)
    _require_same_totals(plan, frozen)
    return replace(plan, frozen=frozen)


def _publish_extension(plan: Plan) -> None:
    """Replacing spec.json can't tell who was first, so the new one first gets another name."""
    folder, name = plan.folder, extension_name(plan.frozen.num_extensions)
    folder.publish(plan.frozen, name)
    try:
        agreed = folder.load(FrozenSpec, name)
    except MissingFileError:
        return  # That extension has ended meanwhile.
    except FileError as error:
        raise DataError(f"{error}\n{cancel_advice(folder)}") from None
    publish_spec(folder, agreed)


def _require_same_totals(plan: Plan, theirs: FrozenSpec) -> None:
    in_frames = theirs.total_frames == plan.frozen.total_frames
    for split in SPLITS:
        total = theirs.spec.total_episodes(split)
        is_same = total == plan.spec.total_episodes(split)
        if not is_same and not (in_frames and split in theirs.total_frames):
            raise UsageError(
                f"another command has begun to extend {plan.folder}, to {total:,} episodes in "
                f"{split}.\nTo go beyond that, run this one again. {cancel_advice(plan.folder)}"
            )


def _intact_manifest(member: Member, ours: Container[Folder]) -> Manifest | None:
    """The manifest of a dataset that looks finished, so that its receipts need not be read.

    Games that the command was not asked for may be light copies.
    """
    with contextlib.suppress(DataError):
        is_done = member.state == "finished" or (
            member.state == "light" and member.folder not in ours
        )
        manifest = member.own_manifest
        if is_done and manifest and manifest.spec == member.frozen.spec:
            return manifest
    return None


@contextlib.contextmanager
def _first_write(folder: Folder) -> Iterator[None]:
    """A command's first write, whose failure is the user's choice of a folder."""
    try:
        yield
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise UsageError(f"can't write to {folder}: {error.strerror}") from None
