"""Reading every record of another tool's shards, and keeping a few facts about each."""

import contextlib
import functools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from dsbuild.checking.contents import unreadable_record
from dsbuild.checking.other_tools.metadata import Metadata
from dsbuild.checking.other_tools.pixels import is_level_change, palette
from dsbuild.checking.repeats import FINGERPRINT, Fingerprints
from dsbuild.format.columns import Arrays, Column
from dsbuild.format.folder import Folder
from dsbuild.format.foreign import ForeignRecord
from dsbuild.format.indexings import ACTION_T, DREAMER, REWARD_ON_ARRIVAL, Indexing
from dsbuild.format.layout import SINGLE_METADATA
from dsbuild.format.records import (
    MAX_FOREIGN_RECORD_BYTES,
    Shape,
    UnknownShapeError,
    decode_foreign,
)
from dsbuild.format.shards import ShardReader
from dsbuild.format.unpickle import RecordError
from dsbuild.locations.advice import RESTORE
from dsbuild.locations.findings import Finding
from dsbuild.locations.shards import shard_finding
from dsbuild.spec.environment import Frames
from dsbuild.system.errors import FileError
from dsbuild.system.task_pool import TaskPool

_MAX_FINDINGS_PER_SHARD = 100
_SECONDS_PER_SHARD = 0.2
_SHARDS_SAMPLED = 8


class FrameSummary(NamedTuple):
    """A frame, as far as it is needed to compare it with another."""

    pixels: int
    palette: NDArray[np.float64]

    @classmethod
    def of(cls, frame: Frames) -> "FrameSummary":
        return cls(xxh3_64_intdigest(frame.data), palette(frame))

    def goes_on_from(self, before: "FrameSummary | None") -> tuple[bool, bool]:
        """Whether it is the same frame as `before`, and whether it seems to show the same level."""
        if before is None:
            return False, False
        return before.pixels == self.pixels, not is_level_change(before.palette, self.palette)


class RecordLayout(NamedTuple):
    """What all records of a dataset should have in common."""

    frame_shape: Shape
    actions: Column | None
    has_rewards: bool
    dummy_row: bool

    @classmethod
    def of(cls, columns: Arrays, num_actions: int | None) -> Self:
        _, height, width, _ = columns["frames"].shape
        actions, rewards = columns.get("actions"), columns.get("rewards")
        dummy_reward = rewards is not None and np.isnan(rewards[0])
        dummy_action = actions is not None and actions.ndim == 1 and actions[0] == num_actions
        return cls(
            frame_shape=(height, width, 3),
            actions=None if actions is None else Column(actions.dtype, actions.shape[1:]),
            has_rewards=rewards is not None,
            dummy_row=bool(dummy_reward or dummy_action),
        )


class RecordSummary(NamedTuple):
    """What a receipt needs of a record, and what tells where episodes end."""

    stored: ForeignRecord
    ends_on_level_change: bool
    same_frame: bool
    """Whether it starts on the last frame of the record before."""
    same_level: bool
    """Whether it seems to start in the level where the record before ends."""

    @property
    def rows(self) -> int:
        return self.stored.rows


@dataclass
class Scan:
    """What was found in one shard."""

    path: str
    findings: list[Finding] = field(default_factory=list)
    records: list[RecordSummary] = field(default_factory=list)
    layouts: dict[RecordLayout, int] = field(default_factory=dict)
    """Each with the first record that has it."""
    fingerprints: Fingerprints = field(default_factory=lambda: np.empty(0, FINGERPRINT))
    first: FrameSummary | None = None
    last: FrameSummary | None = None

    def add(self, stored: ForeignRecord, frames: Frames) -> None:
        first, last = FrameSummary.of(frames[0]), FrameSummary.of(frames[-1])
        changes = len(frames) > 1 and is_level_change(palette(frames[-2]), last.palette)
        self.records.append(RecordSummary(stored, changes, *first.goes_on_from(self.last)))
        self.first, self.last = self.first or first, last

    @property
    def lengths(self) -> tuple[int, ...]:
        return tuple(record.rows for record in self.records)

    @property
    def rows(self) -> int:
        return sum(self.lengths)


class Contents(NamedTuple):
    """What was found in all the shards, which hold at least one record."""

    scans: Mapping[str, Scan]
    settings: Metadata
    layout: RecordLayout
    """The layout of most shards' records."""

    @classmethod
    def of(cls, scans: Mapping[str, Scan], settings: Metadata) -> Self | None:
        layouts = Counter(layout for scan in scans.values() for layout in scan.layouts)
        return cls(scans, settings, layouts.most_common(1)[0][0]) if layouts else None

    @property
    def indexing(self) -> Indexing:
        """Records show whether they have a dummy row. Only metadata can say where rewards are."""
        if self.layout.dummy_row:
            return DREAMER
        return REWARD_ON_ARRIVAL if self.settings.indexing == REWARD_ON_ARRIVAL.name else ACTION_T


