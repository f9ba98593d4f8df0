"""What is really in another tool's dataset, against what its metadata says."""

import contextlib
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from dsbuild.checking.other_tools.description import (
    Adoption,
    adopt_again,
    check_description,
    files_of,
    mismatch,
)
from dsbuild.checking.other_tools.episodes import EpisodeCount, count_episodes, link_records
from dsbuild.checking.other_tools.frame_width import likelier_width
from dsbuild.checking.other_tools.metadata import CORRECT, DatasetMetadata, read_metadata
from dsbuild.checking.other_tools.scanning import (
    RecordLayout,
    Scan,
    open_shard,
    scan_shards,
    state_shape,
)
from dsbuild.checking.repeats import check_repeats
from dsbuild.checking.stray_files import check_folder
from dsbuild.format.document import differing_keys
from dsbuild.format.folder import Folder
from dsbuild.format.foreign import (
    UNKNOWN_NAME,
    adopted_provenance,
    adopted_spec,
    environment_of,
    episodes_in,
    receipts_of,
)
from dsbuild.format.frozen import FrozenSpec
from dsbuild.format.indexings import ACTION_T, DREAMER, REWARD_ON_ARRIVAL, Indexing
from dsbuild.format.layout import COLUMNS, INDEX, MANIFEST, RECEIPTS, SINGLE_METADATA, SPEC
from dsbuild.format.manifest import Manifest, ShardWithLengths
from dsbuild.format.receipt import ShardFile
from dsbuild.format.records import decode_foreign
from dsbuild.format.unpickle import RecordError
from dsbuild.locations.advice import RESTORE, run
from dsbuild.locations.findings import Code, Depth, Finding, errors
from dsbuild.locations.shards import check_shards, check_strays
from dsbuild.spec.episode import SPLITS, Split
from dsbuild.system.errors import FileError, UsageError, counted
from dsbuild.system.task_pool import TaskPool
from dsbuild.system.version import __version__

_SHARDS_SAMPLED = 8
_REBUILD = "Only generating the dataset again can fix that, for example with `dsbuild build`."
_STATE_REWARDS = (
    "If a row's reward came on arriving at its frame, add "
    f'"indexing": "{REWARD_ON_ARRIVAL.name}" to the metadata before you merge.'
)


@dataclass
class Audit:
    """What was found in another tool's dataset."""

    metadata: DatasetMetadata
    findings: list[Finding]
    manifest: Manifest | None = None
    scans: dict[str, Scan] = field(default_factory=dict)
    layout: RecordLayout | None = None
    """The layout of most shards' records."""

    @property
    def indexing(self) -> Indexing:
        """Records show whether they have a dummy row. Only metadata can say where rewards are."""
        if self.layout and self.layout.dummy_row:
            return DREAMER
        on_arrival = self.metadata.settings.indexing == REWARD_ON_ARRIVAL.name
        return REWARD_ON_ARRIVAL if on_arrival else ACTION_T

    @property
    def num_actions(self) -> int | None:
        stated = self.metadata.settings.num_actions
        return self.manifest.num_actions if self.manifest and not stated else stated

    @property
    def damage(self) -> list[Finding]:
        """The errors that stand in the way of adoption.

        Duplicates are damage, but their owner can't remove them, and the shards can still be read.
        Our own description of the shards can be written again.
        """
        ours = ("invalid-spec", "missing-receipt", "invalid-receipt", "missing-manifest")
        return [f for f in errors(self.findings) if f.code not in ("duplicate-record", *ours)]

    def adoption(self, files: Sequence[ShardFile]) -> Adoption:
        """The description of sound records in these shards."""
        assert self.layout
        indexing = self.indexing
        chunk_size = max(record.rows for scan in self.scans.values() for record in scan.records)
        shards = {s: [file for file in files_of(s, files) if file.num_chunks] for s in SPLITS}
        stored = {
            split: link_records([self.scans[f.path] for f in own], chunk_size, indexing.dummy_row)
            for split, own in shards.items()
        }
        frames = {
            split: [1 + sum(record.rows - 1 for record in own) for own in episodes_in(records)]
            for split, records in stored.items()
        }
        env = (self.metadata.settings.env or "").strip()[:200] or UNKNOWN_NAME
        steps = next(itertools.chain(*stored.values())).steps
        frozen = FrozenSpec(
            spec=adopted_spec(env, indexing.name, chunk_size, frames),
            environment=environment_of(
                self.layout.frame_shape, steps, indexing.name, self.num_actions
            ),
            provenance=self.manifest.provenance
            if self.manifest
            else adopted_provenance(__version__),
            policy_paths={},
        )
        receipts = {s: list(receipts_of(frozen, s, shards[s], stored[s])) for s in SPLITS}
        return Adoption.of(frozen, receipts, files)


