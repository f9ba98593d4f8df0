"""From a bucket, the Hub or a web server to a folder, rebuilding the shards that it lacks."""

import os
from collections.abc import Iterable, Sequence

from dsbuild.format.document import sha256_hex
from dsbuild.format.folder import Folder
from dsbuild.format.layout import CARD, MANIFEST
from dsbuild.format.manifest import Manifest
from dsbuild.format.receipt import Receipt
from dsbuild.locations.members import Member, members_of
from dsbuild.outputs.card import is_unedited
from dsbuild.play.playback import require_engine
from dsbuild.spec.episode import SPLITS, Split
from dsbuild.system.arguments import known
from dsbuild.system.errors import DataError, FileError
from dsbuild.system.task_pool import TaskPool
from dsbuild.transfer.contents import File, Kind, collection_file, read_contents
from dsbuild.transfer.copying import DEFAULT_JOBS, Copier, Transfer, resumable
from dsbuild.transfer.destination import require_outside
from dsbuild.transfer.readme import card_files, read_card
from dsbuild.writing.manifests import merge_member
from dsbuild.writing.repairing import repair_member


@resumable()
def pull(
    url: str | os.PathLike[str],
    path: str | os.PathLike[str],
    *,
    split: str | Iterable[str] | None = None,
    jobs: int | None = None,
    allow_import: Iterable[str] = (),
) -> Transfer:
    """Copy a dataset or a collection, or go on with such a copy.

    Shards that were not pushed are rebuilt from their receipts, as by `repair`. `split` names the
    splits whose shards and columns are wanted; by default, all. Those that are there stay whole.
    """
    source, target = Folder.at(url), Folder.at(path)
    asked = known("split", split, SPLITS) or SPLITS
    splits = [name for name in SPLITS if name in asked]
    pool = TaskPool(DEFAULT_JOBS if jobs is None else jobs)
    allowed = list(allow_import)
    require_outside(source, target)
    contents = read_contents(members_of(source), pool)
    copier = Copier(contents, target, pool)
    destination = copier.destination
    shards = [file for file in contents.files if file.kind == Kind.SHARD]
    shards = [file for file in shards if file.split in splits or destination.needs(file)]
    absent = set(source.absent([file.name for file in shards]))
    lacking = {file.member for file in shards if file.name in absent}
    playable = (m for m in contents.members if m.manifest.spec.capabilities.can("play"))
    light = {member.name: member for member in playable if member.name in lacking}
    for name in {f.member for f in shards if f.name in absent and not copier.was_there(f.name)}:
        if member := light.get(name):
            require_engine(member.folder, member.published_spec, allowed)

    def is_left_to_repair(file: File) -> bool:
        """Whether rebuilding decides it, which may pack the same records into other bytes."""
        if file.member not in light:
            return False
        if file.kind == Kind.RECEIPT:
            return copier.was_there(file.name) and _is_repacked(file, light[file.member], target)
        is_there = file.kind == Kind.SHARD and copier.was_there(file.name)
        return is_there or file.kind == Kind.MANIFEST or file.name in absent

    others = [file for file in contents.files if file.kind not in (Kind.SHARD, Kind.COLLECTION)]
    others += destination.column_files(splits)
    needed = copier.needed([file for file in (*shards, *others) if not is_left_to_repair(file)])
    copier.copy([*destination.kept, *needed])
    manifests = {member.name: member.manifest for member in contents.members}
    for name, member in light.items():
        if member.prefix + MANIFEST in destination.unreadable:
            target.storage.remove(member.prefix + MANIFEST)
        wanted = [s for s in SPLITS if any((f.member, f.split) == (name, s) for f in shards)]
        manifests[name] = _rebuild(member, target, wanted, TaskPool(jobs), allowed, copier.done)
    copier.copy(copier.needed(collection_file(manifests)))
    # A generated card describes the copy that it lies in, so it only renews one that is here.
    if (card := read_card(source)) and (copier.was_there(CARD) or not is_unedited(card[CARD])):
        copier.copy(card_files(card, copier, is_copy=False))
    copier.remove_superseded()
    return copier.done


def _is_repacked(file: File, source: Member, target: Folder) -> bool:
    """Whether the target has this receipt, with its own bytes for the shard."""
    try:
        receipt = target.load(Receipt, file.name)
    except FileError:
        return False
    shards = source.manifest.splits[receipt.split].files
    own = (shard for shard in shards if receipt.shard and shard.path == receipt.shard.path)
    is_same = sha256_hex(receipt.to_bytes()) == file.sha256
    return not is_same and file.sha256 in map(receipt.sha256_with, own)


def _rebuild(
    source: Member,
    target: Folder,
    splits: Sequence[Split],
    pool: TaskPool,
    allow_import: Sequence[str],
    done: Transfer,
) -> Manifest:
    """The member's manifest, which is published once the shards of these splits are rebuilt."""
    folder = target / source.name
    rebuilt = repair_member(Member(folder), pool, "hashes", allow_import, splits).rebuilt
    done.rebuilt += (source.prefix + name for name in rebuilt)
    there = Member(folder)
    ours = merge_member(there, pool, splits) if there.is_extending else there.manifest
    if ours.content_sha256 != source.manifest.content_sha256:
        raise DataError(
            f"the receipts in {folder} are not those of {source.folder.where(MANIFEST)}"
        )
    return ours
