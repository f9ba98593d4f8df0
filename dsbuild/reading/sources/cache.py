"""The cache: a split's decoded columns, in files that are filled in place.

Whoever writes a row writes the same bytes, and every row that is read is checked. So filling needs
no lock and no sync. A byte for each record says whether it has been claimed or filled, which only
saves work: a wrong one costs a second decoding.
"""

import contextlib
import errno
import functools
import threading
import time
import warnings
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dsbuild.format.column_file import CHECKSUM, ColumnFiles
from dsbuild.format.columns import Arrays, Column
from dsbuild.locations.members import Member
from dsbuild.reading.sources.cache_entries import (
    CLAIMED,
    FILLED,
    CacheEntry,
    entry_at,
    entry_names,
    names_in_use,
    runs,
)
from dsbuild.reading.sources.cache_folder import CacheFolder, NoRoomError
from dsbuild.reading.sources.index import Extents, Numbers, running_total
from dsbuild.reading.sources.provider import EpisodeNumbers, FrameNumbers, Provider, RecordNumbers
from dsbuild.reading.sources.receipts import Receipts
from dsbuild.reading.sources.split_shards import Downloads
from dsbuild.system.cpus import usable_cpus
from dsbuild.system.errors import RemoteError
from dsbuild.system.forks import cached_property
from dsbuild.system.processes import Emit, run_tasks
from dsbuild.system.task_pool import TaskPool

if TYPE_CHECKING:
    from dsbuild.reading.sources.replay import Replay

_Work: TypeAlias = list[tuple[CacheEntry, RecordNumbers]]

_CLAIM_BYTES = 8 << 20
"""About how much a thread fills at once. Of a remote dataset, it claims what it downloads."""
_DECODED_BYTES = 24 << 20
"""The most that a thread holds."""
_BYTES_WORTH_PROCESSES = 2 << 30
_BYTES_FOR_A_PROCESS = 128 << 20
_THREADS = 4
_SECONDS_BETWEEN_COUNTS = 0.2
_SECONDS_WITHOUT_MENDING = 60


