"""The sampler of a `TorchLoader`: its ranks, its epoch, and how far its loops have come.

There are two ways to go through it. The loader's own loop gives this rank's batches, and keeps
count of them. Accelerate instead builds a loader of its own around the sampler, takes the windows
of all ranks from it, and divides them as it would any other sampler's.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, TypeVar

import torch
from torch.utils.data import Sampler

from dsbuild.reading.schedule import Schedule
from dsbuild.system.arguments import whole_number
from dsbuild.system.errors import UsageError

Batch = TypeVar("Batch")

_COUNT = "torch_batches"


class EpochSampler(Sampler[int]):
    """The positions of an epoch's windows. Frameworks copy a loader, and the copies share this."""

    def __init__(self, schedule: Schedule, has_ranks: bool, workers: int) -> None:
        self._schedule, self.has_ranks, self._workers = schedule, has_ranks, workers
        self.epoch = self._batch = 0
        """Where the next batch lies."""
        self._loaded: Mapping[str, Any] | None = None
        """The state that the next loop starts from."""
        self._told: int | None = None
        """What `set_epoch` got last. The loader counts epochs itself only until it is called."""
        self._untold = 0
        """The epochs before a resume, for a framework that then counts from 0 again."""
        self._leader: object = None
        """The loop that the state follows, while it is under way."""
        self._next_whole: int | None = None
        """The epoch of Accelerate's next loop, once it has made one."""

    @property
    def schedule(self) -> Schedule:
        """One epoch, for the ranks as they are now: a trainer may start them after the loader."""
        group = torch.distributed
        if not self.has_ranks and group.is_available() and group.is_initialized():
            self._use_ranks(group.get_rank(), group.get_world_size())
        return self._schedule

    @property
    def is_left_to_accelerate(self) -> bool:
        """Whether there are ranks among which Accelerate expects to divide the loader."""
        return not self.has_ranks and bool(_accelerator()) and self.schedule.host_count > 1

    def in_order(self) -> "EpochSampler":
        """A sampler of the same windows that doesn't shuffle."""
        return EpochSampler(replace(self._schedule, shuffle=False), self.has_ranks, self._workers)

    def set_ranks(self, rank: int, count: int) -> None:
        """Take a framework's ranks, unless the user named others."""
        if not self.has_ranks:
            self._use_ranks(rank, count)
            self.has_ranks = True

    def set_epoch(self, epoch: int) -> None:
        """Make that the epoch of the next loops, unless a state that is further was just loaded."""
        epoch = whole_number("epoch", epoch, 0)
        if self._next_whole is not None:
            # Accelerate repeats the number after a loop that was left early, or that it skipped in.
            is_counting_on = self._told is not None and epoch >= self._told
            self._next_whole = max(self._next_whole * is_counting_on, epoch + self._untold)
        self._told = epoch
        if self._loaded is not None and epoch > divmod(self._loaded[_COUNT], self._count)[0]:
            self._loaded = None
        if self._loaded is None and self._leader is None:
            self.epoch, self._batch = epoch + self._untold, 0

    def state_dict(self) -> dict[str, Any]:
        if self._next_whole is not None and self._schedule.shuffle:
            raise UsageError(
                "Accelerate runs this loader's loops, so it has no state of its own.\n"
                "Resume with `set_epoch` and `accelerator.skip_first_batches`."
            )
        return {_COUNT: self.epoch * self._count + self._batch, **self.schedule.settings}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._schedule, served = self.schedule.resumed(state, _COUNT)
        self.epoch, self._batch = divmod(served, self._count)
        self._loaded = {**self._schedule.settings, _COUNT: served}
        self._leader = self._next_whole = None
        self._untold = 0

    def loop(self, read: Callable[[Schedule, int, int], Iterator[Batch]]) -> Iterator[Batch]:
        """This rank's batches of an epoch, from `read(schedule, epoch, first_batch)`.

        A look at one batch doesn't move the state of a loop that is under way or about to resume.
        """
        (epoch, first), count, token = self._start(), self._count, object()
        self._next_whole = None
        self.schedule.warn_of_empty_batch()
        try:
            for served, batch in enumerate(read(self.schedule, epoch, first), first + 1):
                is_a_look = served == first + 1 < count
                if not is_a_look:
                    self._loaded = None
                if not is_a_look or self._leader is None:
                    self._leader = token
                    self.epoch, self._batch = divmod(epoch * count + served, count)
                yield batch
        finally:
            if self._leader is token:
                self._leader = None
                if not self._schedule.shuffle:  # No later validation finishes this one.
                    self.epoch, self._batch = epoch + 1, 0

    def __len__(self) -> int:
        return len(self._schedule.windows)

    def __iter__(self) -> Iterator[int]:
        epoch, first = self._start()
        if self._loaded is None and self._next_whole is not None:
            epoch = self._next_whole
        schedule, self._loaded = self.schedule, None
        if (parallelism := _accelerator().get("parallelism_config")) and not self.has_ranks:
            count = schedule.host_count // parallelism.non_data_parallel_size
            schedule = replace(schedule, host_index=0, host_count=count)
        with self._leading() as is_leading:
            if is_leading:
                self._next_whole = epoch + 1
            yield from schedule.whole_epoch(epoch, first, max(self._workers, 1))

    @property
    def _count(self) -> int:
        return self.schedule.num_batches

    def _use_ranks(self, rank: int, count: int) -> None:
        if (rank, count) != (self._schedule.host_index, self._schedule.host_count):
            self._schedule = replace(self._schedule, host_index=rank, host_count=count)

    def _start(self) -> tuple[int, int]:
        """The epoch and the batch that a loop starts with."""
        if self._loaded is not None:
            # It is refused if other ranks have started since it was loaded.
            _, served = self.schedule.resumed(self._loaded, _COUNT)
            epoch, first = divmod(served, self._count)
            self._untold = max(epoch - self._told, 0) if self._told is not None else 0
            return epoch, first
        if self._told is not None:
            return self._told + self._untold, 0
        return self.epoch + (self._batch > 0), 0

    @contextlib.contextmanager
    def _leading(self) -> Iterator[bool]:
        if self._leader is not None:
            yield False
            return
        self._leader = object()
        try:
            yield True
        finally:
            self._leader = None


def _accelerator() -> Mapping[str, Any]:
    """The settings of this process's `Accelerator`, or none if it has made none."""
    module = sys.modules.get("accelerate.state")
    return dict(module.AcceleratorState._shared_state) if module else {}
