"""The sampler of a `TorchLoader`: its ranks, its epoch, and how far its loops have come.

There are two ways to go through it. The loader's own loop gives this rank's batches, and keeps
count of them. Accelerate instead builds a loader of its own around the sampler, takes the windows
of all ranks from it, and divides them as it would any other sampler's.

A loop that ends after its first batch is a peek, such as one rank takes to log some frames. It
must not count as an epoch, or that rank would be an epoch ahead of the others from then on.
"""

import itertools
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import torch
from torch.utils.data import Sampler

from dsbuild.reading.loaders.schedule import Schedule
from dsbuild.system.arguments import whole_number
from dsbuild.system.errors import UsageError

Batch = TypeVar("Batch")

_COUNT = "torch_batches"


class _Position(NamedTuple):
    epoch: int
    batch: int


class EpochSampler(Sampler[int]):
    """The positions of an epoch's windows. Frameworks copy a loader, and the copies share this."""

    def __init__(self, schedule: Schedule, has_ranks: bool, workers: int) -> None:
        self._schedule, self.has_ranks, self._workers = schedule, has_ranks, workers
        self.position = self._start = _Position(0, 0)
        """Where the next batch lies, for the state; and where the next loop starts."""
        self._peeks = 0
        """How many peeks there have been since the last real loop."""
        self._followed_loop: object = None
        """The loop that the state follows, while it is under way."""
        self._loaded: Mapping[str, Any] | None = None
        """The state that no real loop has yet gone on from."""
        self._given_epoch: int | None = None
        """What `set_epoch` got last."""
        self._epoch_offset = 0
        """What to add to that. Fabric and Accelerate count their loops, whatever was loaded."""
        self._may_skip_loaded = False
        """Whether a later `set_epoch` may still say that the loaded state's epoch ended early."""
        self._is_wrapped = False
        """Whether the last real loop was that of a loader around this, such as Accelerate's."""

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
        return EpochSampler(
            replace(self._schedule, is_shuffled=False), self.has_ranks, self._workers
        )

    def set_ranks(self, rank: int, count: int) -> None:
        """Take a framework's ranks, unless the user named others."""
        if not self.has_ranks:
            self._use_ranks(rank, count)
            self.has_ranks = True

    def set_epoch(self, epoch: int) -> None:
        """Make that the epoch of the next loops, unless a state was just loaded."""
        before, self._given_epoch = self._given_epoch, whole_number("epoch", epoch, 0)
        is_skipped = self._may_skip_loaded and epoch > self._start.epoch
        if self._loaded is not None and not is_skipped:
            return
        start = _Position(max(epoch + self._epoch_offset, 0), 0)
        if self._is_wrapped and before is not None and epoch >= before:
            # Accelerate repeats the number after a loop that was left early, or that it skipped in.
            start = max(start, self._start)
        self._start, self._loaded = start, None
        if self._followed_loop is None:
            self.position = start

    def state_dict(self) -> dict[str, Any]:
        if self._is_wrapped and self._schedule.is_shuffled:
            raise UsageError(
                "another loader takes this one's batches, as Accelerate's does, so it has no state."
                "\nResume with `set_epoch` and `accelerator.skip_first_batches`."
            )
        epoch, batch = self.position
        if not self._schedule.is_shuffled:  # A validation after a resume must be whole.
            batch = 0
        return {_COUNT: epoch * self._count + batch, **self.schedule.settings}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._schedule, served = self.schedule.resumed(state, _COUNT)
        self.position = self._start = _Position(*divmod(served, self._count))
        self._loaded, self._may_skip_loaded = dict(state), self._given_epoch is None
        self._followed_loop, self._is_wrapped = None, False
        self._peeks = self._epoch_offset = 0

    def loop(self, read: Callable[[Schedule, int, int], Iterator[Batch]]) -> Iterator[Batch]:
        """This rank's batches of an epoch, from `read(schedule, epoch, first_batch)`."""
        (epoch, first), count, token = self._begin(), self._count, object()
        self.schedule.warn_of_empty_batch()
        batches = read(self.schedule, epoch, first)
        # Each peek shows another batch, so the loop after some of them starts out of turn.
        ahead = self._peeks if self._schedule.is_shuffled and self._given_epoch is None else 0
        if ahead:
            others = (batch for number, batch in enumerate(batches) if number != ahead)
            one = itertools.islice(read(self.schedule, epoch, first + ahead), 1)
            batches = itertools.chain(one, others)
        try:
            for served, batch in enumerate(batches, first + 1):
                is_a_peek = served == first + 1 and served + ahead < count
                if not is_a_peek:
                    self._note_real_loop(epoch, is_wrapped=False)
                elif self._followed_loop is None:
                    self._peeks += 1
                if not is_a_peek or self._followed_loop is None:
                    self._followed_loop = token
                    self.position = _Position(*divmod(epoch * count + served, count))
                yield batch
            self._note_real_loop(epoch, is_wrapped=False)
        finally:
            if self._followed_loop is token:
                self._followed_loop = None

    def __len__(self) -> int:
        return len(self._schedule.windows)

    def __iter__(self) -> Iterator[int]:
        (epoch, first), schedule = self._begin(), self.schedule
        if (parallelism := _accelerator().get("parallelism_config")) and not self.has_ranks:
            count = schedule.host_count // parallelism.non_data_parallel_size
            schedule = replace(schedule, host_index=0, host_count=count)
        windows = schedule.whole_epoch(epoch, first, max(self._workers, 1))
        # A peek takes several batches here, since Accelerate and its workers read ahead.
        in_a_peek = 2 * (self._workers + 1) * schedule.global_batch_size
        if self._peeks:  # From the second peek on, each has an order of its own.
            self._start, self._is_wrapped = _Position(epoch + 1, 0), True
        self._peeks += 1
        yield from itertools.islice(windows, in_a_peek)
        while some := list(itertools.islice(windows, schedule.global_batch_size)):
            self._note_real_loop(epoch, is_wrapped=True)
            yield from some
        self._note_real_loop(epoch, is_wrapped=True)

    @property
    def _count(self) -> int:
        return self.schedule.num_batches

    def _use_ranks(self, rank: int, count: int) -> None:
        if (rank, count) != (self._schedule.host_index, self._schedule.host_count):
            self._schedule = replace(self._schedule, host_index=rank, host_count=count)

    def _begin(self) -> _Position:
        """Where a loop starts."""
        if self._loaded is not None:
            # It is refused if other ranks have started since it was loaded.
            self.schedule.resumed(self._loaded, _COUNT)
            self._may_skip_loaded = False
            if self._given_epoch is not None:
                self._epoch_offset = self._start.epoch - self._given_epoch
        return self._start

    def _note_real_loop(self, epoch: int, *, is_wrapped: bool) -> None:
        """The loader's own loops count epochs only until someone calls `set_epoch`."""
        self._loaded, self._peeks, self._is_wrapped = None, 0, is_wrapped
        if self._given_epoch is None or is_wrapped:
            self._start = _Position(epoch + 1, 0)
        else:
            self._start = _Position(max(self._given_epoch + self._epoch_offset, 0), 0)


def _accelerator() -> Mapping[str, Any]:
    """The settings of this process's `Accelerator`, or none if it has made none."""
    module = sys.modules.get("accelerate.state")
    return dict(module.AcceleratorState._shared_state) if module else {}
