"""Giving another tool's dataset a manifest, and changing nothing else."""

import contextlib
import warnings

from dsbuild.checking.other_tools.auditing import audit
from dsbuild.checking.other_tools.scanning import Scan
from dsbuild.format.folder import Folder
from dsbuild.format.layout import MANIFEST
from dsbuild.format.manifest import AdoptedFile, AdoptedManifest, AdoptedSplit, root_sha256
from dsbuild.locations.findings import errors, in_order, refusal
from dsbuild.spec.episode import SPLITS
from dsbuild.system.errors import DataError, printable
from dsbuild.system.storage import SCRATCH
from dsbuild.system.task_pool import TaskPool

_WARNINGS_SHOWN = 10


def adopt(folder: Folder, pool: TaskPool) -> AdoptedManifest:
    found = audit(folder, "records", pool)
    # Duplicates are damage, but the owner can't remove them, and the shards can still be read.
    if damage := [f for f in errors(found.findings) if f.code != "duplicate-record"]:
        raise refusal(f"{folder} is incomplete or damaged, so it was not adopted", damage, folder)
    if found.layout is None:
        raise DataError(f"{folder} holds no records, so there is nothing to adopt")
    notes = [finding for finding in in_order(found.findings) if finding.severity != "info"]
    for finding in notes[:_WARNINGS_SHOWN]:
        warnings.warn(printable(f"{finding.path}: {finding.problem}"), stacklevel=2)
    if hidden := len(notes[_WARNINGS_SHOWN:]):
        command = f"dsbuild validate {folder.quoted} --depth records"
        warnings.warn(f"and {hidden:,} more, which `{command}` lists", stacklevel=2)
    if found.manifest:
        return found.manifest

    scans = [scan for _, scan in sorted(found.scans.items())]
    files = pool.in_threads("hashing", "shards", lambda scan: _describe(folder, scan), scans)
    by_split = {split: [f for f in files if f.path.startswith(f"{split}/")] for split in SPLITS}
    manifest = AdoptedManifest(
        num_actions=found.metadata.settings.num_actions,
        frame_shape=(*found.layout.frame_shape[:2], 3),
        indexing=found.indexing.name,
        root_sha256=root_sha256(files),
        splits={
            split: AdoptedSplit(
                num_chunks=sum(file.num_chunks for file in own),
                num_rows=sum(file.num_rows for file in own),
                files=tuple(own),
            )
            for split, own in by_split.items()
        },
    )
    folder.publish(manifest, MANIFEST)
    with contextlib.suppress(OSError):
        folder.storage.remove(SCRATCH)
    return manifest


def _describe(folder: Folder, scan: Scan) -> AdoptedFile:
    return AdoptedFile(
        path=scan.path,
        size_bytes=folder.storage.size(scan.path),
        sha256=folder.storage.sha256(scan.path),
        num_chunks=len(scan.records),
        num_rows=scan.rows,
        chunk_lengths=scan.lengths,
    )
