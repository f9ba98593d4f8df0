"""From a folder to a bucket, the Hub, or another folder."""

import os
import warnings

from dsbuild.format.folder import Folder
from dsbuild.locations.members import members_of
from dsbuild.system.errors import UsageError, counted
from dsbuild.system.remote.hub import HubStorage
from dsbuild.system.task_pool import TaskPool
from dsbuild.transfer import hub
from dsbuild.transfer.column_files import column_files
from dsbuild.transfer.contents import Kind, read_contents, read_export
from dsbuild.transfer.copying import DEFAULT_JOBS, Copier, Transfer, require_present, resumable
from dsbuild.transfer.destination import require_outside
from dsbuild.transfer.readme import card_files, read_card


@resumable()
def push(
    path: str | os.PathLike[str],
    url: str | os.PathLike[str],
    *,
    light: bool = False,
    public: bool = False,
    jobs: int | None = None,
) -> Transfer:
    """Copy a finished dataset, a collection or a Parquet export, or go on with such a copy.

    `light` leaves out the shards, which `pull` can rebuild. A new repository on the Hub is private
    unless `public` is set. `jobs` files are under way at once.
    """
    source, target = Folder.at(path), Folder.at(url)
    pool, storage = TaskPool(DEFAULT_JOBS if jobs is None else jobs), target.storage
    if public and not isinstance(storage, HubStorage):
        raise UsageError(f"--public is for the Hub; who can read {target} is not up to dsbuild")
    require_outside(source, target)
    members = members_of(source)
    contents = read_export(members, pool) or read_contents(members, pool)
    if light and not contents.members:
        raise UsageError(f"{source} has no receipts to rebuild it from, so it can't go --light")
    for member in contents.members if light else ():
        member.manifest.spec.capabilities.require("play", "--light")
    files = [file for file in contents.files if not (light and file.kind == Kind.SHARD)]
    left_out = [file for file in contents.files if light and file.kind == Kind.SHARD]
    repository = None
    if isinstance(storage, HubStorage):
        hub.check_limits(source, files)
        require_present(source, files)
        repository = hub.Repository.open(storage, public=public)

    copier = Copier(contents, target, pool)
    destination = copier.destination
    absent = [shard for shard in left_out if not copier.was_there(shard.name)]
    shards = list(filter(destination.needs, absent))
    needed = copier.needed([*files, *shards, *column_files(contents.members, destination)])
    if shards:
        warnings.warn(
            f"{target} has shards, so it also gets the {counted(len(shards), 'new one')} that "
            "keep its splits whole",
            stacklevel=1,
        )
    # An export has no spec, so an earlier copy of it is known by its files.
    is_copy = destination.is_recognised or copier.was_there(contents.files[0].name)
    if repository:
        card = hub.card_for(contents, repository.storage, is_light=absent != shards)
        needed += card_files(card, copier, is_copy=is_copy)
        repository.upload(sorted([*destination.kept, *needed], key=lambda f: f.kind), copier)
    else:
        copier.copy([*destination.kept, *needed])
        # The card is compared only now, since someone may edit it while the shards are copied.
        copier.copy(card_files(read_card(source), copier, is_copy=is_copy))
        copier.remove_superseded()
    return copier.done
