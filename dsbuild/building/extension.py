"""Planning and cancelling the growth of a dataset.

An extension is more workers, which share the added episodes. Starting it replaces spec.json, in one
step. From then on it is a build like any other, and the old manifest describes the old data until
the last worker replaces it.
"""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from dsbuild.building.executors.interface import Executor, WorkerChoice
from dsbuild.building.logs import forget_run
from dsbuild.building.pilot import in_episodes
from dsbuild.building.plan import Plan, Workload
from dsbuild.building.requests import requests_to_extend, require_follows_spec
from dsbuild.building.resuming import require_playable, require_recognisable, resume
from dsbuild.building.running import Build, StartNote
from dsbuild.format.folder import Folder
from dsbuild.format.frozen import FrozenSpec
from dsbuild.format.manifest import Manifest
from dsbuild.locations.advice import cancel_advice, give_up_advice, run, unclosed_writer
from dsbuild.locations.members import Member, Members, members_of
from dsbuild.locations.publishing import (
    cancel_extension,
    files_of_later_workers,
    published_spec_bytes,
)
from dsbuild.play.policy_checks import require_held_out_splits
from dsbuild.spec import Spec
from dsbuild.spec.episode import SPLITS, Split
from dsbuild.spec.model import OTHER_TOTAL
from dsbuild.spec.policies import with_weights
from dsbuild.spec.recipe import overridden
from dsbuild.spec.versions import FORMAT_VERSION
from dsbuild.system.errors import DataError, UsageError

TOTALS = tuple(OTHER_TOTAL)


def plan_extension(
    given: Mapping[str, Any], folder: Folder, executor: Executor, choice: WorkerChoice
) -> Build:
    """An extension that is ready to start. It writes nothing. One that has started is resumed."""
    members, totals = members_of(folder), {key: given[key] for key in given if key in TOTALS}
    if members.unstarted or not totals:
        members.require_whole_start()
    requests = requests_to_extend(given, members)
    plans = {member: _present_plan(member, own) for member, own in requests.items()}
    asked = {member: _asked(plan, totals) for member, plan in plans.items()}
    for member, plan in plans.items():
        spec = asked[member]
        is_larger = any(spec.total_episodes(s) > plan.spec.total_episodes(s) for s in SPLITS)
        if is_larger or spec.total_frames:  # Any code must be named before a pilot runs.
            require_recognisable(plan)
            require_playable(plan, requests[member])
    larger = in_episodes(asked, executor.jobs)
    added = {member: _added(member, asked[member], larger[member]) for member in requests}

    workers = Spec.parse({"num_workers": given.get("num_workers")}).num_workers
    for member, plan in plans.items():
        if added[member]:
            _require_undamaged(member)
            require_held_out_splits(larger[member])
            defaults = (choice.default_workers(executor, spec) for spec in added.values() if spec)
            grown = _extended(plan.frozen, larger[member], workers or max(defaults), totals)
            plans[member] = replace(plan, frozen=grown)
        elif workers not in (None, plan.frozen.num_new_workers) and plan.unfinished_workers:
            started = f"this extension of {plan.folder} was started with"
            kept = plan.frozen.num_new_workers
            warnings.warn(f"{started} {kept} new workers, and keeps them", stacklevel=1)
    if not (totals or any(plan.frozen.num_extensions for plan in plans.values())):
        raise UsageError(f"to extend {folder}, give a larger total, like --total-episodes-train")
    workload = Workload(folder, tuple(plans.values()), _flags_to_start(totals, plans.values()))
    return Build(workload, requests, executor, choice, StartNote(folder, requests))


def _present_plan(member: Member, given: Mapping[str, Any]) -> Plan:
    """The plan of the member at its present size."""
    require_follows_spec(member.folder, member.published_spec, "extending")
    return resume(member, {k: v for k, v in given.items() if k not in (*TOTALS, "num_workers")})


def _require_undamaged(member: Member) -> None:
    """Raises now what would otherwise keep the extension from being merged, once it is played."""
    folder = member.folder
    if member.state == "damaged":
        problem = f"{folder} lacks some of its files, so it can't be extended."
        raise DataError(f"{problem}\n{run('validate', folder)}")
    strays = files_of_later_workers(folder, member.frozen)
    if strays and Member(folder).frozen == member.frozen:  # or another process has just begun it
        raise DataError(
            f"{folder.where(strays[0])} is left from an extension that was given up.\n"
            f"{run('extend', folder, '--cancel')}"
        )


def _asked(plan: Plan, totals: Mapping[str, Any]) -> Spec:
    """The stored spec with the given totals, ready to play. It has frames only for a pilot."""
    policy = with_weights(plan.policies, [policy.weight for policy in plan.spec.policy])
    stored = plan.spec.model_dump() | {"policy": policy}
    frames = Spec.parse(overridden(stored, totals)).total_frames
    reached = [f"total_frames_{s}" for s in frames if frames[s] == plan.frozen.total_frames.get(s)]
    return Spec.parse(overridden(stored, {k: v for k, v in totals.items() if k not in reached}))


