"""`merge`, for our workers' files or another tool's."""

import os

from dsbuild.format.manifest import Manifest
from dsbuild.locations.cautions import warn_of_contents
from dsbuild.locations.members import as_returned, members_of
from dsbuild.locations.recognition import is_from_another_tool
from dsbuild.system.task_pool import TaskPool
from dsbuild.writing.adoption import adopt
from dsbuild.writing.manifests import merge_members


def merge(
    path: str | os.PathLike[str], *, jobs: int | None = None
) -> Manifest | dict[str, Manifest]:
    """Write the manifest of finished workers, or adopt the shards that another tool wrote.

    A collection also gets its collection.json, and gives its manifests by game. Raises `DataError`
    if the dataset is not complete.
    """
    members, pool = members_of(path), TaskPool(jobs)
    members.folder.storage.require_listing()
    if not members.is_collection and is_from_another_tool(members.folder):
        return adopt(members.folder, pool)
    manifests = merge_members(members, pool)
    warn_of_contents(manifests.values())
    return as_returned(manifests)
