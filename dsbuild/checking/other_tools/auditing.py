"""What is really in another tool's dataset, against what its metadata says."""

import math
import posixpath
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dsbuild.checking.folders import check_folder
from dsbuild.checking.other_tools.description import (
    adopt_again,
    check_against_records,
    check_description,
)
from dsbuild.checking.other_tools.episodes import REGENERATE, check_episodes
from dsbuild.checking.other_tools.metadata import CORRECT, DatasetMetadata, Metadata, read_metadata
from dsbuild.checking.other_tools.pixels import likelier_width
from dsbuild.checking.other_tools.scanning import (
    Contents,
    how_to_state_shape,
    open_shard,
    sample_frames,
    scan_shards,
)
from dsbuild.checking.repeats import check_repeats
from dsbuild.format.folder import Folder
from dsbuild.format.indexings import ACTION_T, REWARD_ON_ARRIVAL
from dsbuild.format.layout import MANIFEST, SINGLE_METADATA, SPEC
from dsbuild.format.manifest import Manifest
from dsbuild.locations.advice import RESTORE, run
from dsbuild.locations.findings import Code, Depth, Finding, errors
from dsbuild.locations.shards import check_shards, check_strays
from dsbuild.spec.model import EXTERNAL_PREFIX
from dsbuild.system.errors import FileError, MissingFileError, counted
from dsbuild.system.task_pool import TaskPool

_STATE_REWARDS = (
    "If a row's reward came on arriving at its frame, add "
    f'"indexing": "{REWARD_ON_ARRIVAL.name}" to the metadata before you merge.'
)


class Audit(NamedTuple):
    """What was found in another tool's dataset."""

    findings: list[Finding]
    manifest: Manifest | None
    contents: Contents | None = None
    """None unless the records were read, and there are any."""


def audit(folder: Folder, depth: Depth, pool: TaskPool) -> Audit:
    metadata = read_metadata(folder)
    manifest, findings = _check_manifest(folder, None if depth == "files" else pool)
    findings += [*metadata.findings, *check_folder(folder)]
    paths = list(metadata.files)
    if metadata.complete:
        findings += check_strays(folder, set(paths).__contains__)
    else:
        paths = sorted({*paths, *folder.shard_names()})
    findings += _check_counts(folder, metadata, paths)
    if depth != "files" and not metadata.settings.frame_shape:
        findings += _check_guessed_shape(folder, paths, manifest)
    if depth == "hashes" and manifest is None:
        problem = "is missing, so there are no hashes; every record was read instead"
        fix = f"To record hashes, run `dsbuild merge {folder.quoted}`."
        findings.append(Finding("no-hashes", MANIFEST, problem, fix))
    elif depth != "records":
        return Audit(findings, manifest)

    settings = _completed(metadata.settings, manifest) if manifest else metadata.settings
    scans = scan_shards(folder, paths, settings, pool)
    contents = Contents.of(scans, settings)
    findings += (finding for scan in scans.values() for finding in scan.findings)
    findings += check_episodes(metadata, scans, bool(contents and contents.layout.dummy_row))
    if contents:
        findings += [*_check_records(contents, metadata), *_check_indexing(contents, metadata)]
    if contents and manifest and not damage_in(findings):
        findings += check_against_records(folder, manifest, contents)
    return Audit(findings, manifest, contents)


def damage_in(findings: list[Finding]) -> list[Finding]:
    """The errors that stand in the way of adoption.

    Duplicates are damage, but their owner can't remove them, and the shards can still be read.
    Our own description of the shards can be written again.
    """
    ours = ("invalid-spec", "missing-receipt", "invalid-receipt", "missing-manifest")
    return [f for f in errors(findings) if f.code not in ("duplicate-record", *ours)]


def _completed(settings: Metadata, manifest: Manifest) -> Metadata:
    """What the metadata doesn't say was settled at adoption. A copy may have left it behind."""
    settled = {key: getattr(manifest, key) for key in ("frame_shape", "num_actions", "indexing")}
    settled["env"] = manifest.spec.env.removeprefix(EXTERNAL_PREFIX)
    unsaid = {key: value for key, value in settled.items() if not getattr(settings, key)}
    return settings.model_copy(update=unsaid)


def _check_manifest(folder: Folder, pool: TaskPool | None) -> tuple[Manifest | None, list[Finding]]:
    """The manifest, if there is one, and what disagrees with it. With a pool, shards are hashed."""
    try:
        manifest = folder.manifest()
    except MissingFileError:
        missing = Finding("missing-manifest", MANIFEST, "is missing", run("merge", folder))
        return None, [missing] if folder.storage.exists(SPEC) else []
    except FileError as error:
        return None, [Finding("invalid-manifest", MANIFEST, error.problem, adopt_again(folder))]
    return manifest, [
        *check_description(folder, manifest),
        *check_strays(folder, {file.path for file in manifest.shard_files}.__contains__),
        *check_shards(folder, manifest.shard_files, lambda _: RESTORE, pool),
    ]


def _check_guessed_shape(
    folder: Folder, paths: list[str], manifest: Manifest | None
) -> Iterator[Finding]:
    """Frames of no stated shape are taken for square, which those of 16:9 video can pass for."""
    if not (samples := list(sample_frames(folder, paths))):
        return
    height, width, _ = shape = samples[0].shape
    if height != width or (manifest and manifest.frame_shape != shape):
        return  # The records state it, or the metadata once did.
    if other := likelier_width(np.stack([frame for frame in samples if frame.shape == shape])):
        sides = height * width // other, other
        problem = f"the frames were taken for {height}x{width}, but look like {sides[0]}x{sides[1]}"
        fix = f"If that is their height and width, {how_to_state_shape(*sides)}"
        if manifest:
            fix += f" {adopt_again(folder)}"
        yield Finding("invalid-record", posixpath.dirname(paths[0]), problem, fix)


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
