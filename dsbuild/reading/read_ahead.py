"""Reading batches before they are asked for, in threads or in processes.

Neither needs shared memory, and neither runs the user's script again.
"""

import contextlib
import itertools
import operator
import os
import pickle
import socket
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from dsbuild.reading.pool import Pool
from dsbuild.reading.rows import Rows
from dsbuild.reading.schedule import Schedule
from dsbuild.reading.source import Numbers
from dsbuild.system.errors import DsbuildError, RunError
from dsbuild.system.interpreter import start_interpreter

Batch = TypeVar("Batch")

_LARGEST_REUSED_BLOCK = 31 << 20

_inherited: list[object] = []
"""What a forked child must never close, since that would stop its parent's workers."""


class Reading(Iterator[Batch]):
    """The batches that `start(first)` gives, whose result must have `close`.

    A forked child has no thread or worker of its parent's, so there it starts again where it was.
    """

    def __init__(self, start: Callable[[int], Any], first: int) -> None:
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


def cut(batches: Iterable[Numbers], parts: int) -> Iterator[Numbers]:
    """Each batch in so many parts. Workers that take them in turn always get the same slots."""
    return (part for batch in batches for part in np.array_split(batch, parts))


def joined(pieces: Iterable[Any], parts: int) -> Iterator[Rows]:
    """Whole batches, from the parts of them."""
    pieces = iter(pieces)
    while own := list(itertools.islice(pieces, parts)):
        yield {key: np.concatenate([p[key] for p in own]) for key in own[0]} if own[1:] else own[0]


def batches_ahead(threads: int, processes: int) -> int:
    """How many are under way at most: `threads` of them, or that many for each process."""
    return max(threads, 1) * processes if processes else threads


class ReadAhead(Iterator[Rows]):
    """A schedule's batches from one on, in order."""

    def __init__(
        self, schedule: Schedule, epoch: int, threads: int, processes: int, first: int
    ) -> None:
        # Once glibc has seen a block this large freed, it reuses smaller ones. Until then it hands
        # each batch's memory back to the kernel, and the next costs a fault for every page.
        np.empty(_LARGEST_REUSED_BLOCK, np.uint8)
        processes, parts = schedule.divided_among(processes)
        pool, batches = schedule.pool(max(processes, 1)), schedule.batches(first, epoch)
        with contextlib.ExitStack() as stack:
            if processes:
                workers = [stack.enter_context(_Worker(pool)) for _ in range(processes)]
                readers = [_in_threads(worker.batch, 1, stack) for worker in workers]
            else:
                readers = [_in_threads(pool.batch, max(threads, 1), stack)]
            unstarted = map(operator.call, itertools.cycle(readers), cut(batches, parts))
            under_way = deque(itertools.islice(unstarted, batches_ahead(threads, processes)))
            self.close = stack.pop_all().close
        self._batches: Iterator[Rows] = joined(_results(under_way, unstarted), parts)
        if not threads and not processes:
            self._batches = map(pool.batch, batches)

    def __next__(self) -> Rows:
        return next(self._batches)


def _in_threads(
    read: Callable[[Numbers], Rows], count: int, stack: contextlib.ExitStack
) -> Callable[[Numbers], Future[Rows]]:
    executor = ThreadPoolExecutor(count, "dsbuild")
    # The collector may close this from one of those threads, which can't wait for itself.
    stack.callback(executor.shutdown, wait=False, cancel_futures=True)
    return lambda positions: executor.submit(read, positions)


def _results(under_way: deque[Future[Rows]], unstarted: Iterator[Future[Rows]]) -> Iterator[Rows]:
    while under_way:
        result = under_way.popleft().result()
        under_way += itertools.islice(unstarted, 1)
        yield result


class _Worker(contextlib.AbstractContextManager["_Worker"]):
    """A fresh interpreter. Pickling straight into a socket copies no array on either side."""

    def __init__(self, pool: Pool) -> None:
        connection, self._process = start_interpreter(__name__)
        with connection:
            self._socket = socket.fromfd(connection.fileno(), socket.AF_UNIX, socket.SOCK_STREAM)
        self._socket.setblocking(True)
        self._unsent = [pool]

    def batch(self, positions: Numbers) -> Rows:
        try:
            with self._socket.makefile("rwb") as stream:
                while self._unsent:
                    pickle.dump(self._unsent.pop(), stream, protocol=5)
                pickle.dump(positions, stream)
                stream.flush()
                answer: Rows | DsbuildError = pickle.load(stream)
        except (EOFError, ConnectionError, pickle.UnpicklingError):
            raise RunError(f"a reading process ended with status {self._process.wait()}") from None
        if isinstance(answer, DsbuildError):
            raise answer
        return answer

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
            try:
                answer: Rows | DsbuildError = pool.batch(pickle.load(stream))
            except DsbuildError as error:
                answer = error
            pickle.dump(answer, stream, protocol=5)
            stream.flush()
