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
from dsbuild.transfer.contents import Contents, File, Kind, read_contents, read_export
from dsbuild.transfer.copying import DEFAULT_JOBS, Copier, Transfer, require_present, resumable
from dsbuild.transfer.destination import Destination, require_outside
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
    if light and not (contents.members and all(m.manifest.spec for m in contents.members)):
        raise UsageError(f"{source} has no receipts to rebuild it from, so it can't go --light")
    files = [file for file in contents.files if not (light and file.kind == Kind.SHARD)]
    if not isinstance(storage, HubStorage):
        copier = Copier(source, Destination(contents, target), pool)
        copier.copy(_to_send(contents, files, copier))
        # The card is compared only now, since someone may edit it while the shards are copied.
        copier.copy(card_files(read_card(source), copier, is_copy=_is_copy(contents, copier)))
        copier.remove_superseded()
        return copier.done

    hub.check_limits(source, files)
    require_present(source, files)
    repository = hub.Repository.open(storage, public=public)
    copier = Copier(source, Destination(contents, target), pool)
    pushed = {file.name for file in files}
    shards = (file for file in contents.files if file.name not in pushed)
    is_light = not all(copier.destination.needs(f) or copier.was_there(f.name) for f in shards)
    to_send = _to_send(contents, files, copier)
    card = hub.card_for(contents, storage, is_light)
    to_send += card_files(card, copier, is_copy=_is_copy(contents, copier))
    repository.upload(sorted(to_send, key=lambda file: file.kind), copier)
    return copier.done


def _is_copy(contents: Contents, copier: Copier) -> bool:
    """Whether the target had this data before. An export has no spec, and is known by its files."""
    return copier.destination.is_recognised or copier.was_there(contents.files[0].name)


def _to_send(contents: Contents, files: list[File], copier: Copier) -> list[File]:
    """The files that the target lacks: of these, the columns, and its own splits."""
    chosen, destination = {file.name for file in files}, copier.destination
    left_out = (file for file in contents.files if file.name not in chosen)
    shards = [
        file for file in left_out if destination.needs(file) and not copier.was_there(file.name)
    ]
    columns = column_files(contents.members, destination)
    needed = copier.needed([*files, *shards, *columns])
    if shards:
        warnings.warn(
            f"{copier.target} has shards, so it also gets the {counted(len(shards), 'new one')} "
            f"that keep its splits whole",
            stacklevel=1,
        )
    return [*destination.kept, *needed]
