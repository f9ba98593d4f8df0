"""The `records` depth: does each shard hold exactly what its receipt says?"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from dsbuild.checking.repeats import FINGERPRINT, Fingerprints, check_repeats
from dsbuild.format import records
from dsbuild.format.chunks import Chunk, Header, chunks_of, num_rows, spans
from dsbuild.format.columns import STEP_COLUMNS, Arrays, columns_of
from dsbuild.format.folder import Folder
from dsbuild.format.frozen import FrozenSpec
from dsbuild.format.receipt import ExpectedRecord
from dsbuild.format.shards import ShardReader
from dsbuild.format.unpickle import RecordError, UnsafePickleError
from dsbuild.locations.advice import EXPORT_AGAIN, Fixes
from dsbuild.locations.findings import Code, Finding
from dsbuild.locations.workers import ReceiptSummary
from dsbuild.spec import Spec
from dsbuild.spec.episode import NO_LEVEL, SPLITS, Split
from dsbuild.spec.worker_ids import format_ids
from dsbuild.system.errors import DataError, FileError, counted
from dsbuild.system.task_pool import TaskPool

BYTES_PER_SECOND = 500e6
"""The rough speed of checking, in decoded frames."""

_Boundary: TypeAlias = tuple[Split, int, int]
"""Where a chunk meets the one before it: split, episode and chunk."""


class _Edge(NamedTuple):
    """The frames that a record shares with a neighbour."""

    boundary: _Boundary
    pixels: int
    record: int


@dataclass
class Inspection:
    """What was found in one shard and its receipt."""

    summary: ReceiptSummary
    findings: list[Finding]
    has_its_digests: bool
    """The records are those that the receipt lists, so rebuilding would change nothing."""
    fix: str
    fingerprints: Fingerprints
    edges: list[_Edge]
    """The edges whose other side is in another shard."""
    levels: NDArray[np.int64]
    """The level seeds of the receipt's episodes, if they have any."""


def inspect_shards(
    folder: Folder, frozen: FrozenSpec, summaries: Sequence[ReceiptSummary], pool: TaskPool
) -> list[Inspection]:
    size = sum(summary.rows for summary in summaries) * frozen.environment.frame_bytes
    batch = functools.partial(map, functools.partial(_inspect, folder, frozen))
    return pool.in_processes(
        "decoding", "shards", batch, summaries, seconds=size / BYTES_PER_SECOND
    )


def check_contents(inspections: Sequence[Inspection], spec: Spec) -> Iterator[Finding]:
    """The shards' own findings, and those that take two shards to see."""
    by_path = {shard.summary.path: shard for shard in inspections}

    def fix_for(*paths: str) -> str:
        suspects = [by_path[path] for path in paths]
        return min(suspects, key=lambda shard: (shard.has_its_digests, not shard.findings)).fix

    waiting: dict[_Boundary, tuple[str, _Edge]] = {}
    for path, shard in by_path.items():
        yield from shard.findings
        for edge in shard.edges:
            other_path, other = waiting.setdefault(edge.boundary, (path, edge))
            if other.pixels != edge.pixels:
                problem = _broken(edge, f"record {other.record} of {other_path}")
                yield Finding("broken-episode", path, problem, fix_for(path, other_path))
    prints = {path: shard.fingerprints for path, shard in by_path.items()}
    shares_layouts = bool(spec.game and spec.game.repeats_layouts and spec.split_by == "seed")
    yield from check_repeats(prints, fix_for, shares_layouts)


def _broken(edge: _Edge, neighbour: str) -> str:
    return (
        f"record {edge.record} and {neighbour} are neighbours in episode {edge.boundary[1]}, "
        f"but differ in the frames that they share"
    )


def _inspect(folder: Folder, frozen: FrozenSpec, summary: ReceiptSummary) -> Inspection:
    return _Inspector(folder, frozen, summary).inspect()


class _NoFrames:
    def read(self, start: int, stop: int) -> Arrays:
        return {}


