"""The cache's entries of decoded rows: what they are named after, and the files in each."""

import contextlib
import itertools
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dsbuild.format.column_file import ColumnFile
from dsbuild.format.columns import Column
from dsbuild.format.document import sha256_hex
from dsbuild.format.layout import parse_name
from dsbuild.locations.members import Member
from dsbuild.reading.sources.cache_folder import RECEIPTS
from dsbuild.reading.sources.index import Index
from dsbuild.reading.sources.provider import RecordNumbers
from dsbuild.reading.sources.receipts import copy_name
from dsbuild.spec import Spec
from dsbuild.spec.episode import SPLITS, Split
from dsbuild.spec.model import REDRAWN_FIELDS
from dsbuild.system.local_storage import LocalStorage

_LAYOUT = 1
"""Raise it when an entry's files change, or when the same records decode to other rows."""
_DRAWING = 1
"""Raise it when our own code draws other frames or ground truth from the same actions."""

EMPTY, CLAIMED, FILLED = range(3)


@dataclass(frozen=True)
class CacheEntry:
    """The rows that one build or one extension added to a split, and a state for each record."""

    folder: Path
    records: range
    files: Mapping[str, ColumnFile]

    def is_intact(self) -> bool:
        return all(file.has_its_size() for file in self.files.values())

    def unwritten_bytes(self) -> int:
        """The room that its files don't take yet."""
        size = sum(file.size for file in self.files.values())
        for file in self.files.values():
            with contextlib.suppress(OSError):
                size -= 512 * (self.folder / file.name).stat().st_blocks
        return max(size, 0)

    def states(self, records: RecordNumbers) -> NDArray[np.uint8]:
        """The state of each of these records, which are in order."""
        states = np.zeros(records[-1] + 1 - records[0], np.uint8)
        with contextlib.suppress(OSError), (self.folder / "states").open("rb") as file:
            file.seek(records[0] - self.records.start)
            file.readinto(states.data)
        return np.asarray(states[records - records[0]])

    def mark(self, records: RecordNumbers, state: int) -> None:
        with contextlib.suppress(FileNotFoundError):  # The folder has just been deleted.
            descriptor = os.open(self.folder / "states", os.O_WRONLY | os.O_CREAT, 0o666)
            try:
                for run in runs(records):
                    offset = records[run.start] - self.records.start
                    os.pwrite(descriptor, bytes([state]) * (run.stop - run.start), offset)
            finally:
                os.close(descriptor)

    def create(self) -> None:
        """Make its files, and forget what is filled, unless they are all there."""
        if not self.is_intact():
            (self.folder / "states").unlink(missing_ok=True)
            for key, file in self.files.items():
                self.write(key, file.frames.start, np.empty((0, *file.column.shape)))

    def write(self, key: str, first: int, values: NDArray[np.generic]) -> None:
        with contextlib.suppress(FileNotFoundError):  # The folder is just being deleted.
            self.files[key].write(first, values)


def runs(numbers: NDArray[np.int64]) -> Iterator[slice]:
    """Where these numbers, which are in order, follow each other without a gap."""
    breaks = (np.flatnonzero(np.diff(numbers) > 1) + 1).tolist()
    return itertools.starmap(slice, itertools.pairwise([0, *breaks, len(numbers)]))


def entry_at(
    folder: Path, episodes: range, index: Index, columns: Mapping[str, Column]
) -> CacheEntry:
    origins, lengths = index.episode_extents()
    first, last = episodes[0], episodes[-1]
    frames, files = range(origins[first], origins[last] + lengths[last]), {}
    for number, (key, column) in enumerate(columns.items()):
        what = sha256_hex(json.dumps([folder.name, key, str(column.dtype), column.shape]).encode())
        files[key] = ColumnFile(LocalStorage(folder), f"{number}.bin", column, frames, what)
    return CacheEntry(folder, range(index.first_chunks[first], index.first_chunks[last + 1]), files)


def entry_names(member: Member, split: Split, drawn: Spec | None) -> dict[str, range]:
    """A split's entries, with their episodes. `drawn` is how replay draws, if it is used."""
    # Whoever adopts a dataset may have to say the shape, so the shards don't settle it.
    drawing = _drawing(drawn) if drawn else member.manifest.frame_shape
    names, identity = {}, sha256_hex(json.dumps([_LAYOUT, drawing]).encode())
    for episodes, hashes in _contents(member, split):
        # What comes before an extension decides its frames' numbers.
        identity = sha256_hex(json.dumps([identity, hashes]).encode())
        if episodes:
            names[f"{split}_{identity[:32]}"] = episodes
    return names


def names_in_use(member: Member, drawn: Spec | None) -> Iterator[str]:
    """The entries of all a dataset's splits, or else train and val might evict each other."""
    for split in SPLITS:
        yield from entry_names(member, split, drawn)
        receipts = member.manifest.splits[split].receipts
        yield from (f"{RECEIPTS}/{copy_name(file)}" for file in receipts)


def _drawing(spec: Spec) -> str:
    """All that decides a replay's rows, besides the stored data."""
    from dsbuild.engines.backends import backend  # Replay has loaded it, and other readers needn't.

    versions = backend(spec).versions(spec)
    if spec.resize:
        import cv2

        versions["opencv"] = cv2.__version__
    fields = spec.model_dump(mode="json", include={*REDRAWN_FIELDS})
    return json.dumps([_DRAWING, versions, fields], sort_keys=True)


def _contents(member: Member, split: Split) -> Iterator[tuple[range, list[str]]]:
    """The episodes of the build and of each extension, with the hashes of what they store."""
    frozen, summary = member.published_spec, member.manifest.splits[split]
    if not frozen.earlier_sizes:
        # A receipt holds the hash of the spec, the actions, and the digests of the stored records.
        files = summary.receipts or summary.files
        yield range(summary.num_episodes), [file.sha256 for file in files]
        return
    workers = [key[1] if (key := parse_name(file.path)) else 0 for file in summary.receipts]
    sizes = [(s.total_episodes[split], s.num_workers) for s in frozen.earlier_sizes]
    sizes = [(0, 0), *sizes, (summary.num_episodes, len(frozen.worker_ids))]
    for (first, first_worker), (stop, stop_worker) in itertools.pairwise(sizes):
        is_own = (first_worker <= worker < stop_worker for worker in workers)
        hashes = [file.sha256 for file in itertools.compress(summary.receipts, is_own)]
        yield range(first, stop), hashes
