"""Running a planned build or extension: claim the folders, run the workers, and merge."""

import contextlib
import warnings
from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

from dsbuild.building.executors.choice import WorkerChoice
from dsbuild.building.executors.interface import Executor
from dsbuild.building.plan import Plan, Task, Workload
from dsbuild.building.requests import Requests
from dsbuild.building.resuming import describe_inherited, resume
from dsbuild.format.folder import Folder
from dsbuild.format.frozen import FrozenSpec
from dsbuild.format.layout import MANIFEST, SPEC, extension_name
from dsbuild.format.manifest import Manifest
from dsbuild.locations.advice import cancel_advice
from dsbuild.locations.cautions import warn_of_contents
from dsbuild.locations.members import Member, as_returned, members_of
from dsbuild.locations.publishing import cancelled, is_cancelled, publish_spec
from dsbuild.spec.episode import SPLITS
from dsbuild.system.errors import DataError, FileError, MissingFileError, UsageError, printable
from dsbuild.system.forks import cached_property
from dsbuild.system.progress import OnProgress, ignore
from dsbuild.system.task_pool import TaskPool
from dsbuild.writing.manifests import merge_member, merge_members
from dsbuild.writing.starting import StartNote, writing_to

Built: TypeAlias = Manifest | dict[str, Manifest] | None
"""A dataset's manifest, or those of a collection by game. None while workers are unfinished."""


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
        folder, ours = self.workload.folder, {plan.folder for plan in self.workload.plans}
        members, done = members_of(folder), {}
        for member in (member for member in members if not member.unfinished_workers):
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
    with writing_to(folder):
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
