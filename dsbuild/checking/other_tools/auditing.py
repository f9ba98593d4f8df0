"""What is really in another tool's dataset, against what its metadata says."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from dsbuild.checking.other_tools.description import (
    adopt_again,
    check_against_records,
    check_description,
)
from dsbuild.checking.other_tools.episodes import (
    REGENERATE,
    check_episodes,
)
from dsbuild.checking.other_tools.frame_width import check_guessed_shape
from dsbuild.checking.other_tools.metadata import CORRECT, DatasetMetadata, Metadata, read_metadata
from dsbuild.checking.other_tools.scanning import (
    Contents,
    open_shard,
    scan_shards,
)
from dsbuild.checking.repeats import check_repeats
from dsbuild.checking.stray_files import check_folder
from dsbuild.format.folder import Folder
from dsbuild.format.indexings import ACTION_T, REWARD_ON_ARRIVAL
from dsbuild.format.layout import COLUMNS, INDEX, MANIFEST, RECEIPTS, SINGLE_METADATA, SPEC
from dsbuild.format.manifest import Manifest
from dsbuild.locations.advice import RESTORE, run
from dsbuild.locations.findings import Code, Depth, Finding, errors
from dsbuild.locations.shards import check_shards, check_strays
from dsbuild.spec.model import EXTERNAL_PREFIX
from dsbuild.system.errors import FileError, counted
from dsbuild.system.task_pool import TaskPool

_STATE_REWARDS = (
    "If a row's reward came on arriving at its frame, add "
    f'"indexing": "{REWARD_ON_ARRIVAL.name}" to the metadata before you merge.'
)


@dataclass
class Audit:
    """What was found in another tool's dataset."""

    findings: list[Finding]
    manifest: Manifest | None = None
    contents: Contents | None = None
    """None unless the records were read, and there are any."""

    @property
    def damage(self) -> list[Finding]:
        """The errors that stand in the way of adoption.

        Duplicates are damage, but their owner can't remove them, and the shards can still be read.
        Our own description of the shards can be written again.
        """
        ours = ("invalid-spec", "missing-receipt", "invalid-receipt", "missing-manifest")
        return [f for f in errors(self.findings) if f.code not in ("duplicate-record", *ours)]


def audit(folder: Folder, depth: Depth, pool: TaskPool) -> Audit:
    metadata = read_metadata(folder)
    result = Audit(list(metadata.findings))
    findings, stated = result.findings, metadata.files
    findings += _check_manifest(folder, result, pool, hashes=depth != "files")
    findings += check_folder(folder, also_known=(SPEC, RECEIPTS, INDEX, COLUMNS))
    if metadata.complete:
        findings += check_strays(folder, stated.__contains__)
    paths = list(stated) if metadata.complete else sorted({*stated, *folder.shard_names()})
    findings += _check_counts(folder, metadata, paths)
    settings, manifest = metadata.settings, result.manifest
    if depth != "files" and not settings.frame_shape:
        findings += check_guessed_shape(folder, paths, manifest)
    if depth == "hashes" and manifest is None:
        problem = "is missing, so there are no hashes; every record was read instead"
        fix = f"To record hashes, run `dsbuild merge {folder.quoted}`."
        findings.append(Finding("no-hashes", MANIFEST, problem, fix))
    elif depth != "records":
        return result

    if manifest:
        settings = _completed(settings, manifest)
    scans = scan_shards(folder, paths, settings.frame_shape, settings.num_actions, pool)
    findings += (finding for scan in scans.values() for finding in scan.findings)
    result.contents = contents = Contents.of(scans, settings)
    findings += check_episodes(metadata, scans, bool(contents and contents.layout.dummy_row))
    if contents:
        findings += [*_check_records(contents, metadata), *_check_indexing(contents, metadata)]
    if contents and manifest and not result.damage:
        findings += check_against_records(folder, manifest, contents)
    return result


def _completed(settings: Metadata, manifest: Manifest) -> Metadata:
    """What the metadata doesn't say was settled at adoption. A copy may have left it behind."""
    settled = {key: getattr(manifest, key) for key in ("frame_shape", "num_actions", "indexing")}
    settled["env"] = manifest.spec.env.removeprefix(EXTERNAL_PREFIX)
    unsaid = {key: value for key, value in settled.items() if not getattr(settings, key)}
    return settings.model_copy(update=unsaid)


def _check_manifest(
    folder: Folder, result: Audit, pool: TaskPool, hashes: bool
) -> Iterator[Finding]:
    if not folder.storage.exists(MANIFEST):
        if folder.storage.exists(SPEC):
            yield Finding("missing-manifest", MANIFEST, "is missing", run("merge", folder))
        return
    try:
        result.manifest = manifest = folder.manifest()
    except FileError as error:
        yield Finding("invalid-manifest", MANIFEST, error.problem, adopt_again(folder))
        return
    files = [file for split in manifest.splits.values() for file in split.files]
    yield from check_description(folder, manifest)
    yield from check_strays(folder, {file.path for file in files}.__contains__)
    yield from check_shards(folder, files, lambda _: RESTORE, pool if hashes else None)


def _check_counts(folder: Folder, metadata: DatasetMetadata, paths: list[str]) -> Iterator[Finding]:
    files = metadata.files
    for path in paths:
        if isinstance(reader := open_shard(folder, path), Finding):
            yield reader
            continue
        with reader:
            if path in files and (stated := files[path].num_chunks) not in (None, len(reader)):
                problem = f"holds {counted(len(reader), 'record')}; the metadata says {stated:,}"
                yield Finding("count-mismatch", path, problem, CORRECT)


def _check_records(contents: Contents, metadata: DatasetMetadata) -> Iterator[Finding]:
    usual, files = contents.layout, metadata.files
    for path, scan in contents.scans.items():
        stated = files[path].avg_seq_len if path in files else None
        if stated is not None and scan.records and not scan.findings:
            mean = scan.rows / len(scan.records)
            if not math.isclose(stated, mean, abs_tol=0.006):
                problem = f"has records of {mean:g} rows on average; the metadata says {stated:g}"
                yield Finding("count-mismatch", path, problem, CORRECT)
        for layout, number in scan.layouts.items():
            if layout != usual:
                keys = [k for k in layout._fields if getattr(layout, k) != getattr(usual, k)]
                problem = f"record {number} differs from most records in {', '.join(keys)}"
                code: Code = "indexing-mismatch" if keys == ["dummy_row"] else "invalid-record"
                yield Finding(code, path, problem, RESTORE)
    fingerprints = {path: scan.fingerprints for path, scan in contents.scans.items()}
    yield from check_repeats(fingerprints, lambda *_: REGENERATE)


def _check_indexing(contents: Contents, metadata: DatasetMetadata) -> Iterator[Finding]:
    name = next(iter(metadata.workers), SINGLE_METADATA)
    layout, indexing = contents.layout, contents.indexing
    evidence = "each starts with a dummy row" if layout.dummy_row else "none has a dummy row"
    problem = f"{indexing.name}: {evidence}, so {indexing.meaning}"
    if layout.actions is None and not layout.dummy_row:
        problem = "no indexing: they hold no actions"
    stated = metadata.settings.indexing
    is_guess = layout.has_rewards and indexing is ACTION_T and not stated
    advice = _STATE_REWARDS if is_guess else indexing.warning
    yield Finding("indexing", ".", f"the records use {problem}", advice)
    if stated not in (None, indexing.name):
        problem = f"says {stated!r:.80}, but the records use {indexing.name}"
        yield Finding("indexing-mismatch", name, problem, CORRECT)