def without_receipts(folder: Folder, done: str) -> UsageError:
    return UsageError(
        f"{folder} can't be {done}: another tool wrote it, so nothing records the levels that its "
        f"episodes played.\nAudit it with `dsbuild validate {folder.quoted} --depth records`."
    )


def audit(folder: Folder, depth: Depth, pool: TaskPool) -> Audit:
    metadata = read_metadata(folder)
    result = Audit(metadata, list(metadata.findings))
    findings, stated = result.findings, metadata.files
    findings += _check_manifest(folder, result, pool, hashes=depth != "files")
    findings += check_folder(folder, also_known=(SPEC, RECEIPTS, INDEX, COLUMNS))
    if metadata.complete:
        findings += check_strays(folder, stated.__contains__)
    paths = list(stated) if metadata.complete else sorted({*stated, *folder.shard_names()})
    findings += _check_counts(folder, metadata, paths)
    if depth != "files" and not metadata.settings.frame_shape:
        findings += _check_square(folder, paths, result.manifest)
    if depth == "hashes" and result.manifest is None:
        problem = "is missing, so there are no hashes; every record was read instead"
        fix = f"To record hashes, run `dsbuild merge {folder.quoted}`."
        findings.append(Finding("no-hashes", MANIFEST, problem, fix))
    elif depth != "records":
        return result
    shape = metadata.settings.frame_shape or getattr(result.manifest, "frame_shape", None)
    result.scans = scan_shards(folder, paths, shape, result.num_actions, pool)
    layouts = Counter(layout for scan in result.scans.values() for layout in scan.layouts)
    result.layout = layouts.most_common(1)[0][0] if layouts else None
    findings += _check_records(result)
    findings += _check_episodes(result)
    findings += _check_against_manifest(folder, result)
    return result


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


