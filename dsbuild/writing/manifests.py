"""From the workers' files to the manifest, and from the manifests to collection.json."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from dsbuild.format.layout import MANIFEST, metadata_name
from dsbuild.format.manifest import Manifest
from dsbuild.locations.findings import refusal
from dsbuild.locations.inventory import Inventory, take_inventory
from dsbuild.locations.members import Member, Members, member_at
from dsbuild.locations.publishing import (
    cancel_extension,
    cancelled,
    publish_listing,
    publish_manifest,
    publish_spec,
)
from dsbuild.spec.episode import SPLITS, Split
from dsbuild.system.errors import DataError
from dsbuild.system.task_pool import TaskPool
from dsbuild.writing.starting import stopped_early


class Counted(NamedTuple):
    """A complete dataset's manifest, before it is published."""

    inventory: Inventory
    manifest: Manifest

    def publish(self) -> Manifest:
        inventory, manifest, folder = self.inventory, self.manifest, self.inventory.folder
        assert inventory.frozen
        if self._is_cancelled():
            raise cancelled(folder)
        for index, tables in inventory.indexes_to_write(manifest).items():
            index.save(folder.storage, tables)
        if inventory.manifest != manifest:
            inventory.warn_of_lost_hashes()
            publish_spec(folder, inventory.frozen)
            publish_manifest(folder, manifest)
            if inventory.manifest and self._is_cancelled():
                folder.replace(inventory.manifest, MANIFEST)
                cancel_extension(member_at(folder))
                raise cancelled(folder)
        return manifest

    def _is_cancelled(self) -> bool:
        """Whether an extension has lost its workers' metadata, which cancelling removes first."""
        last = metadata_name(self.inventory.workers[-1].worker_id)
        is_extension = self.manifest is self.inventory.extended
        return is_extension and not self.inventory.folder.storage.exists(last)


def count(member: Member, pool: TaskPool, splits: Collection[Split] = SPLITS) -> Counted:
    """The manifest that the workers' files add up to, or a `DataError` that says what is amiss.

    The shards of `splits` must be there. No file that an older manifest lists may have changed.
    """
    inventory, folder = take_inventory(member.folder, pool), member.folder
    damage = [*inventory.findings, *inventory.check_shards(splits=splits)]
    if not (inventory.changed_files or inventory.contradicts_remains):
        damage = [finding for finding in damage if finding.path != MANIFEST]
    if damage or inventory.counted is None:
        raise refusal(f"{folder} is incomplete or damaged, so it was not merged", damage, folder)
    return Counted(inventory, inventory.extended or inventory.counted)


def merge_members(
    members: Members, pool: TaskPool, known: Mapping[str, Manifest] = {}
) -> dict[str, Manifest]:
    """Publish each member's manifest, except for those that are `known`, and then the listing.

    Raises `DataError`, and writes nothing, unless all are complete.
    """
    members.require_legible_listing()
    counted, problems = {}, []
    if members.unstarted:
        problems.append(stopped_early(members))
    for member in members:
        try:
            member.require_as_listed()
            if member.name not in known:
                counted[member.name] = count(member, pool)
        except DataError as error:
            problems.append(str(error))
    if problems:
        raise DataError("\n".join(problems))
    manifests = {m.name: known.get(m.name) or counted[m.name].publish() for m in members}
    publish_listing(members, manifests)
    return manifests


def as_returned(manifests: dict[str, Manifest]) -> Manifest | dict[str, Manifest]:
    """What the public functions give: a collection's manifests by game, or a dataset's alone."""
    return manifests.get("", manifests)
