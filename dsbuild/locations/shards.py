"""The shards in a folder, against the list of those that should be there."""

import posixpath
from collections.abc import Callable, Iterator, Sequence

from dsbuild.format.document import PointerError
from dsbuild.format.folder import Folder, WrongSizeError
from dsbuild.format.receipt import ShardFile
from dsbuild.locations.advice import FETCH, MOVE_OUT
from dsbuild.locations.findings import Code, Finding
from dsbuild.system.errors import FileError, MissingFileError
from dsbuild.system.task_pool import TaskPool

_CODES: dict[type[FileError], Code] = {
    MissingFileError: "missing-shard",
    WrongSizeError: "shard-size",
    PointerError: "shard-size",
}


def shard_finding(error: FileError, name: str, fix: str) -> Finding:
    fix = FETCH if isinstance(error, PointerError) else fix
    return Finding(_CODES.get(type(error), "unreadable-shard"), name, error.problem, fix)


def check_strays(folder: Folder, belongs: Callable[[str], bool]) -> Iterator[Finding]:
    for path in folder.shard_names():
        if not belongs(path):
            problem = "is no part of this dataset, but a trainer would load it"
            yield Finding("stray-shard", path, problem, MOVE_OUT)


def check_shards(
    folder: Folder,
    files: Sequence[ShardFile],
    fix_for: Callable[[str], str],
    hash_with: TaskPool | None = None,
) -> list[Finding]:
    """The findings on their sizes, and with a pool on their hashes. At most one for each file."""
    sizes: dict[str, int] = {}
    for parent in {posixpath.dirname(file.path) for file in files}:
        sizes |= folder.storage.sizes_in(parent)

    def check(file: ShardFile) -> Finding | None:
        try:
            if sizes.get(file.path) != file.size_bytes:
                folder.check_size(file)
            if not hash_with or (found := folder.storage.sha256(file.path)) == file.sha256:
                return None
        except FileError as error:
            return shard_finding(error, file.path, fix_for(file.path))
        problem = f"has SHA-256 {found[:12]}..., not {file.sha256[:12]}..."
        return Finding("shard-hash", file.path, problem, fix_for(file.path))

    found = (
        hash_with.in_threads("hashing", "shards", check, files)
        if hash_with
        else folder.storage.map(check, files)
    )
    return [finding for finding in found if finding]
