"""Reading batches before they are asked for, in threads or in processes.

Neither needs shared memory, and neither runs the user's script again.
"""

import contextlib
import itertools
import os
import pickle
import socket
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from dsbuild.reading.loaders.pool import Pool
from dsbuild.reading.loaders.schedule import Schedule
from dsbuild.reading.sources.index import Numbers
from dsbuild.reading.sources.rows import Rows
from dsbuild.system.errors import DsbuildError, RunError
from dsbuild.system.interpreter import start_interpreter

Batch = TypeVar("Batch")

_LARGEST_REUSED_BLOCK = 31 << 20

_inherited: list[object] = []
"""What a forked child must never close, since that would stop its parent's workers."""


class ForkSafe(Iterator[Batch]):
    """The batches that `start(first)` gives, whose result must have `close`.

    A forked child has no thread or worker of its parent's, so there it starts again where it was.
    """

    def __init__(self, start: Callable[[int], Any], first: int) -> None:
        # Once glibc has seen a block this large freed, it reuses smaller ones. Until then it hands
        # each batch's memory back to the kernel, and the next costs a fault for every page.
        np.empty(_LARGEST_REUSED_BLOCK, np.uint8)
        self._start, self._next = start, first
        self._begin()

    def __next__(self) -> Batch:
        if self._pid != os.getpid():
            self.close()
            self._begin()
        batch: Batch = next(self._batches)
        self._next += 1
        return batch

    def _begin(self) -> None:
        self._pid, self._batches = os.getpid(), self._start(self._next)
        self.close = weakref.finalize(self, _close, self._batches, self._pid)


def _close(batches: Any, pid: int) -> None:
    if pid == os.getpid():
        batches.close()
    else:
        _inherited.append(batches)


def batches_ahead(threads: int, processes: int) -> int:
    """How many are under way at most: `threads` of them, or that many for each process."""
    return max(threads, 1) * processes if processes else threads


class ReadAhead(Iterator[Rows]):
    """A schedule's batches from one on, in order."""

    def __init__(
        self, schedule: Schedule, epoch: int, threads: int, processes: int, first: int
    ) -> None:
        processes, self._num_slices = schedule.divided_among(processes)
        self._pool = schedule.pool(max(processes, 1))
        self._unstarted = schedule.batches(first, epoch)
        self._under_way = deque[tuple[Rows, list[Future[None]]]]()
        with contextlib.ExitStack() as stack:
            workers = [stack.enter_context(_ReadingProcess(self._pool)) for _ in range(processes)]
            fills = [worker.fill for worker in workers] or [self._pool.fill]
            each = 1 if workers else max(threads, 1)
            readers = [(fill, ThreadPoolExecutor(each, "dsbuild")) for fill in fills]
            for _, executor in readers:
                # The collector may close this from one of the threads, which can't wait for itself.
                stack.callback(executor.shutdown, wait=False, cancel_futures=True)
            self._readers = itertools.cycle(readers)
            self._start(batches_ahead(threads, processes))
            self.close = stack.pop_all().close

    def __next__(self) -> Rows:
        if not self._under_way:
            positions = next(self._unstarted)
            self._pool.fill(positions, batch := self._pool.windows.empty_batch(len(positions)))
            return batch
        batch, reads = self._under_way.popleft()
        for read in reads:
            read.result()
        self._start(1)
        return batch

    def _start(self, count: int) -> None:
        for positions in itertools.islice(self._unstarted, count):
            batch, reads = self._pool.windows.empty_batch(len(positions)), []
            for own in even_slices(len(positions), self._num_slices):
                fill, executor = next(self._readers)
                out = {key: values[own] for key, values in batch.items()}
                reads.append(executor.submit(fill, positions[own], out))
            self._under_way.append((batch, reads))


def even_slices(batch_size: int, count: int) -> list[slice]:
    """Workers that take a batch's slices in turn always get the same slots."""
    bounds = [batch_size * number // count for number in range(count + 1)]
    return list(itertools.starmap(slice, itertools.pairwise(bounds)))


class _ReadingProcess(contextlib.AbstractContextManager["_ReadingProcess"]):
    """A fresh interpreter. Its arrays come through a socket, straight into their batch."""

    def __init__(self, pool: Pool) -> None:
        connection, self._process = start_interpreter(__name__)
        with connection:
            self._socket = socket.fromfd(connection.fileno(), socket.AF_UNIX, socket.SOCK_STREAM)
        self._socket.setblocking(True)
        self._unsent = [pool]

    def fill(self, positions: Numbers, out: Rows) -> None:
        try:
            with self._socket.makefile("rwb") as stream:
                while self._unsent:
                    pickle.dump(self._unsent.pop(), stream, protocol=5)
                pickle.dump(positions, stream)
                stream.flush()
                if (error := pickle.load(stream)) is None:
                    for values in out.values():
                        if stream.readinto(_bytes_of(values)) < values.nbytes:
                            raise EOFError
        except (EOFError, ConnectionError, pickle.UnpicklingError):
            raise RunError(f"a reading process ended with status {self._process.wait()}") from None
        if error:
            raise error

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()
        self._socket.close()


def serve(descriptor: int) -> None:
    """A worker's main function."""
    caller = socket.socket(fileno=descriptor)
    with contextlib.suppress(EOFError, ConnectionError), caller.makefile("rwb") as stream:
        pool = pickle.load(stream)
        while True:
            positions = pickle.load(stream)
            try:
                pool.fill(positions, batch := pool.windows.empty_batch(len(positions)))
            except DsbuildError as error:
                pickle.dump(error, stream)
            else:
                pickle.dump(None, stream)
                stream.writelines(map(_bytes_of, batch.values()))
            stream.flush()


def _bytes_of(values: NDArray[Any]) -> memoryview:
    return values.reshape(-1).view(np.uint8).data
