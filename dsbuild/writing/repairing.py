"""Rebuilding shards and metadata from the receipts.

The order is the build's: shard, receipt, worker metadata, manifest. A new shard is published only
once all its records have their recorded digests, and what it replaces is kept. Until the manifest
is written, the old one still has the receipts' hashes, so a repair can be interrupted anywhere.
"""

import functools
import os
import secrets
import warnings
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal

from dsbuild.checking.contents import check_contents, inspect_shards
from dsbuild.checking.replay import Replayer, divergence, episode_segments, replay_each
from dsbuild.format.document import Document
from dsbuild.format.folder import Folder
from dsbuild.format.frozen import FrozenSpec
from dsbuild.format.layout import COLLECTION, INDEX, MANIFEST, RECEIPTS, metadata_name
from dsbuild.format.worker_metadata import Run
from dsbuild.locations.findings import Finding, errors, refusal
from dsbuild.locations.inventory import Inventory, take_inventory
from dsbuild.locations.members import Member, Members, for_each, members_of
from dsbuild.locations.recognition import is_from_another_tool
from dsbuild.locations.workers import ReceiptSummary
from dsbuild.play.playback import DivergenceError, require_engine
from dsbuild.spec.capabilities import ENGINES
from dsbuild.spec.episode import SPLITS, Split
from dsbuild.system.errors import RunError, UsageError, counted
from dsbuild.system.storage import SCRATCH
from dsbuild.system.task_pool import TaskPool
from dsbuild.writing.manifests import merge_members
from dsbuild.writing.shards import staged_shard

REPLACED = f"{SCRATCH}/replaced"


@dataclass
class Repairs:
    """What a repair changed. Paths are relative to the dataset."""

    rebuilt: list[str] = field(default_factory=list)
    """The shards."""
    republished: list[str] = field(default_factory=list)
    """The receipts, worker metadata, indexes and manifests."""
    kept: list[str] = field(default_factory=list)
    """Where the files that were replaced are now."""

    def _add(self, other: "Repairs", prefix: str = "") -> None:
        for kind, names in vars(other).items():
            getattr(self, kind).extend(prefix + name for name in names)

    def __repr__(self) -> str:
        return (
            f"<Repairs: {counted(len(self.rebuilt), 'shard')} rebuilt, "
            f"{counted(len(self.republished), 'file')} republished, {len(self.kept):,} kept>"
        )


def repair(
    path: str | os.PathLike[str],
    *,
    depth: Literal["hashes", "records"] = "hashes",
    jobs: int | None = None,
    allow_import: Iterable[str] = (),
) -> Repairs:
    """Rebuild missing and damaged shards and metadata from the receipts. No policy is needed.

    If some damage is beyond it, it fixes the rest and then raises `DataError`.
    """
    members, pool = members_of(path), TaskPool(jobs)
    members.folder.storage.require_listing()
    done = Repairs()

    def repair_one(member: Member) -> None:
        own = repair_member(member, pool, depth, allow_import)
        done._add(own, member.prefix)
        if any(name.startswith(f"{RECEIPTS}/") for name in own.republished):
            warnings.warn(
                f"the records of {member.label} are the same, in other bytes than its receipts "
                "had: root_sha256 may have changed, and content_sha256 has not",
                stacklevel=1,
            )

    try:
        for_each(members.present, repair_one)
    except KeyboardInterrupt as stop:
        stop.add_note("Rebuilt shards are kept. Run the same command again to go on.")
        raise
    _repair_entries(members_of(members.folder), pool, done)
    return done


def _repair_entries(members: Members, pool: TaskPool, done: Repairs) -> None:
    """Bring collection.json into line, unless that would publish half of a change."""
    folder, before = members.folder, members.entries
    manifests = {m.name: m.own_manifest for m in members if m.own_manifest}
    if members.entries_error:
        _prepare_writing(folder, [])
        _keep(folder, COLLECTION, done)
        folder.storage.remove(COLLECTION)
    if any(member.name not in manifests for member in members.present) or members.unstarted:
        return
    if not before or not any(member.is_extending for member in members):
        merge_members(members_of(folder), pool, manifests)
    if members_of(folder).entries != before:
        done.republished.append(COLLECTION)


def repair_member(
    member: Member,
    pool: TaskPool,
    depth: str,
    allow_import: Iterable[str],
    splits: Collection[Split] = SPLITS,
) -> Repairs:
    """Repair one dataset. The shards of other splits are left as they are."""
    folder = member.folder
    if depth not in ("hashes", "records"):
        raise UsageError(f"repair's depth is hashes or records, not {depth!r}")
    if is_from_another_tool(folder):
        ENGINES["external"].require("play", f"repairing {folder}")
    inventory = take_inventory(folder, pool)
    if (frozen := inventory.frozen) is None:
        headline = f"{folder} can't be repaired without its spec"
        raise refusal(headline, errors(inventory.findings), folder)
    damaged, remaining = _find_damage(inventory, frozen, depth, pool)
    damaged = [summary for summary in damaged if summary.split in splits]
    done = Repairs()
    try:
        if damaged:
            require_engine(folder, frozen, allow_import)
            remaining += _rebuild_all(folder, frozen, damaged, pool, done)
        if done.republished:
            inventory = take_inventory(folder, pool, done.republished)
        if _republish(inventory, frozen, remaining, done):
            inventory = take_inventory(folder, pool)
    except OSError as error:
        advice = "Nothing is lost. Once that is fixed, run the same command again."
        raise RunError(f"can't repair {folder}: {error}\n{advice}") from error
    _conclude(inventory, remaining, done)
    _write_indexes(inventory, done)
    return done


