"""Giving another tool's dataset a spec, receipts and a manifest. None of its own files changes."""

import contextlib
import warnings

from dsbuild.checking.other_tools.auditing import audit
from dsbuild.checking.other_tools.description import Adoption, describe
from dsbuild.checking.other_tools.scanning import Scan
from dsbuild.format.folder import Folder
from dsbuild.format.layout import MANIFEST
from dsbuild.format.manifest import Manifest
from dsbuild.format.receipt import ShardFile
from dsbuild.locations.findings import Finding, in_order, refusal
from dsbuild.system.errors import DataError, FileError, printable
from dsbuild.system.storage import SCRATCH
from dsbuild.system.task_pool import TaskPool
from dsbuild.system.version import __version__

_WARNINGS_SHOWN = 10


def adopt(folder: Folder, pool: TaskPool) -> Manifest:
    found = audit(folder, "records", pool)
    if damage := found.damage:
        raise refusal(f"{folder} is incomplete or damaged, so it was not adopted", damage, folder)
    if found.contents is None:
        raise DataError(f"{folder} holds no records, so there is nothing to adopt")
    notes = [finding for finding in in_order(found.findings) if _concerns_data(finding)]
    for finding in notes[:_WARNINGS_SHOWN]:
        warnings.warn(printable(f"{finding.path}: {finding.problem}"), stacklevel=2)
    if hidden := len(notes[_WARNINGS_SHOWN:]):
        command = f"dsbuild validate {folder.quoted} --depth records"
        warnings.warn(f"and {hidden:,} more, which `{command}` lists", stacklevel=2)
    if found.manifest and found.manifest.lacks_receipts:
        return found.manifest  # Its episodes must stay as its columns and saved states know them.
    scans = [scan for _, scan in sorted(found.contents.scans.items())]
    files = pool.in_threads("hashing", "shards", lambda scan: _shard_file(folder, scan), scans)
    release = found.manifest.provenance.dsbuild if found.manifest else __version__
    adoption = describe(found.contents, files, release)
    _publish(folder, adoption)
    return adoption.manifest


def _concerns_data(finding: Finding) -> bool:
    return finding.severity == "warning" or finding.code == "duplicate-record"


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
