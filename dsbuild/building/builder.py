"""`build` and `extend`, and the way from what the user gave to the plans that workers run."""

import os
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, overload

from dsbuild.building.executors.interface import Executor, WorkerChoice
from dsbuild.building.executors.local import LocalExecutor
from dsbuild.building.extension import cancel_extensions, plan_extension
from dsbuild.building.freeze import check_spec, freeze
from dsbuild.building.pilot import in_episodes, needs_pilot
from dsbuild.building.plan import Plan, Workload
from dsbuild.building.requests import is_started, read_request, requests_to_build
from dsbuild.building.resuming import require_recognisable, resume
from dsbuild.building.running import Build, Built, StartNote
from dsbuild.format.folder import Folder
from dsbuild.format.manifest import Manifest
from dsbuild.locations.members import as_returned, members_of
from dsbuild.spec import Spec
from dsbuild.spec.recipe import given_fields
from dsbuild.system.errors import UsageError

_THIS_MACHINE, _ALL_WORKERS = LocalExecutor(), WorkerChoice()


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

    A `policy` may be a function or an object, as for `evaluate`. All workers then run in this
    process, one after the other, and resuming needs it again.

    Returns the manifest, or a collection's manifests by game. Returns None if `worker_ids` leaves
    other workers unfinished.
    """
    given = read_request(spec).fields
    executor, choice = LocalExecutor(jobs), WorkerChoice.of(worker_ids)
    started = plan_build(given, Folder.at(output_dir), executor, choice, will_start=True).start()
    if spec is not None and (inherited := started.inherited):
        warnings.warn(inherited, stacklevel=3)
    return started.run()


def plan_build(
    given: Mapping[str, Any],
    folder: Folder,
    executor: Executor = _THIS_MACHINE,
    choice: WorkerChoice = _ALL_WORKERS,
    will_start: bool = False,
) -> Build:
    """A build that is ready to start, from the spec fields that the user gave.

    Every dataset is checked before any pilot plays. Nothing is written, except the note that
    covers the pilots of a build that `will_start`.
    """
    requests = requests_to_build(given, members_of(folder))
    plans = {member: resume(member, own) for member, own in requests.items() if is_started(member)}
    new = {member: check_spec(own) for member, own in requests.items() if member not in plans}
    has_work = bool(new) or any(plan.unfinished_workers for plan in plans.values())
    for plan in plans.values():
        require_recognisable(plan, only_warn=has_work)  # A refusal would strand finished shards.
    note = StartNote(folder, requests)
    with note.undone_if_refused():
        if will_start and any(needs_pilot(checked.spec) for checked in new.values()):
            note.write()
        sized = in_episodes({member: new[member].spec for member in new}, executor.jobs)
        for member, spec in sized.items():
            num_workers = spec.num_workers or choice.default_workers(executor, spec)
            frozen = freeze(new[member], spec, num_workers, member.folder)
            plans[member] = Plan.of(member, frozen, new[member].spec.policy)
    workload = Workload(folder, tuple(plans[member] for member in requests))
    return Build(workload, requests, executor, choice, note)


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
    given, executor, choice = given_fields(fields), LocalExecutor(jobs), WorkerChoice.of(worker_ids)
    if cancel:
        if worker_ids is not None:
            raise UsageError("cancel goes for all workers, so it takes no worker_ids")
        return as_returned(cancel_extensions(given, members_of(path)))
    return plan_extension(given, Folder.at(path), executor, choice).start().run()
