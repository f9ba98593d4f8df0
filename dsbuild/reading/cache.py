"""The cache: a split's decoded columns, in files that are filled in place and memory-mapped.

Whoever writes a row writes the same bytes, and every row that is read is checked. So nothing needs
a lock or a sync. A byte for each episode says whether it has been claimed or filled, which only
saves work: a wrong one costs a second decoding.
"""

import contextlib
import functools
import itertools
import json
import os
import shutil
import threading
import time
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dsbuild.format.column_file import CHECKSUM, ColumnFile, ColumnFiles
from dsbuild.format.columns import Arrays, Column
from dsbuild.format.document import sha256_hex
from dsbuild.format.layout import parse_name
from dsbuild.format.manifest import Manifest
from dsbuild.reading.provider import FrameNumbers
from dsbuild.reading.source import Numbers, Source
from dsbuild.spec.model import REDRAWN_FIELDS
from dsbuild.system.cpus import usable_cpus
from dsbuild.system.errors import RunError, UsageError
from dsbuild.system.forks import cached_property
from dsbuild.system.local_storage import LocalStorage
from dsbuild.system.processes import Emit, run_tasks
from dsbuild.system.task_pool import TaskPool
from dsbuild.system.version import __version__

_EMPTY, _CLAIMED, _FILLED = range(3)
_CLAIM_BYTES = 8 << 20
"""About how much a thread claims at once, in whole episodes."""
_DECODED_BYTES = 24 << 20
"""The most that a thread holds."""
_BYTES_WORTH_PROCESSES = 2 << 30
_BYTES_FOR_A_PROCESS = 128 << 20
_LOCAL_THREADS = 4
_REMOTE_THREADS = 8
_SECONDS_BETWEEN_COUNTS = 0.2


@dataclass(frozen=True)
class _Segment:
    """The episodes that one build or one extension added. It has a folder of its own."""

    folder: Path
    episodes: range
    files: Mapping[str, ColumnFile]

    def is_intact(self) -> bool:
        return all(file.has_its_size() for file in self.files.values())

    def states(self, episodes: Numbers) -> NDArray[np.uint8]:
        """The state of each of these episodes, which are in order."""
        states = np.zeros(episodes[-1] + 1 - episodes[0], np.uint8)
        with contextlib.suppress(OSError), (self.folder / "states").open("rb") as file:
            file.seek(episodes[0] - self.episodes.start)
            file.readinto(states.data)
        return np.asarray(states[episodes - episodes[0]])

    def mark(self, episodes: Sequence[int], state: int) -> None:
        with contextlib.suppress(FileNotFoundError):  # The folder has just been deleted.
            descriptor = os.open(self.folder / "states", os.O_WRONLY | os.O_CREAT, 0o666)
            try:
                for episode in episodes:
                    os.pwrite(descriptor, bytes([state]), episode - self.episodes.start)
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


