"""From the workers' files to the manifest, and from the manifests to collection.json."""

from collections.abc import Collection, Mapping

from dsbuild.format.layout import MANIFEST, metadata_name
from dsbuild.format.manifest import Manifest
from dsbuild.locations.advice import stopped_early
from dsbuild.locations.findings import refusal
from dsbuild.locations.inventory import Inventory, take_inventory
from dsbuild.locations.members import Member, Members, for_each, member_at
from dsbuild.locations.publishing import (
    cancel_extension,
    cancelled,
    publish_entries,
    publish_manifest,
    publish_spec,
)
from dsbuild.spec.episode import SPLITS, Split
from dsbuild.system.errors import DataError
from dsbuild.system.task_pool import TaskPool


def merge_member(member: Member, pool: TaskPool, splits: Collection[Split] = SPLITS) -> Manifest:
    """Publish the manifest that a member's workers add up to. It needs the shards of `splits`."""
    return _publish(_complete_inventory(member, pool, splits))


def merge_members(
    members: Members, pool: TaskPool, known: Mapping[str, Manifest] = {}
) -> dict[str, Manifest]:
    """Publish each member's manifest, except for those that are `known`, and then their entries.

    Raises `DataError`, and writes nothing, unless all are complete.
    """

    def inspect(member: Member) -> Inventory | Manifest:
        member.require_matching_entry()
        return known.get(member.name) or _complete_inventory(member, pool, SPLITS)

    members.require_legible_entries()
    if members.unstarted:
        raise DataError(stopped_early(members.folder))
    manifests = {
        name: _publish(found) if isinstance(found, Inventory) else found
        for name, found in for_each(members, inspect).items()
    }
    publish_entries(members, manifests)
    return manifests


def _complete_inventory(member: Member, pool: TaskPool, splits: Collection[Split]) -> Inventory:
    """Raises `DataError` if anything is amiss, or if a file of an older manifest has changed."""
    inventory, folder = take_inventory(member.folder, pool), member.folder
    damage = [*inventory.findings, *inventory.check_shards(splits=splits)]
    if not (inventory.changed_files or inventory.contradicts_unreadable_manifest):
        damage = [finding for finding in damage if finding.path != MANIFEST]
    if damage or inventory.expected is None:
        raise refusal(f"{folder} is incomplete or damaged, so it was not merged", damage, folder)
    return inventory


def _publish(inventory: Inventory) -> Manifest:
    folder, manifest = inventory.folder, inventory.extended or inventory.expected
    assert inventory.frozen and manifest
    if _is_cancelled(inventory):
        raise cancelled(folder)
    for index, tables in inventory.indexes_to_write(manifest).items():
        index.save(folder.storage, tables)
    if inventory.manifest != manifest:
        inventory.warn_of_lost_hashes(manifest)
        publish_spec(folder, inventory.frozen)
        publish_manifest(folder, manifest)
        if inventory.manifest and _is_cancelled(inventory):
            folder.replace(inventory.manifest, MANIFEST)
            cancel_extension(member_at(folder))
            raise cancelled(folder)
    return manifest


def _is_cancelled(inventory: Inventory) -> bool:
    """Whether an extension has lost its workers' metadata, which cancelling removes first."""
    last = metadata_name(inventory.workers[-1].worker_id)
    return bool(inventory.extended) and not inventory.folder.storage.exists(last)