def _find_damage(
    inventory: Inventory, frozen: FrozenSpec, depth: str, pool: TaskPool
) -> tuple[list[ReceiptSummary], list[Finding]]:
    """The shards to rebuild, and the damage that rebuilding can't fix."""
    summaries = inventory.receipts
    findings = {found.path: found for found in inventory.check_shards(hash_with=pool)}
    damaged = {summary for summary in summaries if findings.pop(summary.path, None)}
    # A receipt's word on its shard's hash counts only if the manifest has the same.
    doubtful = [s for s in summaries if s not in damaged and (s.recompressed or depth == "records")]
    inspections = inspect_shards(inventory.folder, frozen, doubtful, pool)
    damaged |= {shard.summary for shard in inspections if not shard.has_its_digests}
    sound = [shard for shard in inspections if shard.has_its_digests]
    beyond = errors(check_contents(sound, frozen.spec))
    return [summary for summary in summaries if summary in damaged], [*findings.values(), *beyond]


def _rebuild_all(
    folder: Folder, frozen: FrozenSpec, damaged: list[ReceiptSummary], pool: TaskPool, done: Repairs
) -> list[Finding]:
    splits = {summary.split for summary in damaged}
    _prepare_writing(folder, [RECEIPTS, *splits, *(f"{RECEIPTS}/{split}" for split in splits)])
    rebuild = functools.partial(_rebuild, folder)
    frames = sum(summary.rows for summary in damaged)
    failures = []
    for result in replay_each("rebuilding", rebuild, damaged, frozen, pool, frames):
        if isinstance(result, Finding):
            failures.append(result)
        else:
            done._add(result)
    return failures


def _rebuild(folder: Folder, replayer: Replayer, summary: ReceiptSummary) -> Repairs | Finding:
    spec, done = replayer.frozen.spec, Repairs()
    receipt, _ = folder.receipt(replayer.frozen, summary.name)
    try:
        with staged_shard(folder.storage, summary.path, spec.compression) as staged:
            for segment in episode_segments(receipt, spec).values():
                for chunk in replayer.chunks(segment):
                    staged.add(chunk)
            shard = staged.finish()
            _keep(folder, shard.path, done)
            folder.storage.replace(staged.path, shard.path)
        done.rebuilt.append(shard.path)
        if shard != receipt.shard:  # The same records, compressed by another ArrayRecord.
            folder.replace(receipt.model_copy(update={"shard": shard}), summary.name)
            done.republished.append(summary.name)
    except DivergenceError as error:
        return divergence(folder, replayer.frozen, summary, error)
    return done


def _republish(
    inventory: Inventory, frozen: FrozenSpec, remaining: list[Finding], done: Repairs
) -> bool:
    """Bring the workers' metadata and the manifest into line with the receipts."""
    documents: dict[str, Document] = {}
    for worker in inventory.workers:
        if worker.complete and not worker.metadata_is_sound:
            run = worker.run or Run.ending_now(datetime.now(UTC))
            documents[metadata_name(worker.worker_id)] = worker.metadata(frozen, run)
    old, new = inventory.manifest, inventory.expected
    failed = {finding.path for finding in remaining}
    verified = {r.name for r in inventory.receipts if r.recompressed and r.path not in failed}
    is_safe = not inventory.unverified_receipts({*verified, *done.republished})
    is_safe &= not inventory.contradicts_unreadable_manifest
    if new and new != old and is_safe and (not old or old.content_sha256 == new.content_sha256):
        inventory.warn_of_lost_hashes(new)
        documents[MANIFEST] = new
    if documents:
        _prepare_writing(inventory.folder, [])
    for name, document in documents.items():
        _keep(inventory.folder, name, done)
        inventory.folder.replace(document, name)
        done.republished.append(name)
    return bool(documents)


def _write_indexes(inventory: Inventory, done: Repairs) -> None:
    storage = inventory.folder.storage
    if inventory.manifest and inventory.check_indexes() and not storage.links_outside(INDEX):
        for index, tables in inventory.indexes_to_write(inventory.manifest).items():
            index.save(storage, tables)
            done.republished += index.names if index.holds(storage, tables) else []


def _prepare_writing(folder: Folder, targets: Iterable[str]) -> None:
    for name in sorted({SCRATCH, REPLACED, *targets}):
        if folder.storage.links_outside(name):
            raise UsageError(
                f"{folder.where(name)} is a link that leads out of the dataset, and repair "
                f"writes only inside it.\nReplace the link with a real folder."
            )
    folder.storage.sweep()


def _keep(folder: Folder, name: str, done: Repairs) -> None:
    """Save a file that is about to be replaced: it may be another dataset's only copy."""
    if folder.storage.exists(name):
        done.kept.append(f"{REPLACED}/{name.replace('/', '.')}.{secrets.token_hex(4)}")
        folder.storage.back_up(name, done.kept[-1])


def _conclude(inventory: Inventory, remaining: list[Finding], done: Repairs) -> None:
    found = errors(inventory.findings)
    is_unfinished = any(worker.unfinished for worker in inventory.workers)
    if inventory.is_being_extended or (is_unfinished and inventory.manifest is None):
        # A build in progress is not damaged, and may be waiting for this repair.
        for finding in found:
            if finding.code == "missing-worker":
                warnings.warn(finding.message, stacklevel=2)
        found = [f for f in found if f.code not in ("missing-worker", "missing-manifest")]
    if remaining or found:
        rebuilt = counted(len(done.rebuilt), "shard")
        headline = f"repair rebuilt {rebuilt} in {inventory.folder}, and can't fix this:"
        raise refusal(headline, [*remaining, *found], inventory.folder)