class Cache:
    """The provider of all that a source would otherwise decode or draw."""

    is_random_access = True

    def __init__(self, source: Source, folder: Path) -> None:
        self._source, self._folder = source, folder
        self._is_full = False

    @property
    def columns(self) -> Mapping[str, Column]:
        return self._source.decoder.columns

    def prepare(self, keys: Collection[str], episodes: Numbers | None = None) -> None:
        """Fill in these episodes, or else all. Every column is filled, since all get decoded."""
        if self._is_full or not keys:
            return
        lengths = self._extents[1]
        wanted = np.arange(len(lengths)) if episodes is None else np.sort(episodes)
        if work := self._missing(wanted[(lengths[wanted] > 0) & (np.diff(wanted, prepend=-1) > 0)]):
            self._fill(work)
        self._is_full = episodes is None

    def gather(self, frames: FrameNumbers, out: Arrays) -> None:
        for key, values in out.items():
            if not (sound := self._files[key].take(frames, values)).all():
                values[~sound] = self._fill_again(key, frames[~sound])

    @cached_property
    def _extents(self) -> tuple[Numbers, Numbers]:
        origins, lengths = self._source.episode_extents()
        return origins, lengths

    @cached_property
    def _row_bytes(self) -> int:
        return sum(column.row_bytes + CHECKSUM.itemsize for column in self.columns.values())

    @cached_property
    def _segments(self) -> list[_Segment]:
        (origins, lengths), segments = self._extents, []
        for episodes, content in _contents(self._source):
            if not episodes:
                continue
            frames = range(origins[episodes[0]], origins[episodes[-1]] + lengths[episodes[-1]])
            layout = [[name, str(dtype), shape] for name, (dtype, shape) in self.columns.items()]
            identity = json.dumps([__version__, content, frames.start, layout], sort_keys=True)
            key = sha256_hex(identity.encode())[:32]
            storage = LocalStorage(self._folder / f"{self._source.split}_{key}")
            files = {
                name: ColumnFile(
                    storage, f"{n}.bin", column, frames, sha256_hex(f"{key}{n}".encode())
                )
                for n, (name, column) in enumerate(self.columns.items())
            }
            segments.append(_Segment(storage.root, episodes, files))
        return segments

    @cached_property
    def _files(self) -> dict[str, ColumnFiles]:
        return {key: ColumnFiles([s.files[key] for s in self._segments]) for key in self.columns}

    def _missing(self, episodes: Numbers) -> list[tuple[_Segment, Numbers]]:
        """The episodes that are not filled, of these, for each segment that has any."""
        missing = []
        for segment in self._segments:
            own = episodes[
                (segment.episodes.start <= episodes) & (episodes < segment.episodes.stop)
            ]
            if len(own) and segment.is_intact():
                own = own[segment.states(own) != _FILLED]
            if len(own):
                missing.append((segment, own))
        return missing

    def _fill(self, work: Sequence[tuple[_Segment, Numbers]]) -> None:
        from dsbuild.system.bar import Bar  # Importing tqdm would slow every reader's start.

        episodes = np.concatenate([own for _, own in work])
        size = int(self._extents[1][episodes].sum()) * self._row_bytes
        require_room(self._folder, size, f"caching {self._source}")
        for segment, _ in work:
            segment.create()
        if len(episodes) == 1:
            self._fill_episodes(work[0][0], episodes.tolist())
            return
        # Threads start at once, but only a few can decode together.
        cpus = usable_cpus()
        jobs = min(cpus, size // _BYTES_FOR_A_PROCESS) if size > _BYTES_WORTH_PROCESSES else 1
        threads = min(cpus // jobs, _LOCAL_THREADS)
        if self._source.folder.storage.is_remote:
            threads = _REMOTE_THREADS
        label = f"caching {self._source.member.prefix}{self._source.split}"
        done, counted_at, lock = 0, 0.0, threading.Lock()

        def count(is_last: bool) -> None:
            """Show what all ranks together have filled."""
            nonlocal done, counted_at
            with lock:
                if is_last or time.monotonic() > counted_at + _SECONDS_BETWEEN_COUNTS:
                    now = len(episodes) - sum(len(own) for _, own in self._missing(episodes))
                    bar.advance(now - done)
                    done, counted_at = now, time.monotonic()

        with Bar(label, len(episodes), "episodes") as bar:
            finished = run_tasks(
                functools.partial(self._fill_share, episodes, threads),
                range(jobs),
                jobs=jobs,
                on_event=count,
                warm_up=getattr(self._source, "warm_up", None),
                name=lambda _: f"a process that was {label}",
            )
            with contextlib.closing(finished):
                list(finished)
            count(True)

    def _fill_share(self, episodes: Numbers, threads: int, _: int, emit: Emit) -> None:
        """Fill what nobody has claimed, and then what others, perhaps killed, have left."""
        # The kernel lets one thread at a time write to a file, and the others would wait busily.
        writing = threading.Lock()

        def fill(claim: tuple[_Segment, Numbers], skip: Collection[int]) -> None:
            segment, own = claim
            if free := own[~np.isin(segment.states(own), list(skip))].tolist():
                segment.mark(free, _CLAIMED)
                self._fill_episodes(segment, free, writing)
                emit(False)

        for skip in ({_CLAIMED, _FILLED}, {_FILLED}):
            TaskPool(threads).quietly(functools.partial(fill, skip=skip), [*self._claims(episodes)])

    def _claims(self, episodes: Numbers) -> Iterator[tuple[_Segment, Numbers]]:
        for segment, own in self._missing(episodes):
            numbers = np.cumsum(self._extents[1][own]) * self._row_bytes // _CLAIM_BYTES
            for claim in np.split(own, np.flatnonzero(np.diff(numbers)) + 1):
                yield segment, claim

    def _fill_episodes(
        self, segment: _Segment, episodes: Sequence[int], writing: "threading.Lock | None" = None
    ) -> None:
        origins, lengths = self._extents
        frames = np.concatenate([origins[n] + np.arange(lengths[n]) for n in episodes])
        step = max(1, _DECODED_BYTES // self._row_bytes)
        for piece in np.split(frames, range(step, len(frames), step)):
            # Each frame is a window of its own, so that short episodes are decoded together.
            decoded = self._decode(piece[:, None], self.columns)
            breaks = np.flatnonzero(np.diff(piece) > 1) + 1
            with writing or contextlib.nullcontext():
                for start, stop in itertools.pairwise([0, *breaks, len(piece)]):
                    for key, values in decoded.items():
                        segment.write(key, int(piece[start]), values[start:stop, 0])
        segment.mark(episodes, _FILLED)

    def _decode(self, frames: FrameNumbers, columns: Mapping[str, Column]) -> Arrays:
        out = {key: np.empty((*frames.shape, *c.shape), c.dtype) for key, c in columns.items()}
        self._source.decoder.gather(frames, out)
        return out

    def _fill_again(self, key: str, frames: FrameNumbers) -> NDArray[np.generic]:
        """The windows that were missing or damaged, after mending their episodes."""
        episodes = np.unique(self._extents[0].searchsorted(frames[:, 0], "right") - 1).tolist()
        try:
            for segment, episode in itertools.product(self._segments, episodes):
                if episode in segment.episodes:
                    segment.create()
                    self._fill_episodes(segment, [episode])
        except OSError as error:
            if isinstance(error, RunError):  # The source failed, and not the cache.
                raise
            problem = f"the cache in {self._folder} can't be mended: {error.strerror}"
            warnings.warn(f"{problem}. What it lacks is decoded each time.", stacklevel=1)
        column = self.columns[key]
        values = np.empty((*frames.shape, *column.shape), column.dtype)
        if not (sound := self._files[key].take(frames, values)).all():
            values[~sound] = self._decode(frames[~sound], {key: column})[key]
        return values


def require_room(folder: Path, size: int, purpose: str) -> None:
    """Raises unless the folder, which need not exist, has room for so many bytes."""
    there = next(path for path in (folder, *folder.parents) if path.exists())
    if not there.is_dir():
        raise UsageError(f"{purpose} needs a folder, and {there} is a file")
    if (free := shutil.disk_usage(there).free) < size:
        raise RunError(
            f"{purpose} needs {_amount(size)} more in {folder}, which has {_amount(free)} free.\n"
            f"Make room there, or name another folder."
        )


def _amount(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


def _contents(source: Source) -> Iterator[tuple[range, object]]:
    """The episodes of the build and of each extension, with all that decides their rows."""
    if not isinstance(manifest := source.manifest, Manifest):
        files = manifest.splits[source.split].files
        yield range(len(source)), [file.sha256 for file in files]
        return
    # A receipt holds the hash of the spec, the actions, and the digests of the stored records.
    frozen, summary = source.member.published_spec, manifest.splits[source.split]
    drawing = manifest.spec.model_dump(mode="json", include={*REDRAWN_FIELDS})
    workers = [key[1] if (key := parse_name(file.path)) else 0 for file in summary.receipts]
    sizes = [(s.total_episodes[source.split], s.num_workers) for s in frozen.earlier_sizes]
    sizes = [(0, 0), *sizes, (summary.num_episodes, len(frozen.worker_ids))]
    for (first, first_worker), (stop, stop_worker) in itertools.pairwise(sizes):
        is_own = (first_worker <= worker < stop_worker for worker in workers)
        hashes = [file.sha256 for file in itertools.compress(summary.receipts, is_own)]
        yield range(first, stop), [hashes, drawing, type(source).__name__]