def how_to_state_shape(height: object, width: object) -> str:
    key = f'"frame_shape": [{height}, {width}, 3]'
    return f"add {key} to each metadata file. If there is none, make a {SINGLE_METADATA} with it."


def open_shard(folder: Folder, path: str) -> ShardReader | Finding:
    try:
        return ShardReader(folder.storage, path, MAX_FOREIGN_RECORD_BYTES)
    except FileError as error:
        return shard_finding(error, path, RESTORE)


def sample_frames(folder: Folder, paths: Sequence[str]) -> Iterator[Frames]:
    """Two frames from each of a few shards. Damage is passed over, since a scan reports it."""
    for path in paths[:: max(1, len(paths) // _SHARDS_SAMPLED)]:
        with (
            contextlib.suppress(FileError, RecordError),
            ShardReader(folder.storage, path, MAX_FOREIGN_RECORD_BYTES) as reader,
        ):
            for number in range(0, len(reader), len(reader) // 2 + 1):
                frames = decode_foreign(reader[number])["frames"]
                yield frames[len(frames) // 2].copy()


def scan_shards(
    folder: Folder, paths: Sequence[str], settings: Metadata, pool: TaskPool
) -> dict[str, Scan]:
    batch = functools.partial(_scan_batch, folder, settings.frame_shape, settings.num_actions)
    seconds = len(paths) * _SECONDS_PER_SHARD
    scans = pool.in_processes("decoding", "shards", batch, paths, seconds=seconds)
    return {scan.path: scan for scan in scans}


def _scan_batch(
    folder: Folder, shape: Shape | None, num_actions: int | None, paths: Sequence[str]
) -> Iterator[Scan]:
    for path in paths:
        scan, fingerprints = Scan(path), []
        for number, stored, columns in _read_records(folder, scan, shape):
            layout = RecordLayout.of(columns, num_actions)
            scan.layouts.setdefault(layout, number)
            if problem := _wrong_value(stored.steps, num_actions, layout.dummy_row):
                problem = f"record {number} {problem}"
                scan.findings.append(Finding("invalid-record", path, problem, RESTORE))
            scan.add(stored, columns["frames"])
            fingerprints.append((number, *_hashes(stored, f"{path}/{number}")))
        scan.fingerprints = np.array(fingerprints, FINGERPRINT)
        yield scan


def _read_records(
    folder: Folder, scan: Scan, shape: Shape | None
) -> Iterator[tuple[int, ForeignRecord, Arrays]]:
    if isinstance(reader := open_shard(folder, scan.path), Finding):
        scan.findings.append(reader)
        return
    with reader:
        for number in range(len(reader)):
            if len(scan.findings) == _MAX_FINDINGS_PER_SHARD:
                problem = f"has so many bad records that those from {number} on were not read"
                scan.findings.append(Finding("unreadable-shard", scan.path, problem, RESTORE))
                return
            try:
                columns = decode_foreign(data := reader[number], shape)
            except (RecordError, FileError) as error:
                code, problem = unreadable_record(error, number)
                fix = RESTORE
                if isinstance(error, UnknownShapeError):
                    fix = f"If they are RGB, {how_to_state_shape('H', 'W')}"
                scan.findings.append(Finding(code, scan.path, problem, fix))
            else:
                yield number, ForeignRecord.of(data, columns), columns


def _wrong_value(stored: Arrays, num_actions: int | None, dummy_row: bool) -> str | None:
    steps = {name: values[int(dummy_row) :] for name, values in stored.items()}
    for name, values in steps.items():
        if not np.isfinite(values).all():
            return f"has {name} that are not all finite numbers"
    actions = steps.get("actions")
    if actions is None or not num_actions or actions.ndim != 1:
        return None
    if len(wrong := actions[(actions < 0) | (actions >= num_actions)]):
        return f"has the action {wrong[0]}, outside 0 to {num_actions - 1}"
    return None


def _hashes(record: ForeignRecord, place: str) -> tuple[int, int, int]:
    """Hashes of a record's content, pixels and episode, which is unknown and so its own."""
    pixels, episode = record.frame_hash, xxh3_64_intdigest(ascii(place).encode())
    if record.rows == 1:  # Two episodes may well end on the same frame and action.
        return episode, pixels, episode
    steps = b"".join(values.tobytes() for values in record.steps.values())
    return xxh3_64_intdigest(steps, pixels), pixels, episode