class Cache:
    """The provider of all that the `decoder` would otherwise decode or draw."""

    def __init__(
        self,
        root: Path,
        member: Member,
        receipts: Receipts,
        decoder: Provider,
        replay: "Replay | None",
    ) -> None:
        """`replay` is the decoder, if that draws its frames."""
        self._member, self._receipts, self._decoder = member, receipts, decoder
        self.columns = decoder.columns
        self._row_bytes = sum(c.row_bytes + CHECKSUM.itemsize for c in self.columns.values())
        self._drawn = replay.drawn.spec if replay else None
        self._warm_up = replay.warm_up if replay else None
        self._folder = CacheFolder(root, functools.partial(names_in_use, member, self._drawn))
        self._is_full, self._mends_from = False, 0.0
        self._downloads = None
        if member.folder.storage.is_remote and not replay:
            self._downloads = Downloads(member.folder, receipts.summary.files)

    def fill(self, episodes: EpisodeNumbers | None) -> None:
        """Fill in these episodes, or else all. Every column is filled, since all get decoded."""
        if self._is_full:
            return
        count = self._receipts.index.first_chunks[-1]
        records = np.arange(count) if episodes is None else self._records_of(episodes)
        self._use()
        if work := self._missing(records):
            self._fill_missing(np.concatenate([own for _, own in work]))
        self._is_full = episodes is None

    def gather(self, frames: FrameNumbers, out: Arrays) -> None:
        self._folder.note_read()
        for key, values in out.items():
            if not (sound := self._files[key].take(frames, values)).all():
                values[~sound] = self._fill_again(key, frames[~sound])

    @cached_property
    def _entries(self) -> list[CacheEntry]:
        root, index = self._folder.root, self._receipts.index
        names = entry_names(self._member, self._receipts.split, self._drawn)
        return [entry_at(root / name, own, index, self.columns) for name, own in names.items()]

    @cached_property
    def _files(self) -> dict[str, ColumnFiles]:
        self._use()  # Episodes and chunks are read without `fill`.
        return {key: ColumnFiles([e.files[key] for e in self._entries]) for key in self.columns}

    def _use(self) -> None:
        self._folder.use(entry.folder for entry in self._entries)

    def _records_of(self, episodes: EpisodeNumbers) -> RecordNumbers:
        firsts, episodes = self._receipts.index.first_chunks, np.unique(episodes)
        return _ranges(firsts[episodes], firsts[episodes + 1] - firsts[episodes])

    def _extents(self, records: RecordNumbers) -> Extents:
        """The frames that each record adds to those before it."""
        index = self._receipts.index
        origins, lengths = index.chunk_extents(records)
        ends_before = np.add(*index.chunk_extents(np.maximum(records - 1, 0)))
        starts = np.maximum(origins, ends_before * (records > 0))
        return Extents(starts, origins + lengths - starts)

    def _size(self, records: RecordNumbers) -> int:
        return int(self._extents(records).lengths.sum()) * self._row_bytes

    def _by_entry(self, records: RecordNumbers) -> _Work:
        stops = records.searchsorted([entry.records.stop for entry in self._entries])
        divided = zip(self._entries, np.split(records, stops), strict=False)
        return [(entry, own) for entry, own in divided if len(own)]

    def _missing(self, records: RecordNumbers) -> _Work:
        """The records that are not filled, of these, for each entry that has any."""
        missing = []
        for entry, own in self._by_entry(records):
            if entry.is_intact():
                own = own[entry.states(own) != FILLED]
            if len(own):
                missing.append((entry, own))
        return missing

    def _fill_missing(self, records: RecordNumbers) -> None:
        """Fill what nobody has claimed, and then what others, perhaps killed, have left."""
        from dsbuild.system.bar import Bar  # Importing tqdm would slow every reader's start.

        missing = functools.partial(self._missing, records)
        self._make_room(missing)
        label = f"caching {self._member.prefix}{self._receipts.split}"
        done, counted_at, lock = 0, 0.0, threading.Lock()

        def count(is_last: bool) -> None:
            """Show what all ranks together have filled."""
            nonlocal done, counted_at
            with lock:
                if is_last or time.monotonic() > counted_at + _SECONDS_BETWEEN_COUNTS:
                    now = len(records) - sum(len(own) for _, own in missing())
                    bar.advance(now - done)
                    done, counted_at = now, time.monotonic()

        with Bar(label, len(records), "chunks") as bar:
            try:
                self._fill_together(records, {CLAIMED, FILLED}, count)
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
                self._make_room(missing)  # Another program has taken what was free.
            self._fill_together(records, {FILLED}, count)
            count(True)

    def _make_room(self, work: Callable[[], _Work]) -> None:
        """Make room for the work that is left at each moment, and create its entries."""

        def size() -> int:
            # What other ranks have under way takes room already, though it is not filled yet.
            return sum(min(self._size(own), entry.unwritten_bytes()) for entry, own in work())

        self._folder.make_room(size, f"caching {self._receipts}")
        for entry, _ in work():
            entry.create()
        self._use()

    def _fill_together(self, records: RecordNumbers, skip: Collection[int], count: Emit) -> None:
        size = sum(self._size(own) for _, own in self._missing(records))
        # Threads start at once, but only a few can decode together.
        cpus = usable_cpus()
        jobs = min(cpus, size // _BYTES_FOR_A_PROCESS) if size > _BYTES_WORTH_PROCESSES else 1
        threads = _THREADS if self._member.folder.storage.is_remote else min(cpus // jobs, _THREADS)
        finished = run_tasks(
            functools.partial(self._fill_unclaimed, records, skip, threads),
            range(jobs),
            jobs=jobs,
            on_event=count,
            warm_up=self._warm_up,
            name=lambda _: f"a process that was caching {self._receipts}",
        )
        with contextlib.closing(finished):
            list(finished)

    def _fill_unclaimed(
        self, records: RecordNumbers, skip: Collection[int], threads: int, _: int, emit: Emit
    ) -> None:
        # The kernel lets one thread at a time write to a file, and the others would wait busily.
        writing, downloads = threading.Lock(), self._downloads

        def fill(claim: tuple[CacheEntry, RecordNumbers]) -> None:
            entry, own = claim
            if len(free := own[~np.isin(entry.states(own), list(skip))]):
                entry.mark(free, CLAIMED)
                with downloads.holding(free) if downloads else contextlib.nullcontext():
                    for some in self._divide(free):
                        self._fill_records(entry, some, writing)
                        emit(False)

        divide = downloads.divide if downloads else self._divide
        claims = [(entry, some) for entry, own in self._missing(records) for some in divide(own)]
        TaskPool(threads).quietly(fill, claims)

    def _divide(self, records: RecordNumbers) -> list[RecordNumbers]:
        """Pieces of whole episodes, since replay plays each from its start."""
        episodes = self._receipts.index.episodes_of_chunks(records)
        numbers = np.cumsum(self._extents(records).lengths) * self._row_bytes // _CLAIM_BYTES
        numbers = numbers[episodes.searchsorted(episodes, "right") - 1]
        return np.split(records, np.flatnonzero(np.diff(numbers)) + 1)

    def _fill_records(
        self, entry: CacheEntry, records: RecordNumbers, writing: "threading.Lock | None" = None
    ) -> None:
        origins, lengths = self._extents(records)
        frames = _ranges(origins, lengths)
        step = max(1, _DECODED_BYTES // self._row_bytes)
        for first in range(0, len(frames), step):
            piece = frames[first : first + step]
            # Each frame is a window of its own, so that short episodes are decoded together.
            decoded = self._decode(piece[:, None], self.columns)
            with writing or contextlib.nullcontext():
                for run in runs(piece):
                    for key, values in decoded.items():
                        entry.write(key, int(piece[run.start]), values[run, 0])
        entry.mark(records, FILLED)

    def _decode(self, frames: FrameNumbers, columns: Mapping[str, Column]) -> Arrays:
        out = {key: np.empty((*frames.shape, *c.shape), c.dtype) for key, c in columns.items()}
        self._decoder.gather(frames, out)
        return out

    def _fill_again(self, key: str, frames: FrameNumbers) -> NDArray[np.generic]:
        """The windows that were missing or damaged, after mending their episodes."""
        if time.monotonic() >= self._mends_from:
            self._mend(self._receipts.index.episodes_of(frames[:, 0]))
        column = self.columns[key]
        values = np.empty((*frames.shape, *column.shape), column.dtype)
        if not (sound := self._files[key].take(frames, values)).all():
            values[~sound] = self._decode(frames[~sound], {key: column})[key]
        return values

    def _mend(self, episodes: EpisodeNumbers) -> None:
        work = self._by_entry(self._records_of(episodes))
        try:
            self._make_room(lambda: work)
            for entry, own in work:
                for some in self._divide(own):
                    self._fill_records(entry, some)
        except (OSError, NoRoomError) as error:
            if isinstance(error, RemoteError):  # The source failed, and not the cache.
                raise
            # Or else each batch would decode whole episodes in vain.
            self._mends_from = time.monotonic() + _SECONDS_WITHOUT_MENDING
            reason = error.strerror if isinstance(error, OSError) else "it has no room"
            problem = f"the cache in {self._folder.root} can't be mended: {reason}"
            warnings.warn(f"{problem}. What it lacks is decoded each time.", stacklevel=1)


def _ranges(starts: Numbers, lengths: Numbers) -> Numbers:
    """The numbers of all these ranges, one after another."""
    before = running_total(lengths)
    return np.repeat(starts - before[:-1], lengths) + np.arange(before[-1])