def _check_square(folder: Folder, paths: list[str], manifest: Manifest | None) -> Iterator[Finding]:
    """Nothing states the frames' shape, so it was guessed. A few of them must bear that out."""
    samples = []
    for path in paths[:: max(1, len(paths) // _SHARDS_SAMPLED)]:
        if not isinstance(reader := open_shard(folder, path), Finding):
            with reader, contextlib.suppress(FileError, RecordError, IndexError):  # for the scan
                frames = decode_foreign(reader[len(reader) // 2])["frames"]
                samples += [frames[0].copy(), frames[len(frames) // 2].copy()]
    if not samples:
        return
    height, width, _ = shape = samples[0].shape
    frames = np.stack([frame for frame in samples if frame.shape == shape])
    is_guess = height == width and (manifest is None or manifest.frame_shape == shape)
    if is_guess and (other := likelier_width(frames)):
        sides = height * width // other, other
        problem = f"the frames were taken for {height}x{width}, but look like {sides[0]}x{sides[1]}"
        fix = f"If that is their height and width, {state_shape(*sides)}"
        yield Finding(
            "invalid-record", ".", problem, f"{fix} {adopt_again(folder)}" if manifest else fix
        )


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


def _check_records(result: Audit) -> Iterator[Finding]:
    usual, files = result.layout, result.metadata.files
    for path, scan in result.scans.items():
        yield from scan.findings
        stated = files[path].avg_seq_len if path in files else None
        if stated is not None and scan.records and not scan.findings:
            mean = scan.rows / len(scan.records)
            if not math.isclose(stated, mean, abs_tol=0.006):
                problem = f"has records of {mean:g} rows on average; the metadata says {stated:g}"
                yield Finding("count-mismatch", path, problem, CORRECT)
        for layout, number in scan.layouts.items():
            if usual and layout != usual:
                keys = [k for k in layout._fields if getattr(layout, k) != getattr(usual, k)]
                problem = f"record {number} differs from most records in {', '.join(keys)}"
                code: Code = "indexing-mismatch" if keys == ["dummy_row"] else "invalid-record"
                yield Finding(code, path, problem, RESTORE)
    fingerprints = {path: scan.fingerprints for path, scan in result.scans.items()}
    yield from check_repeats(fingerprints, lambda *_: _REBUILD)
    if usual:
        yield from _check_indexing(result, usual)


def _check_indexing(result: Audit, layout: RecordLayout) -> Iterator[Finding]:
    name, indexing = next(iter(result.metadata.workers), SINGLE_METADATA), result.indexing
    evidence = "each starts with a dummy row" if layout.dummy_row else "none has a dummy row"
    problem = f"{indexing.name}: {evidence}, so {indexing.meaning}"
    if layout.action_shape is None and not layout.dummy_row:
        problem = "no indexing: they hold no actions"
    stated = result.metadata.settings.indexing
    is_guess = layout.has_rewards and not layout.dummy_row and not stated
    advice = _STATE_REWARDS if is_guess else indexing.warning
    yield Finding("indexing", ".", f"the records use {problem}", advice)
    if stated not in (None, indexing.name):
        problem = f"says {stated!r:.80}, but the records use {result.indexing.name}"
        yield Finding("indexing-mismatch", name, problem, CORRECT)


def _check_episodes(result: Audit) -> Iterator[Finding]:
    longest = max((s.rows for scan in result.scans.values() for s in scan.records), default=0)
    chunk_size = result.metadata.settings.chunk_size or longest
    fullest = max((len(scan.records) for scan in result.scans.values()), default=0)
    for split in SPLITS:
        own = {path: scan for path, scan in result.scans.items() if path.startswith(f"{split}/")}
        counts = []
        for name, stated, scans in _by_worker(result.metadata, own, split):
            count = count_episodes(scans, chunk_size, fullest, result.indexing.dummy_row)
            counts.append(count)
            readable = not any(scan.findings for scan in scans)
            if stated is not None and readable and not count.certain <= stated <= count.ended:
                problem = (
                    f"claims {counted(stated, f'{split} episode')}, but its shards seem to hold "
                    f"{count.ended:,}"
                )
                if count.unended:
                    problem += ", and the start of one more"
                if stated > count.ended:
                    problem += "; generators often drop the chunks that don't fill a last shard"
                yield Finding("episode-count", name, problem, _REBUILD)
        total = EpisodeCount(*map(sum, zip(*counts, strict=True)))
        yield from _describe_split(split, list(own.values()), total)


def _by_worker(
    metadata: DatasetMetadata, scans: Mapping[str, Scan], split: Split
) -> Iterator[tuple[str, int | None, list[Scan]]]:
    """Each metadata file, the episodes that it states, and its shards. Then all other shards."""
    others = dict(scans)
    for name, worker in metadata.workers.items():
        paths = [f"{split}/{file.name}" for file in worker.splits[split].episode_metadata]
        yield name, worker.splits[split].num_episodes, [others.pop(p) for p in paths if p in others]
    yield SINGLE_METADATA, None, list(others.values())


def _describe_split(split: Split, own: list[Scan], total: EpisodeCount) -> Iterator[Finding]:
    if records := sum(len(scan.records) for scan in own):
        problem = (
            f"holds {counted(len(own), 'shard')}, {counted(records, 'record')}, "
            f"{counted(sum(scan.rows for scan in own), 'row')} and about "
            f"{counted(total.ended, 'whole episode')}"
        )
        yield Finding("contents", split, problem)
    if total.on_next_level:
        problem = (
            f"{total.on_next_level:,} of about {counted(total.ended, 'episode')} seem to end on a "
            f"frame of another level (a heuristic, which looks for a jump in the colours)"
        )
        fix = "Leave each episode's last row out of training, or generate the dataset again."
        yield Finding("next-level-frame", split, problem, fix)


def _check_against_manifest(folder: Folder, result: Audit) -> Iterator[Finding]:
    if (manifest := result.manifest) is None or result.damage:
        return
    files = [file for split in manifest.splits.values() for file in split.files]
    if unread := [file.path for file in files if file.path not in result.scans]:
        yield mismatch(folder, "the metadata", unread)
    elif manifest.lacks_receipts:
        keys = [
            f"the counts of {file.path}"
            for file in files
            if isinstance(file, ShardWithLengths)
            and result.scans[file.path].lengths != file.chunk_lengths
        ]
        found = {
            "indexing": result.indexing.name,
            "frame_shape": result.layout and result.layout[0],
        }
        if keys := keys + [key for key, value in found.items() if getattr(manifest, key) != value]:
            yield mismatch(folder, "the records", keys)
    elif wrong := [f.path for f in files if f.num_chunks != len(result.scans[f.path].records)]:
        yield mismatch(folder, "the records", wrong)
    elif keys := differing_keys(manifest, result.adoption(files).manifest):
        yield mismatch(folder, "the records", keys)
