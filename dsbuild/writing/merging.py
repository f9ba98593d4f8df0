"""`merge`: our workers' files get a manifest, and another tool's shards are adopted."""

import contextlib
import os
import warnings
from functools import partial

from dsbuild.checking.other_tools.auditing import audit, damage_in
from dsbuild.checking.other_tools.description import Adoption, describe
from dsbuild.checking.other_tools.scanning import Scan
from dsbuild.format.folder import Folder
from dsbuild.format.layout import MANIFEST
from dsbuild.format.manifest import Manifest
from dsbuild.format.receipt import ShardFile
from dsbuild.locations.advice import warn_of_contents
from dsbuild.locations.findings import Finding, in_order, refusal
from dsbuild.locations.members import as_returned, members_of
from dsbuild.locations.recognition import is_from_another_tool
from dsbuild.system.errors import DataError, FileError, printable
from dsbuild.system.storage import SCRATCH
from dsbuild.system.task_pool import TaskPool
from dsbuild.system.version import __version__
from dsbuild.writing.appending.session import Session
from dsbuild.writing.manifests import merge_members

_WARNINGS_SHOWN = 10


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
        return _adopt(members.folder, pool)
    for member in members:
        if member.is_started and member.frozen.is_open:
            (session := Session(member.folder)).close()
            if session.manifest is None:
                raise DataError(f"{member.folder} is empty now: its writer had finished no shard")
            members = members_of(path)
    manifests = merge_members(members, pool)
    warn_of_contents(manifests.values())
    return as_returned(manifests)


def _adopt(folder: Folder, pool: TaskPool) -> Manifest:
    """Give another tool's dataset a spec, receipts and a manifest. None of its files changes."""
    findings, manifest, contents = audit(folder, "records", pool)
    if damage := damage_in(findings):
        raise refusal(f"{folder} is incomplete or damaged, so it was not adopted", damage, folder)
    if contents is None:
        raise DataError(f"{folder} holds no records, so there is nothing to adopt")
    _warn_of(findings, folder)
    if manifest and manifest.lacks_receipts:
        return manifest  # Its episodes must stay as its columns and saved states know them.
    if manifest:
        adoption = describe(contents, manifest.shard_files, manifest.provenance.dsbuild)
    else:
        scans = [scan for _, scan in sorted(contents.scans.items())]
        files = pool.in_threads("hashing", "shards", partial(_shard_file, folder), scans)
        adoption = describe(contents, files, __version__)
    _publish(folder, adoption)
    return adoption.manifest


def _warn_of(findings: list[Finding], folder: Folder) -> None:
    flaws = in_order(f for f in findings if f.severity == "warning" or f.code == "duplicate-record")
    for finding in flaws[:_WARNINGS_SHOWN]:
        warnings.warn(printable(f"{finding.path}: {finding.problem}"), stacklevel=1)
    if hidden := len(flaws[_WARNINGS_SHOWN:]):
        command = f"dsbuild validate {folder.quoted} --depth records"
        warnings.warn(f"and {hidden:,} more, which `{command}` lists", stacklevel=1)


def _shard_file(folder: Folder, scan: Scan) -> ShardFile:
    return ShardFile(
        path=scan.path,
        size_bytes=folder.storage.size(scan.path),
        sha256=folder.storage.sha256(scan.path),
        num_chunks=len(scan.records),
        num_rows=scan.rows,
    )


def _publish(folder: Folder, adoption: Adoption) -> None:
    """A file that is right already is left alone, so that a read-only folder can be merged."""
    for name, data in adoption.files():
        with contextlib.suppress(FileError):
            if folder.read(name, len(data)) == data:
                continue
        folder.storage.replace_bytes(data, name)
    if not folder.storage.exists(MANIFEST):
        folder.publish(adoption.manifest, MANIFEST)
    with contextlib.suppress(OSError):
        folder.storage.remove(SCRATCH)
