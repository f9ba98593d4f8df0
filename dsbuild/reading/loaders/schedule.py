"""Which windows each batch holds. It follows from the batch's number, so a state is one count."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from dsbuild.reading.loaders.order import seed_key, subkeys
from dsbuild.reading.loaders.pool import Pool, memory_limit
from dsbuild.reading.loaders.shuffle import MANY, PERFECT, Shuffle, pool_for_a_pass
from dsbuild.reading.sources.index import Numbers
from dsbuild.reading.windows.reader import WindowReader
from dsbuild.system.arguments import whole_number
from dsbuild.system.errors import UsageError, counted
from dsbuild.system.forks import cached_property
from dsbuild.system.storage import REQUESTS_AT_ONCE

MOST_WINDOWS_PER_RECORD = 10_000

_ENDLESS = 2**48
_MOST_THREADS, _BYTES_AHEAD = 16, 128 << 20
_DRAWS_AT_ONCE = 16_384
"""Enough that the cost of each call of NumPy, which passes the GIL, doesn't count."""


@dataclass(frozen=True, eq=False)
class Schedule:
    """One host's batches. Unless they are shuffled, they take the windows in order."""

    windows: WindowReader
    is_shuffled: bool
    batch_size: int
    seed: int
    epochs: int | None
    windows_per_record: int | None
    host_index: int = 0
    host_count: int = 1
    saved_order: tuple[int, float] | None = None
    """The `windows_per_record` and the `groups_per_slot` with which a resumed run started."""

    def __post_init__(self) -> None:
        if not self.num_batches:
            raise UsageError(
                f"{len(self.windows):,} windows don't fill a batch of {self.batch_size} on each "
                f"of {self.host_count} hosts; lower batch_size, or pass shuffle=False"
            )

    @property
    def global_batch_size(self) -> int:
        return self.batch_size * self.host_count

    @property
    def num_batches(self) -> int:
        """The same on every host, so that none is left waiting for the others."""
        if not self.is_shuffled:
            return min((self.epochs or 1) * self._batches_in_a_pass, _ENDLESS)
        if self.epochs is None:
            return _ENDLESS
        return min(self.epochs * len(self.windows) // self.global_batch_size, _ENDLESS)

    @property
    def _has_empty_batch(self) -> bool:
        return (
            not self.is_shuffled and len(self.windows) < self.host_count * self._batches_in_a_pass
        )

    def warn_of_empty_batch(self) -> None:
        if self._has_empty_batch:
            warnings.warn(
                f"{counted(len(self.windows), 'window')} can't give each of {self.host_count} "
                f"ranks as many batches of up to {self.batch_size}, so some ranks' last batch is "
                "empty",
                stacklevel=2,
            )

    def batches(self, first: int, first_epoch: int = 0) -> Iterator[Numbers]:
        """The positions of each batch's windows, from one batch on."""
        if not self.is_shuffled:
            yield from map(self._in_order, range(first, self.num_batches))
            return
        order, total = self._shuffle.order(), len(self.windows)
        slots = self.host_index * self.batch_size + np.arange(self.batch_size)
        step = -(-min(_DRAWS_AT_ONCE, total) // self.batch_size)
        for start in range(first, self.num_batches, step):
            numbers = np.arange(start, min(start + step, self.num_batches))
            epochs, draws = np.divmod((numbers[:, None] * order.slots + slots).ravel(), total)
            keys = subkeys(seed_key(self.seed), first_epoch + epochs)
            yield from order.positions(draws, keys).reshape(len(numbers), -1)

    def whole_epoch(self, epoch: int, first: int, workers: int) -> Iterator[int]:
        """All hosts' windows from one batch on, for a framework that divides them itself.

        It must deal whole batches in turn to the hosts, and each host its own to its `workers`.
        """
        total, order = len(self.windows), self._shuffle.order(workers)
        for start in range(first * self.global_batch_size, total, _DRAWS_AT_ONCE):
            draws = np.arange(start, min(start + _DRAWS_AT_ONCE, total))
            keys = subkeys(seed_key(self.seed), np.full_like(draws, epoch))
            yield from (order.positions(draws, keys) if self.is_shuffled else draws).tolist()

    def divided_among(self, workers: int) -> tuple[int, int]:
        """How many of these workers to use, and into how many slices to cut each batch for them.

        With a slice of every batch each, no two workers decode the same group.
        """
        if not workers or not self.is_shuffled or self._shuffle.windows_per_record == PERFECT:
            return workers, 1
        workers = min(workers, self._shuffle.most_slices())
        return workers, workers

    def pool(self, workers: int = 1) -> Pool:
        """An empty pool, for one of so many processes that read this host's batches."""
        if self.is_shuffled:
            return self._shuffle.pool(workers)
        return pool_for_a_pass(self.windows, self.global_batch_size * workers, self.host_count)

    def threads_for(self, wanted: int | None) -> int:
        """If any threads read ahead, there are enough of them to hide the network's latency."""
        windows = self.windows
        if wanted is None:  # Where little is decoded, a second thread would mostly pass the GIL.
            is_pooled = self.is_shuffled and self._shuffle.windows_per_record >= MANY
            wanted = 2 if windows.is_remote or (windows.decoded_columns and not is_pooled) else 1
        if not wanted or not windows.is_remote:
            return wanted
        threads = -(-REQUESTS_AT_ONCE // self.batch_size)
        if self._shuffle.windows_per_record > PERFECT:  # Few batches make a request.
            fitting = _BYTES_AHEAD // (self.batch_size * windows.window_bytes)
            threads = max(threads, min(fitting, _MOST_THREADS))
        return max(wanted, threads)

    def require_memory(self, batches_ahead: int) -> None:
        """Raises `UsageError` if the batches that are read ahead don't fit."""
        size = self.batch_size
        if not self.is_shuffled:
            size = min(size, -(-len(self.windows) // self.host_count))
        # A loop still holds its last batch while it takes the next.
        held = min(batches_ahead + 2, self.num_batches)
        needed, limit = held * size * self.windows.window_bytes, memory_limit()
        if needed > limit:
            raise UsageError(
                f"batches of {counted(size, 'window')} need {needed / 1e9:,.1f} GB of memory, with "
                f"{held:,} in use or read ahead, and this process may have {limit / 1e9:,.1f} GB.\n"
                "Lower batch_size, name fewer `keys`, or read with fewer threads or processes."
            )

    @property
    def settings(self) -> dict[str, Any]:
        """All that decides which windows the hosts have had after some number of batches."""
        settings = {"windows": repr(self.windows), "global_batch_size": self.global_batch_size}
        if not self.is_shuffled:
            return settings | {"host_count": self.host_count}
        return settings | {
            "seed": self.seed,
            "windows_per_record": self._shuffle.windows_per_record,
            "groups_per_slot": self._shuffle.groups_per_slot,
        }

    def resumed(self, state: Mapping[str, Any], key: str) -> tuple[Self, int]:
        """The schedule that goes on from a saved state, and the state's count of batches.

        A run keeps the shuffle that it started with, so it may gain or lose a cache or memory.
        """
        required = {"seed": self.seed, "global_batch_size": self.global_batch_size}
        if self.windows_per_record:
            required["windows_per_record"] = self.windows_per_record
        differences = [
            f"  {name}: {state.get(name)} there, {value} here"
            for name, value in required.items()
            if self.is_shuffled and state.get(name) != value
        ]
        if difference := self.windows.difference_from(state.get("windows")):
            differences.append(f"  windows: {difference}")
        if (was_shuffled := "seed" in state) != self.is_shuffled:
            differences = [f"  shuffle: {was_shuffled} there, {not was_shuffled} here"]
        if key not in state:
            differences.append(f"  it has no {key}: `batches()` and `torch_loader()` differ")
        if differences:
            raise UsageError("\n".join(["that state is of other batches", *differences]))

        def number(name: str, least: int, most: int = _ENDLESS) -> int:
            return whole_number(f"the state's {name}", state.get(name, -1), least, most)

        served = number(key, 0)
        if self.is_shuffled:
            if (per_slot := state.get("groups_per_slot")) is None:  # Releases before 3.0 had none.
                return self, served
            if not isinstance(per_slot, int | float) or not 2**-40 <= per_slot <= _ENDLESS:
                raise UsageError(f"the state's groups_per_slot can't be {per_slot!r}")
            per_record = number("windows_per_record", 1, MOST_WINDOWS_PER_RECORD)
            return replace(self, saved_order=(per_record, per_slot)), served
        size = number("global_batch_size", 1)
        if (size, state.get("host_count")) != (self.global_batch_size, self.host_count):
            # Other hosts divide a pass in another way, so the one that was under way starts again.
            served = served // -(-len(self.windows) // size) * self._batches_in_a_pass
        return self, served

    @cached_property
    def _shuffle(self) -> Shuffle:
        chosen = self.saved_order or (self.windows_per_record, None)
        return Shuffle(self.windows, self.batch_size, self.host_count, *chosen)

    @property
    def _batches_in_a_pass(self) -> int:
        return -(-len(self.windows) // self.global_batch_size)

    def _in_order(self, number: int) -> Numbers:
        """This host's even part of a global batch."""
        total, hosts, count = len(self.windows), self.host_count, self._batches_in_a_pass
        last = (count - 1) * self.global_batch_size
        if not self._has_empty_batch:  # Each host gets a window, if need be of the batch before.
            last = min(last, total - hosts)
        start = min(number % count * self.global_batch_size, last)
        stop = total if number % count == count - 1 else min(start + self.global_batch_size, last)
        ends = (start - (start - stop) * n // hosts for n in (self.host_index, self.host_index + 1))
        return np.arange(*ends, dtype=np.int64)
