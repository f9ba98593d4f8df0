"""Planning, starting and cancelling the growth of a dataset.

An extension is more workers, which share the added episodes. Starting it replaces spec.json, in one
step. From then on it is a build like any other, and the old manifest describes the old data until
the last worker replaces it.
"""

import contextlib
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from dsbuild.building.freeze import require_held_out_splits
from dsbuild.building.logs import forget_run
from dsbuild.building.pilot import in_episodes, without_frames
from dsbuild.building.plan import Plan, require_shards, resume
from dsbuild.building.requests import divide_existing
from dsbuild.format.folder import Folder
from dsbuild.format.frozen import FrozenSpec
from dsbuild.format.layout import extension_name
from dsbuild.format.manifest import Manifest
from dsbuild.locations.advice import cancel_advice, give_up_advice, run
from dsbuild.locations.members import Member, Members
from dsbuild.locations.publishing import (
    cancel_extension,
    files_of_later_workers,
    publish_spec,
    published_spec_bytes,
)
from dsbuild.spec import Spec
from dsbuild.spec.episode import SPLITS, Split
from dsbuild.spec.model import OTHER_TOTAL
from dsbuild.spec.policies import with_weights
from dsbuild.spec.recipe import overlay
from dsbuild.spec.versions import FORMAT_VERSION
from dsbuild.system.errors import DataError, FileError, MissingFileError, UsageError
from dsbuild.writing.starting import StartNote, writing_to

TOTALS = tuple(OTHER_TOTAL)


def plan_extensions(
    location: Folder,
    named: Mapping[Member, Mapping[str, Any]],
    default_workers: Callable[[Spec], int],
    jobs: int,
) -> list[Plan]:
    """Check extensions and settle them, writing nothing. One that has started is resumed."""
    members = {member.folder: member for member in named}
    requests = {member.folder: given for member, given in named.items()}
    frozen = {member.folder: _extendable(member) for member in named}
    asked = {folder: _asked(frozen[folder], given) for folder, given in requests.items()}
    for folder, spec in asked.items():
        if spec.total_frames:  # Before a pilot runs any code, the user must have named it.
            grown = _extended(frozen[folder], frozen[folder].spec, 1, {})
            plan = resume(_without_sizes(requests[folder]), folder, grown)
            weights = [policy.weight for policy in spec.policy]
            asked[folder] = spec.model_copy(update={"policy": with_weights(plan.policies, weights)})
    larger = in_episodes(asked, jobs)
    added = {f: _added(location, members[f], asked[f], spec) for f, spec in larger.items()}

    plans = []
    for folder, given in requests.items():
        workers = Spec.parse({"num_workers": given.get("num_workers")}).num_workers
        if added[folder]:
            _require_undamaged(members[folder])
            workers = workers or max(default_workers(spec) for spec in added.values() if spec)
            grown = _extended(frozen[folder], larger[folder], workers, given)
        else:
            grown = frozen[folder]
            if workers not in (None, grown.num_new_workers) and folder.unfinished_workers(grown):
                started = f"this extension of {folder} was started with {grown.num_new_workers}"
                warnings.warn(f"{started} new workers, and keeps them", stacklevel=1)
        plans.append(plan := resume(_without_sizes(given), folder, grown))
        if added[folder]:
            require_held_out_splits(grown.spec.model_copy(update={"policy": plan.policies}))
    return plans


def extension_flags(given: Mapping[str, Any], plans: Sequence[Plan]) -> dict[str, Any]:
    """What another command needs to start the same extension. Empty if it has been started."""
    for plan in plans:
        if not plan.is_claimed:
            totals = {key: getattr(plan.frozen.requested, key) for key in given if key in TOTALS}
            return totals | {"num_workers": plan.frozen.num_new_workers}
    return {}


def claim_extension(plan: Plan, given: Mapping[str, Any]) -> Plan:
    """Replace spec.json. If another process was first, join its extension, provided that it fits.

    Replacing can't tell who was first, so the new file is first published under another name.
    """
    folder, name = plan.folder, extension_name(plan.frozen.num_extensions)
    if plan.is_claimed:
        return plan
    folder.storage.require_safe_writes()
    if plan.frozen.extends(folder.frozen_spec()):
        # The file is gone again only if that extension has ended meanwhile.
        with writing_to(folder), contextlib.suppress(MissingFileError):
            folder.publish(plan.frozen, name)
            publish_spec(folder, _agreed(folder, name))
    frozen = folder.frozen_spec()
    in_frames = frozen.total_frames == plan.frozen.total_frames
    for split in SPLITS:
        is_same = frozen.spec.total_episodes(split) == plan.spec.total_episodes(split)
        if not is_same and not (in_frames and split in frozen.total_frames):
            raise UsageError(
                f"another command has begun to extend {folder}, to "
                f"{frozen.spec.total_episodes(split):,} episodes in {split}.\n"
                f"To go beyond that, run this one again. {cancel_advice(folder)}"
            )
    return replace(plan, frozen=frozen)


