"""Batches of windows, as a Grain iterator."""

from functools import partial
from typing import Any

import grain
import numpy as np
from numpy.typing import NDArray

from dsbuild.reading.loaders.read_ahead import ForkSafe, ReadAhead, batches_ahead
from dsbuild.reading.loaders.schedule import Schedule
from dsbuild.reading.sources.rows import Rows
from dsbuild.system.failures import public


class Batches(grain.DatasetIterator[Rows]):  # type: ignore[misc]
    """Dicts of `(batch_size, length, ...)` arrays."""

    def __init__(self, schedule: Schedule, threads: int, processes: int, is_padded: bool) -> None:
        super().__init__()
        # Set first, since Grain also closes an iterator that was refused.
        self._reading: ForkSafe[Rows] | None = None
        schedule.require_memory(batches_ahead(threads, processes))
        self._schedule, self._is_padded = schedule, is_padded
        self._threads, self._processes = threads, processes
        self._served = 0

    def __next__(self) -> Rows:
        self._assert_not_closed()
        try:
            batch = next(self._started())
        except BaseException:
            self._stop()  # Or a caller who tries again would miss a batch.
            raise
        self._served += 1
        if self._is_padded:
            return {key: _padded(batch[key], self._schedule.batch_size) for key in batch}
        return batch

    def get_state(self) -> dict[str, Any]:
        """A few plain values, the same on every host."""
        return {"batches": self._served, **self._schedule.settings}

    @public  # Not the whole class: Grain calls `close` while the interpreter is shutting down.
    def set_state(self, state: dict[str, Any]) -> None:
        self._schedule, self._served = self._schedule.resumed(state, "batches")
        self._stop()

    def start_prefetch(self) -> None:
        self._started()

    def close(self) -> None:
        self._stop()
        super().close()

    def _started(self) -> ForkSafe[Rows]:
        if self._reading is None:
            start = partial(ReadAhead, self._schedule, 0, self._threads, self._processes)
            self._reading = ForkSafe(start, self._served)
        return self._reading

    def _stop(self) -> None:
        if self._reading is not None:
            self._reading.close()
        self._reading = None


def _padded(values: NDArray[Any], size: int) -> NDArray[Any]:
    """With zeros up to this many windows. In `valid`, a zero is false."""
    if len(values) == size:
        return values
    return np.concatenate([values, np.zeros((size - len(values), *values.shape[1:]), values.dtype)])