def _added(member: Member, asked: Spec, larger: Spec) -> Spec | None:
    """A spec of as many episodes as there are to add, if any."""
    added = {}
    for split in SPLITS:
        old, new = member.frozen.spec.total_episodes(split), larger.total_episodes(split)
        if new < old:
            frames = asked.total_frames.get(split)
            wanted = f"{frames:,} frames come to about" if frames else "this asks for"
            is_under_way = member.published_spec.spec.total_episodes(split) < old
            way_back = f" {cancel_advice(member.location)}" if is_under_way else ""
            raise UsageError(
                f"{member.folder} has a total of {old:,} episodes in {split}, and {wanted} {new:,}."
                f"\nA dataset can only grow: give its new total, not the number to add.{way_back}"
            )
        added[f"total_episodes_{split}"] = new - old
    return larger.model_copy(update=added) if any(added.values()) else None


def _extended(
    frozen: FrozenSpec, larger: Spec, new_workers: int, totals: Mapping[str, Any]
) -> FrozenSpec:
    sizes = {f"total_episodes_{split}": larger.total_episodes(split) for split in SPLITS}
    sizes["num_workers"] = len(frozen.worker_ids) + new_workers
    return frozen.updated(
        schema_version=FORMAT_VERSION,
        spec=Spec.parse(dict(frozen.spec) | sizes),
        total_frames=Spec.parse(overridden(frozen.requested.model_dump(), totals)).total_frames,
        earlier_sizes=(*frozen.earlier_sizes, frozen.size),
    )


def _flags_to_start(totals: Iterable[str], plans: Iterable[Plan]) -> dict[str, Any]:
    """What another command needs to start the same extension. Empty if it has been started."""
    for plan in plans:
        if not plan.is_claimed:
            flags = {key: getattr(plan.frozen.requested, key) for key in totals}
            return flags | {"num_workers": plan.frozen.num_new_workers}
    return {}


def cancel_extensions(given: Mapping[str, Any], members: Members) -> dict[str, Manifest]:
    """Return the named members to what readers get, and give those manifests by name."""
    if others := sorted(given.keys() - {"env"}):
        raise UsageError(f"cancelling returns to the finished size, so it takes no {others[0]}")
    members.folder.storage.require_safe_writes()
    named = requests_to_extend(given, members)
    for member in named:
        if member.is_being_written:  # Nobody could play its episodes again.
            raise UsageError(
                f"nothing was cancelled in {member.folder}. {unclosed_writer(member.folder)}"
            )
    # A game that is still being built for the first time has no size to return to.
    manifests = {member: member.manifest for member in named if member not in members.being_added}
    for member, manifest in manifests.items():
        if not manifest.provenance.written:  # A pull may have left it half extended.
            manifest.spec.capabilities.require("play", f"extending {member.folder}")
    kept = [] if "env" in given else _finished_apart(list(manifests))
    # Games that are complete go first: only an unfinished one shows that they belong with it.
    undone = sorted((m for m in manifests if m not in kept), key=lambda m: m.is_extending)
    for member in undone:
        published_spec_bytes(member)  # so that a refusal comes before any change
    for member in undone:
        for worker_id in member.frozen.worker_ids[len(member.published_spec.worker_ids) :]:
            forget_run(member.folder, worker_id)
        cancel_extension(member)
    if not members.unstarted and len(named) == len(members.by_name):
        StartNote(members.folder, ()).remove()
    for member in kept:
        warnings.warn(
            f"{member.name} has finished an extension of its own, and keeps it. "
            f"`dsbuild merge {members.folder.quoted}` publishes it, and cancelling with "
            f"`--env {member.name}` deletes it.",
            stacklevel=1,
        )
    for member in named.keys() - manifests.keys():
        warnings.warn(give_up_advice(member.folder), stacklevel=1)
    return {member.name: manifest for member, manifest in manifests.items()}


def _finished_apart(members: Sequence[Member]) -> list[Member]:
    """The games that finished an extension to other totals than the one that is under way."""
    ahead = [member for member in members if member.is_ahead_of_entry and not member.is_extending]
    under_way = [member for member in members if member.is_extending]
    if not under_way and len(ahead) == len(members):
        under_way = ahead[:1]  # It was stopped just before it wrote collection.json.
    totals = {total for member in under_way for total in _new_totals(member)}
    return [member for member in ahead if totals.isdisjoint(_new_totals(member))]


def _new_totals(member: Member) -> set[tuple[Split, int]]:
    """The totals that its extension was given, in frames or in episodes."""
    new, old = member.frozen, member.published_spec.spec
    return {
        (split, new.total_frames.get(split, new.spec.total_episodes(split)))
        for split in SPLITS
        if new.spec.total_episodes(split) > old.total_episodes(split)
    }