def cancel_extensions(given: Mapping[str, Any], members: Members) -> dict[str, Manifest]:
    """Return the named members to what readers get, and give those manifests by name."""
    if others := sorted(given.keys() - {"env"}):
        raise UsageError(f"cancelling returns to the finished size, so it takes no {others[0]}")
    members.folder.storage.require_safe_writes()
    named = divide_existing(given, members)
    # A game that is still being built for the first time has no size to return to.
    manifests = {
        m: _published(m) for m in named if m.own_manifest or m.listed or not members.listing
    }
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
    for member in (member for member in named if member not in manifests):
        warnings.warn(give_up_advice(member.folder), stacklevel=1)
    return {member.name: manifest for member, manifest in manifests.items()}


def _finished_apart(members: Sequence[Member]) -> list[Member]:
    """The games that finished an extension to other totals than the one that is under way."""
    ahead = [member for member in members if member.is_ahead_of_listing and not member.is_extending]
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


def _agreed(folder: Folder, name: str) -> FrozenSpec:
    try:
        return folder.load(FrozenSpec, name)
    except MissingFileError:
        raise
    except FileError as error:
        raise DataError(f"{error}\n{cancel_advice(folder)}") from None


def _published(member: Member) -> Manifest:
    if not isinstance(manifest := member.manifest, Manifest):
        raise DataError(f"another tool wrote {member.folder}, so there is no spec to play more of")
    return manifest


def _extendable(member: Member) -> FrozenSpec:
    if member.origin == "list":
        raise UsageError(
            f"{member.folder} can't be extended: its episodes are listed, and no spec draws more "
            f"of them.\nBuild another dataset, and merge the two with `dsbuild export`."
        )
    _published(member)
    require_shards(member)
    return member.frozen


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


def _asked(frozen: FrozenSpec, given: Mapping[str, Any]) -> Spec:
    """The stored spec with the given totals. It has frames only where they need a pilot."""
    totals = {key: value for key, value in given.items() if key in TOTALS}
    spec = Spec.parse(overlay(frozen.spec.model_dump(), totals))
    for split in (s for s, n in spec.total_frames.items() if n == frozen.total_frames.get(s)):
        del totals[f"total_frames_{split}"]
    return Spec.parse(overlay(frozen.spec.model_dump(), totals))


def _without_sizes(given: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in given.items() if key not in (*TOTALS, "num_workers")}


def _added(location: Folder, member: Member, asked: Spec, larger: Spec) -> Spec | None:
    """A spec of as many episodes as there are to add, if any."""
    added, finished = {}, member.published_spec.spec
    for split in SPLITS:
        old, new = member.frozen.spec.total_episodes(split), larger.total_episodes(split)
        if new < old:
            frames = asked.total_frames.get(split)
            wanted = f"{frames:,} frames come to about" if frames else "this asks for"
            sizes = f"{old:,} episodes in {split}, and {wanted} {new:,}"
            if finished.total_episodes(split) < old:
                raise UsageError(
                    f"{member.folder} is being extended from {finished.total_episodes(split):,} "
                    f"to {sizes}.\nAn extension can only grow. {cancel_advice(location)}"
                )
            raise UsageError(
                f"{member.folder} has a total of {sizes}.\n"
                f"A dataset can only grow: give its new total, not the number to add."
            )
        added[f"total_episodes_{split}"] = new - old
    return larger.model_copy(update=added) if any(added.values()) else None


def _extended(
    frozen: FrozenSpec, larger: Spec, new_workers: int, given: Mapping[str, Any]
) -> FrozenSpec:
    sizes = {f"total_episodes_{split}": larger.total_episodes(split) for split in SPLITS}
    sizes["num_workers"] = len(frozen.worker_ids) + new_workers
    totals = {key: value for key, value in given.items() if key in TOTALS}
    return frozen.updated(
        schema_version=FORMAT_VERSION,
        spec=without_frames(frozen.spec, **sizes),
        total_frames=Spec.parse(overlay(frozen.requested.model_dump(), totals)).total_frames,
        earlier_sizes=(*frozen.earlier_sizes, frozen.size),
    )
