"""Batches of windows, as a PyTorch `DataLoader` that frameworks can treat like any other."""

import contextlib
import itertools
import math
import os
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils import data

from dsbuild.reading.loaders.pool import Pool
from dsbuild.reading.loaders.read_ahead import ForkSafe, ReadAhead, even_slices
from dsbuild.reading.loaders.schedule import Schedule
from dsbuild.reading.loaders.torch_sampler import EpochSampler
from dsbuild.reading.sources.index import Numbers
from dsbuild.reading.sources.rows import Rows
from dsbuild.system.arguments import ArgumentError
from dsbuild.system.errors import RunError, UsageError
from dsbuild.system.failures import public

Batch: TypeAlias = dict[str, torch.Tensor]
_Sent: TypeAlias = dict[str, torch.Tensor | NDArray[Any]]

_WORKERS = 2
_FOR_WORKERS = (
    *("multiprocessing_context", "persistent_workers", "prefetch_factor"),
    *("timeout", "worker_init_fn"),
)
_SHARED_FROM_BYTES = 1 << 16
"""A smaller array travels faster through a worker's pipe than as shared memory."""


@public
class TorchLoader(data.DataLoader[Rows]):
    """Dicts of `(batch_size, length, ...)` tensors. A `for` loop is an epoch.

    Its dataset, sampler and batch sampler are ordinary ones, of windows.
    """

    dataset: "_PooledWindows"

    def __init__(self, dataset: "_PooledWindows", **options: Any) -> None:
        """Lightning and Fabric make copies, with a sampler that says which order they want.

        Drawing single windows from that would decode a record for each, so ours takes its place.
        """
        wanted = options.get("sampler")
        if isinstance(wanted, data.DistributedSampler):
            dataset.sampler.set_ranks(wanted.rank, wanted.num_replicas)
        elif isinstance(wanted, data.SequentialSampler):
            dataset = replace(dataset, sampler=dataset.sampler.in_order())
        if options.get("batch_sampler") is None:
            options["sampler"] = dataset.sampler
        super().__init__(dataset, **options)
        # The Trainer tells the epoch only to the batch sampler of a loader that it skips in.
        vars(self.batch_sampler)["set_epoch"] = dataset.set_epoch
        self._idle_workers: list[data.DataLoader[Rows]] = []

    def __len__(self) -> int:
        """The batches in an epoch on this rank, or on all if Accelerate has yet to divide them."""
        if self.sampler is not self.dataset.sampler or self.dataset.sampler.is_left_to_accelerate:
            return super().__len__()
        return self.dataset.sampler.schedule.num_batches

    def __iter__(self) -> Iterator[Batch]:  # type: ignore[override]
        own = self.dataset.sampler
        # Lightning's `predict` brings a sampler, and Accelerate expects a validation undivided.
        if self.sampler is not own or (own.is_left_to_accelerate and not own.schedule.is_shuffled):
            return super().__iter__()
        return own.loop(self._read)

    @property
    def epoch(self) -> int:
        """The epoch of the next batch, from 0."""
        return self.dataset.sampler.position.epoch

    def set_epoch(self, epoch: int) -> None:
        """Make that the epoch of the next loops. Without this, each loop is the next epoch."""
        if self.dataset.sampler.is_left_to_accelerate:
            raise UsageError(
                "under Accelerate, len(loader) counts all ranks' batches, so a trainer would plan "
                "too many steps.\nUse the loader that `accelerator.prepare(loader)` returns."
            )
        self.dataset.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """A few plain values, the same on every rank."""
        return self.dataset.sampler.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next `for` loop goes on from there."""
        self.dataset.sampler.load_state_dict(state)

    @property
    def _is_accelerate_prepared(self) -> bool:
        """Accelerate's `prepare` asks this first."""
        if self.dataset.sampler.has_ranks and self.dataset.sampler.schedule.host_count > 1:
            raise UsageError("`prepare` divides a loader itself, so leave out rank and world_size")
        return False

    def _read(self, schedule: Schedule, epoch: int, first: int) -> Iterator[Batch]:
        start: Any = partial(ReadAhead, schedule, epoch, self.dataset.threads, 0)
        if self.num_workers:
            start = partial(self._read_by_workers, schedule, epoch)
        with contextlib.closing(ForkSafe[Any](start, first)) as reading:
            batches: Iterable[Any] = map(_tensors, reading)
            if self.pin_memory:  # PyTorch knows which device that is for, if for any.
                pinning: Any = {"pin_memory": True, "generator": self.generator}
                batches = data.DataLoader(_Stream(batches), None, collate_fn=dict, **pinning)
            yield from batches

    def _read_by_workers(self, schedule: Schedule, epoch: int, first: int) -> Generator[Any]:
        """Each loop has workers to itself. If they are persistent, a later loop may have them."""
        count, slices = schedule.divided_among(self.num_workers)
        idle, self._idle_workers = self._idle_workers, []
        if idle and idle[0].dataset.is_for(schedule):  # type: ignore[attr-defined]
            [workers] = idle
        else:
            options = {name: getattr(self, name) for name in (*_FOR_WORKERS, "generator")}
            # We copy each slice as it comes, before its worker is this many further.
            turns = (self.prefetch_factor or 0) + 2
            windows = _PooledWindows(EpochSampler(schedule, True, count), reuses_after=turns)
            workers = data.DataLoader(
                windows, batch_sampler=_Stream(()), num_workers=count, collate_fn=dict, **options
            )
        batches = schedule.batches(first, epoch)
        pieces = (batch[own] for batch in batches for own in even_slices(len(batch), slices))
        vars(workers.batch_sampler)["items"] = pieces
        with contextlib.suppress(GeneratorExit):
            arriving = iter(workers)
            while sent := list(itertools.islice(arriving, slices)):
                yield {key: np.concatenate([own[key] for own in sent]) for key in sent[0]}
        if self.persistent_workers:
            self._idle_workers = [workers]


