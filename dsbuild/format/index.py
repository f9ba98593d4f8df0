"""A split's index: what choosing episodes and windows needs of its receipts, in four arrays.

It is a cache. A stored array starts with a checksum of itself and of the receipts that it was made
from, so one that is damaged, or older than an extension, counts as missing. An index of an
earlier format lacks `labels` or `contents`, and is whole without them.
"""

import contextlib
from collections.abc import Iterable
from typing import Any, Literal, TypeAlias

import numpy as np
import xxhash
from numpy.typing import NDArray

from dsbuild.format.chunks import stored_frames
from dsbuild.format.layout import INDEX
from dsbuild.format.receipt import Receipt
from dsbuild.format.tally import SplitSummary
from dsbuild.spec import Spec
from dsbuild.spec.episode import OUTCOMES, Split
from dsbuild.system.errors import FileError
from dsbuild.system.storage import Storage

Table: TypeAlias = Literal["labels", "episodes", "rewarded", "contents"]
Tables: TypeAlias = dict[Table, NDArray[Any]]

DTYPES: dict[Table, np.dtype[Any]] = {
    "labels": np.dtype(
        [
            ("level_seed", "<i4"),
            ("total_reward", "<f8"),
            ("terminated", "?"),
            ("play_hash", "<u8"),  # of the level and the actions, which decide all else
        ]
    ),
    "episodes": np.dtype(
        [
            ("receipt", "<u4"),  # the first that lists it
            ("length", "<i4"),
            ("outcome", "u1"),  # in OUTCOMES
            ("policy", "u1"),  # in the spec's policies
        ]
    ),
    # The frames from which a step with a reward was taken, numbered through the split.
    "rewarded": np.dtype("<i8"),
    # A hash of each episode's frames, actions and rewards; without frame hashes, its `play_hash`.
    "contents": np.dtype("<u8"),
}
_CHECKSUM_BYTES = 16


class IndexRows:
    """A split's index, or a worker's part of it, while its receipts are read in order."""

    def __init__(self, spec: Spec) -> None:
        self._spec, self._policies = spec, list(spec.policies)
        self._data = {table: bytearray() for table in DTYPES}
        self._num_receipts = self._num_frames = 0

    def add(self, receipt: Receipt) -> None:
        rows: dict[Table, list[Any]] = {table: [] for table in DTYPES}
        for entry in receipt.new_episodes:
            play = xxhash.xxh3_64_intdigest(f"{entry.level_seed} {entry.actions}".encode())
            rows["labels"].append((entry.level_seed, entry.total_reward, entry.terminated, play))
            kind = OUTCOMES.index(entry.outcome), self._policies.index(entry.policy)
            rows["episodes"].append((self._num_receipts, entry.length, *kind))
            rows["rewarded"] += [self._num_frames + step for step in entry.rewarded_steps]
            steps = f"{entry.actions} {entry.rewards}".encode()
            is_hashed = receipt.frame_hashes and stored_frames(entry.length, self._spec)
            rows["contents"].append(xxhash.xxh3_64_intdigest(steps) if is_hashed else play)
            self._num_frames += entry.length + 1
        for table, dtype in DTYPES.items():
            self._data[table] += np.array(rows[table], dtype).tobytes()
        self._add_frames(receipt)
        self._num_receipts += 1

    def _add_frames(self, receipt: Receipt) -> None:
        """Hash each record into its episode's row, which an earlier receipt may have begun."""
        contents, last = self.tables["contents"], receipt.episodes[-1].index
        for record, frames in zip(receipt.records(self._spec), receipt.frame_hashes, strict=False):
            if (row := len(contents) - 1 - (last - record.episode.index)) >= 0:
                contents[row] = xxhash.xxh3_64_intdigest(frames.encode(), int(contents[row]))

    def absorb(self, later: "IndexRows") -> None:
        """Add the rows of the next worker."""
        tables = {table: rows.copy() for table, rows in later.tables.items()}
        tables["episodes"]["receipt"] += self._num_receipts
        tables["rewarded"] += self._num_frames
        for table, rows in tables.items():
            self._data[table] += rows.tobytes()
        self._num_receipts += later._num_receipts
        self._num_frames += later._num_frames

    @property
    def tables(self) -> Tables:
        return {table: np.frombuffer(data, DTYPES[table]) for table, data in self._data.items()}


def tabulate(receipts: Iterable[Receipt], spec: Spec) -> Tables:
    """The index of all of a split's receipts, which are in order."""
    rows = IndexRows(spec)
    for receipt in receipts:
        rows.add(receipt)
    return rows.tables


class IndexFiles:
    """The stored index of the split that a manifest summarises."""

    def __init__(self, split: Split, summary: SplitSummary) -> None:
        self._split = split
        self._key = xxhash.xxh3_128_digest("".join(f.sha256 for f in summary.receipts).encode())
        # A reward is in no chunk, and so not in `num_rewards`, if its tail was dropped.
        rewards = (summary.num_rewards or 0) + summary.dropped.rewards
        self._sizes = dict.fromkeys(DTYPES, summary.num_episodes) | {"rewarded": rewards}

    def load(self, storage: Storage, table: Table) -> NDArray[Any] | None:
        """One table, or None unless it is there, sound and current."""
        size = _CHECKSUM_BYTES + self._sizes[table] * DTYPES[table].itemsize
        try:
            data = memoryview(storage.read(self.name(table), 0, size))
        except FileError:
            return None
        checksum, values = data[:_CHECKSUM_BYTES], data[_CHECKSUM_BYTES:]
        if len(data) != size or checksum != self._checksum(values):
            return None
        return np.frombuffer(values, DTYPES[table])

    def load_all(self, storage: Storage) -> Tables | None:
        """The stored tables, or None unless they are a whole, sound and current index."""
        tables = {t: array for t in DTYPES if (array := self.load(storage, t)) is not None}
        lacking = DTYPES.keys() - tables.keys()
        is_whole = lacking <= {"labels", "contents"} and not any(
            storage.exists(self.name(table)) for table in lacking
        )
        return tables if is_whole else None

    def holds(self, storage: Storage, tables: Tables) -> bool:
        stored = self.load_all(storage)
        return bool(stored and all(stored[t].tobytes() == tables[t].tobytes() for t in stored))

    def encode(self, tables: Tables) -> dict[str, bytes]:
        """The files' contents, by their names."""
        values = {self.name(table): array.tobytes() for table, array in tables.items()}
        return {name: self._checksum(data) + data for name, data in values.items()}

    def save(self, storage: Storage, tables: Tables) -> None:
        """Store the tables if that is allowed: readers can do without them."""
        with contextlib.suppress(OSError):
            for name, data in self.encode(tables).items():
                storage.replace_bytes(data, name)

    @property
    def names(self) -> list[str]:
        return [self.name(table) for table in DTYPES]

    def name(self, table: Table) -> str:
        return f"{INDEX}/{self._split}_{table}.bin"

    def _checksum(self, values: bytes | memoryview) -> bytes:
        return xxhash.xxh3_128_digest(self._key + xxhash.xxh3_128_digest(values))