class _Inspector:
    """Compares one shard's records with those that its receipt lists."""

    def __init__(self, folder: Folder, frozen: FrozenSpec, summary: ReceiptSummary) -> None:
        self._folder, self._frozen, self._summary = folder, frozen, summary
        self._receipt = folder.receipt(frozen, summary.name).receipt
        self._unseen = {
            (expected.episode.index, expected.chunk_index): (position, expected)
            for position, expected in enumerate(self._receipt.records(frozen.spec))
        }
        self._spans = functools.lru_cache(1)(lambda length: spans(length, frozen.spec))
        self._upcoming: Iterator[Chunk] = iter(())
        self._upcoming_at = (-1, -1)
        self._problems: list[tuple[Code, str]] = []
        self._digests: list[str | None] = []
        self._fingerprints: list[tuple[int, int, int, int]] = []
        self._edges: dict[_Boundary, _Edge] = {}
        self._last_position = -1

    def inspect(self) -> Inspection:
        summary, receipt = self._summary, self._receipt
        fixes = Fixes(self._folder, self._frozen)
        play_again = fixes.play_again(summary.worker_id)
        findings = [
            Finding(code, summary.name, why, play_again) for code, why in self._check_receipt()
        ]
        playable = not any(finding.code == "invalid-receipt" for finding in findings)
        if summary.shard and playable and self._folder.storage.exists(summary.shard.path):
            self._read_shard(summary.shard.path)
        has_its_digests = not playable or tuple(self._digests) == receipt.digests
        fix = play_again if has_its_digests else fixes.repair("--depth", "records")
        findings += [Finding(code, summary.path, why, fix) for code, why in self._problems]
        levels = np.array([entry.level_seed for entry in receipt.new_episodes], np.int64)
        levels = levels[levels != NO_LEVEL]
        fingerprints = np.array(self._fingerprints, FINGERPRINT)
        edges = list(self._edges.values())
        return Inspection(summary, findings, has_its_digests, fix, fingerprints, edges, levels)

    def _check_receipt(self) -> Iterator[tuple[Code, str]]:
        for entry in self._receipt.episodes:
            if leak := self._level_outside_split(entry.level_seed):
                yield "leaked-level", f"episode {entry.index} {leak}"
            try:
                entry.decode_actions(self._frozen.environment)
            except DataError as error:
                yield "invalid-receipt", str(error)

    def _level_outside_split(self, level_seed: int) -> str | None:
        """The splits' levels are disjoint, so a level that is in its own is in no other."""
        split = self._summary.split
        allowed = self._frozen.spec.levels(split)
        if level_seed in allowed or self._frozen.is_listed:
            return None
        return f"plays level {level_seed}, but {split} has only {allowed.brief()}"

    def _read_shard(self, path: str) -> None:
        count = len(self._receipt.digests)
        limit = records.size_limit(self._frozen.spec.chunk_size, self._frozen.environment)
        try:
            reader = ShardReader(self._folder.storage, path, limit)
        except FileError as error:
            self._problems.append(("unreadable-shard", error.problem))
            return
        with reader:
            if len(reader) != count:
                problem = f"holds {counted(len(reader), 'record')}, not {count:,}"
                self._problems.append(("count-mismatch", problem))
            for number in range(min(len(reader), 2 * count + 100)):
                try:
                    chunk = records.decode(reader[number])
                except (RecordError, FileError) as error:
                    self._digests.append(None)
                    self._problems.append(unreadable_record(error, number))
                else:
                    self._check_record(number, chunk)
        unreadable = {number for number, digest in enumerate(self._digests) if digest is None}
        if lacking := [expected for at, expected in self._unseen.values() if at not in unreadable]:
            episodes = format_ids({expected.episode.index for expected in lacking}, ", ")
            problem = f"lacks {counted(len(lacking), 'record')}, of episode {episodes}"
            self._problems.append(("missing-record", problem))

    def _check_record(self, number: int, chunk: Chunk) -> None:
        header = chunk.header

        def report(code: Code, problem: str) -> None:
            where = f"record {number} (episode {header.episode_index}, chunk {header.chunk_index})"
            self._problems.append((code, f"{where} {problem}"))

        digest, pixels = records.digest(chunk).hex(), records.frame_hash(chunk)
        episode = xxh3_64_intdigest(f"{self._summary.split}/{header.episode_index}".encode())
        self._digests.append(digest)
        self._fingerprints.append((number, int(digest[:16], 16), pixels, episode))
        if leak := self._level_outside_split(header.level_seed):
            report("leaked-level", leak)
        if not (found := self._unseen.pop((header.episode_index, header.chunk_index), None)):
            report("misplaced-record", "is not among those that the receipt lists")
            return
        position, expected = found
        if position < self._last_position:
            report("misplaced-record", f"is out of order: it should be record {position}")
        self._last_position = position
        if differences := list(self._differences(chunk, expected)):
            report("record-mismatch", f"has {'; '.join(differences)}")
            return
        if digest != self._receipt.digests[position]:
            report("digest-mismatch", "has other frames than its digest in the receipt says")
        elif (hashes := self._receipt.frame_hashes) and pixels != int(hashes[position], 16):
            report("digest-mismatch", "has other frames than its hash in the receipt says")
        self._compare_edges(number, chunk, expected)

    def _frameless_chunk(self, expected: ExpectedRecord) -> Chunk:
        """The record as the writer would make it from the receipt, but without its frames."""
        entry, info = expected.episode, self._frozen.environment
        if self._upcoming_at != (entry.index, expected.chunk_index):
            episode = entry.trajectory(info).with_frames(_NoFrames())
            self._upcoming = chunks_of(episode, self._frozen.spec, info, expected.chunk_index)
        self._upcoming_at = entry.index, expected.chunk_index + 1
        return next(self._upcoming)

    def _differences(self, chunk: Chunk, expected: ExpectedRecord) -> Iterator[str]:
        frameless, rows = (
            self._frameless_chunk(expected),
            num_rows(expected.span, self._frozen.spec),
        )
        for key, value, due in zip(Header._fields, chunk.header, frameless.header, strict=True):
            if value != due:
                yield f"{key} {value!r:.80}, not {due!r}"
        columns = columns_of(self._frozen.environment)
        if chunk.columns.keys() != columns.keys():
            yield f"the columns {', '.join(chunk.columns)}, not {', '.join(columns)}"
            return
        for name, column in columns.items():
            found, shape = chunk.columns[name], (rows, *column.shape)
            if (found.dtype, found.shape) != (column.dtype, shape):
                yield f"{name} of {found.dtype} {found.shape}, not {column.dtype} {shape}"
            elif name not in STEP_COLUMNS and found[chunk.header.valid_length :].any():
                yield "padding that is not black" if name == "frames" else f"{name} in its padding"
            elif name in STEP_COLUMNS and found.tobytes() != frameless.columns[name].tobytes():
                steps = frameless.columns[name]
                row = next(i for i in range(rows) if found[i].tobytes() != steps[i].tobytes())
                yield f"wrong {name}, first in row {row}: {found[row]}, not {steps[row]}"

    def _compare_edges(self, number: int, chunk: Chunk, expected: ExpectedRecord) -> None:
        """Compare the frames that it shares with a neighbour, or keep their hash for later."""
        chunks, start = self._spans(expected.episode.length), expected.span.start
        for later in (expected.chunk_index, expected.chunk_index + 1):
            if 0 < later < len(chunks) and chunks[later].start < chunks[later - 1].stop:
                shared = chunk.frames[chunks[later].start - start : chunks[later - 1].stop - start]
                boundary = (self._summary.split, chunk.header.episode_index, later)
                edge = _Edge(boundary, xxh3_64_intdigest(shared.data), number)
                if not (other := self._edges.pop(boundary, None)):
                    self._edges[boundary] = edge
                elif other.pixels != edge.pixels:
                    self._problems.append(
                        ("broken-episode", _broken(edge, f"record {other.record}"))
                    )


def unreadable_record(error: RecordError | FileError, number: int) -> tuple[Code, str]:
    code: Code = "unsafe-pickle" if isinstance(error, UnsafePickleError) else "invalid-record"
    return code, f"record {number} {error.problem}"


def check_held_out(inspections: Sequence[Inspection]) -> Iterator[Finding]:
    """The levels that a listed dataset has in two splits. It has no ranges of seeds to go by."""
    levels = {
        split: np.concatenate([[], *(i.levels for i in inspections if i.summary.split == split)])
        for split in SPLITS
    }
    for first, second in itertools.combinations(SPLITS, 2):
        shared = np.intersect1d(levels[first], levels[second])
        for shard in inspections if len(shared) else ():
            leaked = np.unique(shard.levels[np.isin(shard.levels, shared)])
            if shard.summary.split == second and len(leaked):
                count = counted(len(leaked), "level")
                problem = f"plays {count} that {first} has too, such as {leaked[0]}"
                yield Finding("leaked-level", shard.summary.name, problem, EXPORT_AGAIN)