def make_loader(
    schedule: Schedule, has_ranks: bool, num_workers: int | None, options: dict[str, Any]
) -> TorchLoader:
    """The loader that `torch_loader` returns. `has_ranks` says whether the user named them."""
    if num_workers is None and not options.keys().isdisjoint(_FOR_WORKERS):
        num_workers = _WORKERS
    threads = schedule.threads_for(None) if num_workers is None else 0
    workers = num_workers or 0
    # With a generator of its own, starting an epoch leaves the model's random numbers alone.
    options = {"generator": torch.Generator(), "collate_fn": _tensors, **options}
    options |= {"batch_size": schedule.batch_size, "drop_last": schedule.is_shuffled}
    windows = _PooledWindows(EpochSampler(schedule, has_ranks, workers), threads)
    try:
        loader = TorchLoader(windows, num_workers=workers, **options)
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"torch_loader(): {error}") from error
    windows.sampler.schedule.require_memory(threads + workers * (loader.prefetch_factor or 0))
    return loader


def _tensors(arrays: Mapping[str, Any]) -> Batch:
    """Not `as_tensor`, which hands the GIL to the reading thread for each array."""
    return {
        key: torch.from_numpy(values) if isinstance(values, np.ndarray) else values
        for key, values in arrays.items()
    }


@dataclass(eq=False)
class _PooledWindows(data.Dataset[Any]):
    """The windows, as a `DataLoader` fetches them: a batch at a time, through a pool."""

    sampler: EpochSampler
    threads: int = 0
    """How many read ahead in the loader's own loop."""
    reuses_after: int = 0
    """After how many batches a worker may overwrite its shared memory, if ever. New is slow."""
    _shared: dict[tuple[int, ...], Any] = field(default_factory=dict, init=False)
    _fetches: int = field(default=0, init=False)
    _pool: tuple[int, Schedule, Pool] | None = field(default=None, init=False)
    _made_by: int = field(default_factory=os.getpid, init=False)

    def __len__(self) -> int:
        return len(self.sampler)

    def __getitem__(self, position: int) -> _Sent:
        return {key: values[0] for key, values in self.__getitems__([position]).items()}

    def __getitems__(self, positions: Sequence[int] | Numbers) -> _Sent:
        """A worker fills shared memory directly, as PyTorch's own collation does."""
        worker, shared = data.get_worker_info(), dict[int, torch.Tensor]()
        owner = os.getpid(), self.sampler.schedule
        if self._pool is None or self._pool[:2] != owner:
            self._pool = *owner, self.sampler.schedule.pool(worker.num_workers if worker else 1)

        def allocate(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
            empty = np.empty(0, dtype)
            if not worker or (size := math.prod(shape) * empty.itemsize) < _SHARED_FROM_BYTES:
                return np.empty(shape, dtype)
            tensor = torch.from_numpy(empty).set_(self._memory(len(shared), size)).view(shape)
            array: NDArray[Any] = tensor.numpy()
            shared[id(array)] = tensor
            return array

        self._fetches += 1
        rows = self._pool[2].windows.empty_batch(len(positions), allocate)
        self._pool[2].fill(np.asarray(positions, np.int64), rows)
        return {key: shared.get(id(array), array) for key, array in rows.items()}

    def is_for(self, schedule: Schedule) -> bool:
        return self._made_by == os.getpid() and self.sampler.schedule is schedule

    def set_epoch(self, epoch: int) -> None:
        """Accelerate tells the dataset where it can't find the sampler."""
        self.sampler.set_epoch(epoch)

    def _memory(self, number: int, size: int) -> Any:
        """Shared memory for the current batch's array with this number."""
        if not self.reuses_after:
            return _shared_memory(size)
        if (use := (self._fetches % self.reuses_after, number, size)) not in self._shared:
            self._shared[use] = _shared_memory(size)
        return self._shared[use]


def _shared_memory(size: int) -> Any:
    try:
        return torch.UntypedStorage._new_shared(size)  # type: ignore[no-untyped-call]
    except RuntimeError as error:
        raise RunError(
            f"a worker process got no {size / 1e6:,.0f} MB of shared memory: {error}\n"
            "Enlarge /dev/shm, or leave out num_workers and the options for workers: "
            "threads then read, which need none."
        ) from None


@dataclass(eq=False)
class _Stream(data.IterableDataset[Any]):
    items: Iterable[Any]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.items)
