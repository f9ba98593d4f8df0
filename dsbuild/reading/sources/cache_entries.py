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
from dsbuild.format.document import sha256_hex
from dsbuild.format.layout import parse_name
from dsbuild.reading.sources.provider import RecordNumbers
from dsbuild.reading.sources.source import Source
from dsbuild.spec.episode import Split
from dsbuild.spec.model import REDRAWN_FIELDS
from dsbuild.system.local_storage import LocalStorage

_LAYOUT = 1
"""Raise it when an entry's files change, or when the same records decode to other rows."""
_DRAWING = 1
"""Raise it when our own code draws other frames or ground truth from the same actions."""

EMPTY, CLAIMED, FILLED = range(3)


@dataclass(frozen=True)
class Entry:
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


def entries_of(source: Source, root: Path) -> Iterator[Entry]:
    origins, lengths = source.episode_extents()
    counts = source.chunk_counts()
    for name, episodes in entry_names(source, source.split).items():
        first, last = episodes[0], episodes[-1]
        records = range(counts[:first].sum(), counts[: last + 1].sum())
        frames, files = range(origins[first], origins[last] + lengths[last]), {}
        for number, (key, column) in enumerate(source.decoder.columns.items()):
            what = sha256_hex(json.dumps([name, key, str(column.dtype), column.shape]).encode())
            files[key] = ColumnFile(
                LocalStorage(root / name), f"{number}.bin", column, frames, what
            )
        yield Entry(root / name, records, files)


def entry_names(source: Source, split: Split) -> dict[str, range]:
    """The entries of any split of the source's dataset, with their episodes. It reads nothing."""
    names, identity = {}, sha256_hex(json.dumps([_LAYOUT, _drawing(source)]).encode())
    for episodes, hashes in _contents(source, split):
        # What comes before an extension decides its frames' numbers.
        identity = sha256_hex(json.dumps([identity, hashes]).encode())
        if episodes:
            names[f"{split}_{identity[:32]}"] = episodes
    return names


def _drawing(source: Source) -> object:
    """All that decides the rows, besides the stored data."""
    if not source.is_drawn:
        return source.frame_shape  # Whoever adopts a dataset may have to say it.
    from dsbuild.engines.backends import backend  # Replay has loaded it, and other readers needn't.

    spec = source.spec
    versions = backend(spec).versions(spec)
    if spec.resize:
        import cv2

        versions["opencv"] = cv2.__version__
    fields = spec.model_dump(mode="json", include={*REDRAWN_FIELDS})
    return json.dumps([_DRAWING, versions, fields], sort_keys=True)


def _contents(source: Source, split: Split) -> Iterator[tuple[range, list[str]]]:
    """The episodes of the build and of each extension, with the hashes of what they store."""
    # A receipt holds the hash of the spec, the actions, and the digests of the stored records.
    frozen, summary = source.frozen, source.manifest.splits[split]
    if not summary.receipts:
        yield range(summary.num_episodes), [file.sha256 for file in summary.files]
        return
    workers = [key[1] if (key := parse_name(file.path)) else 0 for file in summary.receipts]
    sizes = [(s.total_episodes[split], s.num_workers) for s in frozen.earlier_sizes]
    sizes = [(0, 0), *sizes, (summary.num_episodes, len(frozen.worker_ids))]
    for (first, first_worker), (stop, stop_worker) in itertools.pairwise(sizes):
        is_own = (first_worker <= worker < stop_worker for worker in workers)
        hashes = [file.sha256 for file in itertools.compress(summary.receipts, is_own)]
        yield range(first, stop), hashes
